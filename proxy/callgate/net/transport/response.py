"""A sans-I/O parser for one HTTP/1.1 response."""

import re
from collections.abc import Callable

import httptools

MAX_OVERHEAD_BYTES = 256 * 1024
"""The maximum number of consecutive non-body bytes: the head, trailers or chunk extensions."""
SWITCHING_PROTOCOLS = 101
HEAD_END = re.compile(rb"\n\r?\n")
LINE_FOLD = re.compile(rb"\n[ \t]+")
CONTENT_LENGTH = re.compile(rb"\ncontent-length:([^\r\n]*)", re.IGNORECASE)
CLOSED_PARSER = httptools.HttpResponseParser(None)


class InvalidResponseError(Exception):
    pass


class ResponseParser:
    def __init__(self, *, expect_body: bool, expect_switch: bool = False) -> None:
        """With `expect_switch`, all bytes after a 101 are treated as the body."""
        self.status = 0
        """Zero until the head is complete."""
        self.headers: list[tuple[bytes, bytes]] = []
        self.fragments: list[bytes] = []
        """The unread body fragments. The reader clears the list."""
        self.is_complete = False
        self.keep_alive = False
        self.on_body = self.fragments.append  # httptools calls this per chunk, without a Python frame.
        self._expect_body = expect_body
        self._expect_switch = expect_switch
        self._overhead = 0
        self._head = bytearray()
        parser = httptools.HttpResponseParser(self)
        # The SDKs accept these deviations from HTTP. They cannot desynchronize a client, because the relay reframes
        # each response.
        parser.set_dangerous_leniencies(
            lenient_chunked_length=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._parser = parser
        self._feed_data: Callable[[bytes], None] = parser.feed_data

    def feed_bytes(self, data: bytes) -> None:
        if self.is_complete:
            raise InvalidResponseError("invalid HTTP")
        previous_fragment_count = len(self.fragments)
        try:
            if self.status:
                self._feed_data(data)
            else:
                self._feed_head(data)
        except httptools.HttpParserError:
            raise InvalidResponseError("invalid HTTP") from None
        if len(self.fragments) > previous_fragment_count:
            self._overhead = 0
            return
        self._overhead += len(data)
        if self._overhead > MAX_OVERHEAD_BYTES:
            raise InvalidResponseError(f"headers or trailers over {MAX_OVERHEAD_BYTES} bytes")

    def _feed_head(self, data: bytes) -> None:
        """Buffers `data` until a head is complete, then parses the normalized head and what follows it."""
        buffer = self._head
        buffer += data
        while not self.status and (end := HEAD_END.search(buffer, max(len(buffer) - len(data) - 2, 0))):
            try:
                self._feed_data(_normalize_head(bytes(buffer[: end.end()])))
            except httptools.HttpParserUpgrade:
                if self.status != SWITCHING_PROTOCOLS:
                    raise InvalidResponseError("invalid HTTP") from None
                self._feed_data = self.fragments.append
            del buffer[: end.end()]
        if self.status and buffer:
            self._feed_data(bytes(buffer))
            buffer.clear()
        elif not b"HTTP/".startswith(buffer[:5].lstrip()):
            raise InvalidResponseError("invalid HTTP")

    def feed_eof(self) -> None:
        """Completes a response that has neither Content-Length nor Transfer-Encoding, and so ends at EOF."""
        if self.status and not any(name in (b"content-length", b"transfer-encoding") for name, _ in self.headers):
            self.is_complete = True

    def close(self) -> None:
        """Breaks the reference cycle with the httptools parser."""
        self._parser = CLOSED_PARSER
        self._feed_data = CLOSED_PARSER.feed_data

    # httptools callbacks

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise InvalidResponseError("a second response to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Fields after the head are trailers.
            self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200 and not (status == SWITCHING_PROTOCOLS and self._expect_switch):
            self.headers = []  # Discards an interim (1xx) response.
            return
        codings = [value.lower() for name, value in self.headers if name == b"transfer-encoding"]
        if codings not in ([], [b"chunked"]):
            raise InvalidResponseError("an unknown transfer coding")
        if codings:  # Transfer-Encoding overrides Content-Length.
            self.headers = [header for header in self.headers if header[0] != b"content-length"]
        self.status = status
        self.is_complete = not self._expect_body

    def on_message_complete(self) -> None:
        if self.status > SWITCHING_PROTOCOLS:
            self.is_complete = True
            self.keep_alive = self._expect_body and self._parser.should_keep_alive()


def _normalize_head(head: bytes) -> bytes:
    """Unfolds headers and merges equal Content-Length values. RFC 9112 and the SDKs accept both; httptools does not."""
    if LINE_FOLD.search(head):
        head = b" ".join(part.removesuffix(b"\r") for part in LINE_FOLD.split(head))
    lengths = [length.strip() for value in CONTENT_LENGTH.findall(head) for length in value.split(b",")]
    if len(lengths) > 1 and len(set(lengths)) == 1:
        status_line, *lines = head.splitlines()
        other_lines = [line for line in lines if not line.lower().startswith(b"content-length:")]
        return b"\r\n".join([status_line, b"content-length: " + lengths[0], *other_lines, b""])
    return head
