"""Caches parsed tool results, since each request of a conversation repeats all earlier ones."""

import hashlib
import marshal
import threading
from collections import OrderedDict
from dataclasses import astuple
from typing import Any

from callgate.policy.evaluation.history import Fields
from callgate.policy.evaluation.tool_results import parse_result, prune_to_fields
from callgate.policy.expressions.inputs import DataSize, IndeterminateError, measure_data

ENTRY_OVERHEAD_BYTES = 300


class ResultCache:
    """A thread-safe LRU cache. Each key covers every input of its value, so an entry is valid for any caller.

    Values are stored serialized, so that their size is exact and no two evaluations share a mutable object.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._byte_count = 0
        self._entries: OrderedDict[bytes, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def parse_trusted_part(self, text: str, fields: Fields) -> tuple[Any, DataSize]:
        """Returns the `fields` of the result `text`, and their size. Raises `IndeterminateError` as `measure_data`."""
        selection = fields if fields == "all" else sorted(fields)
        key = hashlib.sha256(f"{selection!r}\n{text}".encode(errors="surrogatepass")).digest()
        with self._lock:
            if serialized := self._entries.get(key):
                self._entries.move_to_end(key)
        if not serialized:
            serialized = _serialize_trusted_part(text, fields)
            self._add_entry(key, serialized)
        value, size = marshal.loads(serialized)
        if size is None:
            raise IndeterminateError(value)
        return value, DataSize(*size)

    def _add_entry(self, key: bytes, serialized: bytes) -> None:
        with self._lock:
            if key in self._entries or len(serialized) > self._max_bytes:
                return
            self._entries[key] = serialized
            self._byte_count += ENTRY_OVERHEAD_BYTES + len(serialized)
            while self._byte_count > self._max_bytes:
                self._byte_count -= ENTRY_OVERHEAD_BYTES + len(self._entries.popitem(last=False)[1])


def _serialize_trusted_part(text: str, fields: Fields) -> bytes:
    """Returns a serialized pair: the value and its size, or the reason why CEL cannot represent it and None."""
    value = parse_result(text) if fields == "all" else prune_to_fields(parse_result(text), fields)
    try:
        size = measure_data(value)
    except IndeterminateError as error:
        return marshal.dumps((str(error), None))
    return marshal.dumps((value, astuple(size)))
