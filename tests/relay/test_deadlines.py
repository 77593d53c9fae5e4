"""Unit tests of `Deadlines` with a fake clock."""

import pytest

from callgate.config.limits import Limits
from callgate.relay.deadlines import Deadlines


class FakeClock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def deadlines(clock):
    return Deadlines(Limits(idle="30s", total="100s", keepalive="10s", progress="5s"), clock)


def get_expired_limit(deadlines):
    error = deadlines.get_timeout_error()
    return error and error.details["limit"]


def test_idle_timeout_counts_only_while_timer_is_running(deadlines, clock):
    deadlines.start_idle_timer()
    clock.now += 29
    deadlines.start_idle_timer()
    clock.now += 29
    assert get_expired_limit(deadlines) is None
    deadlines.stop_idle_timer()
    clock.now += 5
    assert get_expired_limit(deadlines) is None
    deadlines.start_idle_timer()
    clock.now += 30
    assert get_expired_limit(deadlines) == "idle"


@pytest.mark.parametrize("client_heard", [True, False])
def test_provider_activity_delays_keepalive_only_if_forwarded(deadlines, clock, client_heard):
    deadlines.start_keepalives()
    deadlines.start_idle_timer()
    clock.now += 25
    deadlines.record_provider_activity(clock.now, was_forwarded=client_heard)
    clock.now += 9
    assert get_expired_limit(deadlines) is None
    assert deadlines.poll_keepalive() != client_heard


@pytest.mark.parametrize(("slept_seconds", "expected_limit"), [(8, "idle"), (31, None)])
def test_process_pause_restarts_idle_timeout(deadlines, clock, slept_seconds, expected_limit):
    deadlines.start_idle_timer()
    clock.now += 31
    deadlines.exclude_pause(slept_seconds)
    assert get_expired_limit(deadlines) == expected_limit
    clock.now += 30
    assert get_expired_limit(deadlines) == "idle"


def test_process_pause_does_not_start_stopped_idle_timeout(deadlines, clock):
    deadlines.exclude_pause(31)
    clock.now += 31
    assert get_expired_limit(deadlines) is None


def test_total_timeout_is_not_extended_by_activity(deadlines, clock):
    clock.now += 99
    deadlines.start_idle_timer()
    assert (get_expired_limit(deadlines), deadlines.get_sleep_seconds()) == (None, 1)
    clock.now += 1
    assert get_expired_limit(deadlines) == "total"


def test_non_streaming_response_gets_no_keepalive(deadlines, clock):
    deadlines.record_client_write()
    clock.now += 50
    assert not deadlines.poll_keepalive()


def test_keepalive_is_due_once_per_idle_interval(deadlines, clock):
    deadlines.start_keepalives()
    clock.now += 9
    deadlines.record_client_write()
    clock.now += 9
    assert not deadlines.poll_keepalive()
    deadlines.start_keepalives()  # A retry's response begins.
    clock.now += 1
    assert [deadlines.poll_keepalive(), deadlines.poll_keepalive()] == [True, False]


def test_hold_timer_starts_at_first_call_and_reports_progress_periodically(deadlines, clock):
    assert deadlines.get_held_ms() is None
    deadlines.start_hold_timer()
    clock.now += 4
    deadlines.start_hold_timer()
    assert not deadlines.poll_progress()
    clock.now += 1
    assert [deadlines.poll_progress(), deadlines.poll_progress(), deadlines.get_held_ms()] == [True, False, 5000]
    deadlines.stop_hold_timer()
    clock.now += 50
    assert (deadlines.poll_progress(), deadlines.get_held_ms()) == (False, None)


def test_watchdog_sleep_is_capped_at_shortest_interval(deadlines):
    assert deadlines.get_sleep_seconds() == 5
