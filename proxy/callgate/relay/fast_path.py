"""The fast path for a read that contains exactly one repeated delta: it is forwarded first, and counted later."""

import re
from collections.abc import Callable

from callgate.relay.deadlines import Deadlines
from callgate.relay.downstream import Downstream
from callgate.relay.timing import DeltaTimes
from callgate.wire.coalescing.coalescer import DeltaCoalescer, DeltaRun
from callgate.wire.coalescing.templates import FRAGMENT_GROUP, JSON_GROUP


class FastPath:
    def __init__(
        self,
        coalescer: DeltaCoalescer | None,
        feed_gate: Callable[[bytes], bool],
        downstream: Downstream,
        deadlines: Deadlines,
        times: DeltaTimes,
    ) -> None:
        """`feed_gate` processes every other read, and returns whether reading may continue."""
        self._coalescer = coalescer
        self._feed_gate = feed_gate
        self._try_write_direct = downstream.try_write_direct
        self._send = downstream.send_bytes
        self._deadlines = deadlines
        self._clock = deadlines.clock
        self._times = times
        self._run: DeltaRun | None = None
        self._budget = 0
        # The deltas that have not been reported to the coalescer yet.
        self._fragments: list[bytes] = []
        self._last_match: re.Match[bytes] | None = None
        self._size = 0
        self._last_at = 0.0

    def feed_bytes(self, data: bytes) -> bool:
        """Processes one read inside the socket callback. Returns whether reading may continue."""
        run = self._run
        size = self._size + len(data)
        if run is not None and size <= self._budget:
            match = run.pattern.fullmatch(run.decode_message(data) if run.decode_message else data)
            if match is not None:
                self._size = size
                self._fragments.append(match[FRAGMENT_GROUP])
                self._last_match = match
                self._last_at = self._clock()
                if run.frame_format:
                    data = run.frame_format % match[JSON_GROUP]
                return not run.is_forwarded or self._try_write_direct(data) or self._send(data)
        self._report_deltas()
        should_continue = self._feed_gate(data)
        if self._coalescer and (run := self._coalescer.run):
            self._run = run
            self._budget = self._coalescer.get_budget(run)
        return should_continue

    def end_run(self) -> None:
        """Flushes all deltas. Call this before any other access to the gate, the writer or the deadlines."""
        self._report_deltas()
        if self._coalescer:
            self._coalescer.end_run()

    def _report_deltas(self) -> None:
        if self._coalescer and self._run and self._last_match:
            self._deadlines.record_provider_activity(self._last_at, was_forwarded=self._run.is_forwarded)
            self._times.record_deltas(len(self._fragments), self._last_at)
            self._coalescer.add_events(self._fragments, self._last_match, self._size)
            self._fragments = []
        self._run = self._last_match = None
        self._size = 0
