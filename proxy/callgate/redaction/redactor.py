"""Rewrites a request whose tool results contain secrets."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from jiter import from_json

from callgate.redaction.patterns import SecretPattern
from callgate.redaction.placeholder import build_placeholder
from callgate.redaction.scanner import SecretMatch, SecretScanner
from callgate.strict_json import Json, MalformedInputError, dump_json, parse_json

KNOWN_VALUE = "known-value"
MIN_VALUE_LENGTH = 8
"""A shorter value, such as a local server's dummy key, would match ordinary text."""
MAX_EXPIRING_VALUES = 100

ResultFinder = Callable[[Json], Iterable[tuple[Any, str | int]]]
"""Maps a request body to the fields that contain tool results, each as a container and a key."""


@dataclass(frozen=True, slots=True)
class RedactedRequest:
    data: bytes
    body: Json
    """The parsed form of `data`."""
    kinds: dict[str, int]
    """The number of redacted secrets, by kind."""


class Redactor:
    """A thread-safe, process-wide redactor."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: set[str] = set()
        self._expiring: dict[str, None] = {}  # Ordered from least to most recently added.
        self._patterns: tuple[SecretPattern, ...] = ()
        self._scanner: SecretScanner | None = None

    def add_values(self, values: Iterable[str]) -> None:
        """Redacts `values` from all later requests, regardless of the policy.

        Values are never removed, since a conversation's redacted history must stay identical between turns.
        """
        with self._lock:
            for text in _normalize_values(values):
                if text not in self._values:
                    self._values.add(text)
                    self._scanner = None

    def add_expiring_values(self, values: Iterable[str]) -> None:
        """Adds short-lived tokens. Only the newest `MAX_EXPIRING_VALUES` are retained, which bounds the scan time."""
        with self._lock:
            for text in _normalize_values(values):
                if text not in self._expiring:
                    self._scanner = None
                self._expiring.pop(text, None)
                self._expiring[text] = None
                if len(self._expiring) > MAX_EXPIRING_VALUES:
                    del self._expiring[next(iter(self._expiring))]

    def is_active(self, patterns: tuple[SecretPattern, ...]) -> bool:
        return bool(patterns or self._values or self._expiring)

    def redact_request(
        self, data: bytes, body: Json, patterns: tuple[SecretPattern, ...], results: ResultFinder
    ) -> RedactedRequest | None:
        """Returns the redacted request, or None if it has no secret. `body`, the parsed `data`, is not modified."""
        texts = (
            [_serialize_result(container[key]) for container, key in results(body)] if self.is_active(patterns) else []
        )
        if not texts:
            return None
        scanner = self._get_scanner(patterns)
        found = [scanner.scan_text(text) for text in texts]
        if not any(found):
            return None

        # `lossless-float` preserves the digits of every number, so that only secrets change. `data` has already passed
        # the strict parser, whose checks cost more than the scan.
        copy = from_json(data, float_mode="lossless-float")
        for (container, key), text, findings in zip(list(results(copy)), texts, found, strict=True):
            if findings:
                container[key] = _restore_result_type(container[key], _replace_secrets(text.encode(), findings))
        kinds = Counter(finding.kind for findings in found for finding in findings)
        return RedactedRequest(dump_json(copy), copy, dict(kinds))

    def redact_bytes(self, data: bytes, patterns: tuple[SecretPattern, ...]) -> tuple[bytes, dict[str, int]]:
        """Returns `data`, which cannot be parsed, without its secrets, and their number by kind."""
        findings = self._get_scanner(patterns).scan_bytes(data) if self.is_active(patterns) else ()
        return _replace_secrets(data, findings), dict(Counter(finding.kind for finding in findings))

    def _get_scanner(self, patterns: tuple[SecretPattern, ...]) -> SecretScanner:
        with self._lock:
            if self._scanner is None or patterns != self._patterns:
                # The policy's patterns take precedence, so that a secret's kind is unchanged when it becomes a known
                # value.
                known = [SecretPattern(re.escape(value), KNOWN_VALUE) for value in (*self._values, *self._expiring)]
                self._scanner = SecretScanner([*patterns, *known])
                self._patterns = patterns
            return self._scanner


def _normalize_values(values: Iterable[str]) -> list[str]:
    # An environment variable can contain invalid UTF-8, which a request cannot.
    texts = [value.strip().encode(errors="replace").decode() for value in values]
    return [text for text in texts if len(text) >= MIN_VALUE_LENGTH]


def _serialize_result(result: object) -> str:
    """Returns `result` as text. Structured results are serialized, so that patterns can match keys and numbers."""
    return result if isinstance(result, str) else dump_json(result).decode()


def _replace_secrets(text: bytes, findings: Iterable[SecretMatch]) -> bytes:
    segments = []
    position = 0
    for start, end, kind in findings:
        segments += [text[position:start], build_placeholder(kind)]
        position = end
    return b"".join([*segments, text[position:]])


def _restore_result_type(original: object, redacted: bytes) -> object:
    text = redacted.decode(errors="replace")
    if isinstance(original, str):
        return text
    try:
        return parse_json(redacted)
    except MalformedInputError:
        # Redaction replaced a number or a delimiter, so the result is sent as text.
        return {"output": text} if isinstance(original, dict) else text
