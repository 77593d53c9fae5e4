"""Unit tests of the shared memory limit."""

import pytest

from callgate.errors import ProxyError
from callgate.relay.capacity import Capacity, Slot


def admit_request(capacity, evicted_names, name, size):
    slot = Slot(lambda error: evicted_names.append(name))
    capacity.acquire_slot(slot)
    capacity.set_request_bytes(slot, size)
    return slot


def test_new_requests_cannot_use_response_reserve():
    capacity, evicted_names = Capacity(10, 800), []
    first = admit_request(capacity, evicted_names, "first", 400)
    admit_request(capacity, evicted_names, "second", 300)
    with pytest.raises(ProxyError, match="total_held_bytes"):
        admit_request(capacity, evicted_names, "third", 1)
    capacity.set_response_bytes(first, 100)
    assert evicted_names == []


def test_single_request_may_use_full_capacity():
    assert admit_request(Capacity(10, 800), [], "alone", 800).size == 800


def test_earlier_response_evicts_minimum_number_of_newest_requests():
    capacity, evicted_names = Capacity(10, 800), []
    first, _, _, last = [admit_request(capacity, evicted_names, name, 150) for name in "abcd"]
    capacity.set_response_bytes(first, 400)
    assert evicted_names == ["d", "c"]
    with pytest.raises(ProxyError):
        capacity.set_response_bytes(last, 1)
    capacity.release_slot(last)
    with pytest.raises(ProxyError):
        admit_request(capacity, evicted_names, "e", 1)


def test_no_request_is_evicted_when_response_cannot_fit():
    capacity, evicted_names = Capacity(10, 800), []
    _, second, _ = [
        admit_request(capacity, evicted_names, name, size) for name, size in zip("abc", (500, 100, 100), strict=True)
    ]
    with pytest.raises(ProxyError, match="total_held_bytes"):
        capacity.set_response_bytes(second, 201)
    assert evicted_names == []
