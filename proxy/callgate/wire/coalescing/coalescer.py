"""Skips parsing for delta events that differ from the previous event only in their fragment and variable fields.

Most events of a stream are such deltas. The gate parses the first of a run. If it forwarded that event, the rest are
forwarded too; if it consumed it into a call, the rest are buffered. Before any other input, the gate reads the last
event with the concatenated fragments, so its calls, text, usage and verdict are the same as without coalescing.
"""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from callgate.strict_json import MalformedInputError, parse_object
from callgate.wire.coalescing.deltas import DeltaSpec
from callgate.wire.coalescing.templates import FRAGMENT_GROUP, JSON_GROUP, build_template, compile_pattern
from callgate.wire.gate import READING, Gate
from callgate.wire.reader import CONSUMED
from callgate.wire.writer import ResponseWriter

MAX_PENDING_BYTES = 4096  # More pending text is flushed to the gate, which bounds the lag of its memory accounting.
MAX_BUDGET_BYTES = 32 * 1024  # The same bound for the events that one budget covers.
MAX_TEMPLATE_BYTES = 1024
MAX_TEMPLATES = 16  # Per response, since patterns are slow to compile.
# A run that is shorter than MIN_RUN_EVENTS costs more than it saves, as when several choices alternate. After
# MAX_ATTEMPTS attempts without a longer run, a linear backoff feeds more and more bytes to the gate between attempts.
MIN_RUN_EVENTS = 4
MAX_ATTEMPTS = 8
BACKOFF_STEP_BYTES = 1024
MAX_BACKOFF_BYTES = 32 * 1024
# The head, JSON and terminator of a server-sent event, a line or a WebSocket message.
_TEXT_FRAME = re.compile(rb"((?:event: ?[\w.]{1,80}(?:\r\n?|\n))?data: ?|)(\{.*\})([\r\n\x1e]{1,4})")


@dataclass(slots=True)
class DeltaRun:
    pattern: re.Pattern[bytes]
    decode_message: Callable[[bytes], bytes] | None
    min_event_bytes: int
    is_forwarded: bool
    frame_format: bytes | None
    """The format that frames an event's JSON as the writer does, or None if the provider frames it identically."""
    event_count: int = 0
    pending: bytearray = field(default_factory=bytearray)
    """The escaped fragments that the gate has not read."""
    last_event: tuple[bytes, bytes] = (b"", b"")
    """The JSON of the last event, before and after its fragment."""


class DeltaCoalescer:
    def __init__(self, gate: Gate, deltas: DeltaSpec, writer: ResponseWriter) -> None:
        self._gate = gate
        self._deltas = deltas
        self._writer = writer
        self._templates: set[object] = set()
        self._last_template = b""
        self._attempt_count = 0
        self._backoff_bytes = 0
        self.run: DeltaRun | None = None
        """A caller may match events itself, within `get_budget`, and report them to `add_events` before other calls."""

    def feed_bytes(self, data: bytes) -> bytes:
        """Parses `data` and returns the bytes to forward now."""
        output = []
        start = 0
        while start < len(data) and self._gate.state is READING:
            run = self.run
            matches, end = self._match_events(run, data, start) if run else ([], start)
            if run and matches:
                self.add_events([match[FRAGMENT_GROUP] for match in matches], matches[-1], end - start)
                if run.frame_format:
                    output += [run.frame_format % match[JSON_GROUP] for match in matches]
                elif run.is_forwarded:
                    output.append(data[start:end])
            else:
                end = self._gate.framer.find_event_end(data, start + self._backoff_bytes)
                output.append(self._read_event(data[start:end]))
            start = end
        return b"".join(output)

    def get_budget(self, run: DeltaRun) -> int:
        """Returns a total size of events in `run` that cannot exceed any limit."""
        remaining = self._gate.get_remaining_bytes(run.min_event_bytes, is_buffered=not run.is_forwarded)
        return min(remaining - (0 if run.is_forwarded else len(run.pending)), MAX_BUDGET_BYTES)

    def add_events(self, fragments: list[bytes], last: re.Match[bytes], size: int) -> None:
        """Records events of the active run by their `fragments`, `last` match and total `size`, within the budget."""
        run = self.run
        if run is None:
            raise RuntimeError("delta events were reported after their run ended")
        self._gate.count_coalesced_events(len(fragments), size)
        run.event_count += len(fragments)
        run.pending += b"".join(fragments)
        run.last_event = (
            last.string[last.start(JSON_GROUP) : last.start(FRAGMENT_GROUP)],
            last.string[last.end(FRAGMENT_GROUP) : last.end(JSON_GROUP)],
        )
        if len(run.pending) > MAX_PENDING_BYTES:
            self.end_run()

    def end_run(self) -> None:
        """Flushes the pending fragments. Must precede any direct call to the gate or the writer."""
        run = self.run
        self.run = None
        if run and run.pending:
            data = bytes(run.pending).join(run.last_event)
            event = parse_object(data)
            if run.is_forwarded:
                self._writer.encode_event(event, data)  # The writer may track a variable field.
            self._gate.read_coalesced_event(event)
            if run.event_count >= MIN_RUN_EVENTS:
                self._attempt_count = self._backoff_bytes = 0

    def _match_events(self, run: DeltaRun, data: bytes, start: int) -> tuple[list[re.Match[bytes]], int]:
        """Returns the matches of the consecutive events at `start` that fit the budget, and their end offset."""
        stop = start + self.get_budget(run)
        matches = []
        if run.decode_message:
            while (end := self._gate.framer.find_event_end(data, start)) <= stop and (
                match := run.pattern.fullmatch(run.decode_message(data[start:end]))
            ):
                matches.append(match)
                start = end
        else:
            while match := run.pattern.match(data, start, stop):
                matches.append(match)
                start = match.end()
        return matches, start

    def _read_event(self, data: bytes) -> bytes:
        """Feeds non-matching `data` to the gate. A single complete event may start a run."""
        self.end_run()
        gate = self._gate
        may_begin_run = self._is_between_events()
        output = b"".join(itertools.starmap(self._writer.encode_event, gate.feed_bytes(data)))
        if self._backoff_bytes:
            self._backoff_bytes = max(self._backoff_bytes - len(data), 0)
            return output
        if may_begin_run and self._is_between_events() and (output or gate.last_result is CONSUMED):
            self.run = self._begin_run(data, output)
        self._attempt_count += 1
        self._backoff_bytes = min(max(self._attempt_count - MAX_ATTEMPTS, 0) * BACKOFF_STEP_BYTES, MAX_BACKOFF_BYTES)
        return output

    def _is_between_events(self) -> bool:
        return self._gate.state is READING and not self._gate.framer.buffer and self._writer.is_stateless

    def _begin_run(self, data: bytes, output: bytes) -> DeltaRun | None:
        """Returns a run if `data` is one delta, which the gate forwarded as `output` or, if that is empty, consumed."""
        deltas = self._deltas
        if len(data) > MAX_TEMPLATE_BYTES:
            return None
        if deltas.decode_message:
            head, text, end = b"", deltas.decode_message(data), b""
        elif frame := _TEXT_FRAME.fullmatch(data):
            head, text, end = frame.groups()
        else:
            return None
        try:
            event = parse_object(text)
        except MalformedInputError:
            return None
        fragment = deltas.find_fragment(event)
        if not (fragment and (output or fragment.is_arguments)):
            return None
        frame_format = None
        if output and output != data:
            output_head, found, output_end = output.partition(text)
            if deltas.decode_message or not found:
                return None
            frame_format = b"%b".join(part.replace(b"%", b"%%") for part in (output_head, output_end))
        template = build_template(event, fragment.path, deltas.variable_paths)
        spaced = b'": ' in text
        if not self._admit_template(template, (head, end, spaced)):
            return None
        pattern = compile_pattern(template, fragment.path, deltas.variable_paths, (head, end), spaced=spaced)
        if not pattern.fullmatch(head + text + end):
            return None  # The gate's result for this event, such as one with an empty fragment, may not generalize.
        return DeltaRun(pattern, deltas.decode_message, len(template), bool(output), frame_format)

    def _admit_template(self, template: bytes, layout: object) -> bool:
        """Returns whether to compile the pattern for `template` in `layout`."""
        is_repeat = template == self._last_template
        self._last_template = template
        if len(self._templates) < MAX_TEMPLATES and (is_repeat or not self._deltas.requires_repeat):
            self._templates.add((template, layout))
        return (template, layout) in self._templates
