"""Decodes JSON escapes and removes ANSI control sequences, either of which can hide a secret from its pattern."""

import bisect
import itertools
import json
import re

CHUNK_BYTES = 16 * 2**10
"""Text is decoded in chunks of this size, which bounds memory and lets other threads run."""
MAX_ESCAPE_BYTES = 64

_ANSI_BODY = rb"\[[0-9;:?]{0,48}[A-Za-z]"
# An ANSI sequence starts with ESC, or with ESC as JSON, Python's `repr` or a shell spells it.
_BACKSLASH_ESCAPE = (
    rb"""\\(?:[nrtbf/"'\\]|(?:u001[bB]|x1[bB]|033|e)%b|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4})"""
    % _ANSI_BODY
)
_ESCAPE = re.compile(rb"(%b)" % _BACKSLASH_ESCAPE)  # `re` searches much faster when there is one possible first byte.
_ESCAPE_OR_ANSI = re.compile(rb"(%b|\x1b%b)" % (_BACKSLASH_ESCAPE, _ANSI_BODY))


class _EscapeTable(dict[bytes, bytes]):
    """Maps an escape to its UTF-8 bytes. A dict subclass keeps repeated lookups in C."""

    def __missing__(self, escape: bytes) -> bytes:
        try:
            character: str = "" if b"[" in escape else json.loads(b'"%b"' % escape)
            self[escape] = character.encode()
        except ValueError:  # `escape` is a lone surrogate.
            self[escape] = b"?"
        return self[escape]


def may_have_escapes(text: bytes) -> bool:
    return b"\\" in text or b"\x1b" in text


class UnescapedText:
    """`text` is the original with one level of escapes decoded. Offsets in it map back to the original."""

    def __init__(self, original: bytes) -> None:
        self._original = original
        self._pattern = _ESCAPE_OR_ANSI if b"\x1b" in original else _ESCAPE
        self._table = _EscapeTable({b"\\'": b"'"})
        self._original_chunk_starts = [0]
        self._loaded_chunk: tuple[int, list[int], list[int]] = (-1, [], [])
        chunks = []
        while (start := self._original_chunk_starts[-1]) < len(original):
            segments = self._split_chunk(start)
            self._original_chunk_starts.append(start + sum(map(len, segments)))
            chunks.append(b"".join(self._decode_segments(segments)))
        self._chunk_starts = _compute_offsets(chunks, 0)
        self.text = b"".join(chunks)

    def get_original_span(self, start: int, end: int) -> tuple[int, int]:
        """Maps a non-empty span of `text` to the original. Fastest when called with ascending offsets."""
        return self._locate_byte(start)[0], self._locate_byte(end - 1)[1]

    def _locate_byte(self, offset: int) -> tuple[int, int]:
        """Returns the span of the original that produced `text[offset]`."""
        chunk_index = bisect.bisect_right(self._chunk_starts, offset) - 1
        if chunk_index != self._loaded_chunk[0]:
            chunk_start = self._original_chunk_starts[chunk_index]
            segments = self._split_chunk(chunk_start)
            starts = _compute_offsets(self._decode_segments(segments), self._chunk_starts[chunk_index])
            self._loaded_chunk = chunk_index, starts, _compute_offsets(segments, chunk_start)
        _, starts, original_starts = self._loaded_chunk
        index = bisect.bisect_right(starts, offset) - 1
        if index % 2:
            return original_starts[index], original_starts[index + 1]
        original_offset = original_starts[index] + offset - starts[index]
        return original_offset, original_offset + 1

    def _split_chunk(self, start: int) -> list[bytes]:
        """Returns the chunk at `start` as alternating literal and escape segments. It never ends inside an escape."""
        segments = self._pattern.split(self._original[start : start + CHUNK_BYTES])
        excess_bytes = MAX_ESCAPE_BYTES if start + CHUNK_BYTES < len(self._original) else 0
        while excess_bytes > 0:
            segment = segments.pop()
            if len(segments) % 2 == 0 and len(segment) > excess_bytes:
                segments.append(segment[:-excess_bytes])
            excess_bytes -= len(segment)
        return segments

    def _decode_segments(self, segments: list[bytes]) -> list[bytes]:
        decoded = segments.copy()
        decoded[1::2] = map(self._table.__getitem__, segments[1::2])
        return decoded


def _compute_offsets(segments: list[bytes], start: int) -> list[int]:
    return list(itertools.accumulate(map(len, segments), initial=start))
