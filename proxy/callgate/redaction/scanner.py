"""Scans text for secrets."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from callgate.redaction.escapes import UnescapedText, may_have_escapes
from callgate.redaction.patterns import SecretPattern, build_re2_options

ESCAPE_LEVELS = 3
MAX_MATCHES = 20_000
"""After this many matches of one pattern, the remaining text is redacted unscanned, which bounds time and memory."""
MAX_CACHE_SIZE = 20_000
"""The maximum total of cached fingerprints and matches, about 3 MB."""

_COUNTED_PREFIX = re.compile(r"\A(?:\\b)?(?:\[(?:[\w~.+/-]|\\[wd])+\]|\\[wd])\{\d+(?:,\d*)?\}(?=[^?*+{|])")
"""A pattern's leading counted class, such as `[0-9a-z]{14}`. It partly matches every word, which multiplies the states
that the set's DFA must build. The set omits it, which can only select more patterns.
"""

Fingerprint = tuple[int, int]
"""A text's length and built-in `hash`, which takes half the time of SHA-256.

On all supported platforms that is 64-bit SipHash, by default with a random key. Even with a known key, a bypass
requires a collision with a text that the attacker cannot read.
"""


class SecretMatch(NamedTuple):
    start: int
    end: int
    kind: str


class SecretScanner:
    """Caches matches by fingerprint, since each turn repeats all earlier tool results."""

    def __init__(self, patterns: Sequence[SecretPattern]) -> None:
        self._patterns = patterns
        self._set = _compile_set(patterns)
        self._cache: dict[Fingerprint, tuple[SecretMatch, ...]] = {}
        self._remaining_capacity = MAX_CACHE_SIZE

    def scan_text(self, text: str) -> tuple[SecretMatch, ...]:
        """Returns the secrets in order, with UTF-8 byte offsets. Overlapping matches are merged."""
        fingerprint = (len(text), hash(text))
        findings = self._cache.get(fingerprint)
        if findings is None:
            findings = self.scan_bytes(text.encode())
            self._cache_matches(fingerprint, findings)
        return findings

    def _cache_matches(self, fingerprint: Fingerprint, findings: tuple[SecretMatch, ...]) -> None:
        if self._remaining_capacity <= 0:
            self._cache.clear()
            self._remaining_capacity = MAX_CACHE_SIZE
        self._cache[fingerprint] = findings
        self._remaining_capacity -= 1 + len(findings)

    def scan_bytes(self, data: bytes, levels: int = ESCAPE_LEVELS) -> tuple[SecretMatch, ...]:
        """Returns the secrets in `data`, decoding up to `levels` levels of escapes. Bypasses the cache."""
        findings = list(self._find_matches(data))
        if levels and may_have_escapes(data) and len((unescaped := UnescapedText(data)).text) < len(data):
            for start, end, kind in self.scan_bytes(unescaped.text, levels - 1):
                findings.append(SecretMatch(*unescaped.get_original_span(start, end), kind))
        return _merge_matches(findings)

    def _find_matches(self, text: bytes) -> Iterator[SecretMatch]:
        for pattern in self._select_matching_patterns(text):
            spans = pattern.find_spans(text)
            for start, end in itertools.islice(spans, MAX_MATCHES):
                yield SecretMatch(start, end, pattern.kind)
            if further := next(spans, None):
                yield SecretMatch(further[0], len(text), pattern.kind)

    def _select_matching_patterns(self, text: bytes) -> Sequence[SecretPattern]:
        """Returns the patterns that may match `text`, using one pass that yields no offsets."""
        indexes = self._set.Match(text) if self._set else None
        if not indexes:
            return self._patterns
        return [self._patterns[index - 1] for index in sorted(indexes) if index]


def _compile_set(patterns: Sequence[SecretPattern]) -> Any:
    """Returns an RE2 set of `patterns`, or None if they exceed its memory limit and must be tried individually."""
    import re2

    compiled = re2.Set.SearchSet(build_re2_options())
    # An RE2 set reports memory exhaustion as no match. This pattern always matches, which distinguishes the two cases.
    compiled.Add(b"^")
    try:
        for pattern in patterns:
            compiled.Add(_COUNTED_PREFIX.sub("", pattern.pattern).encode())
        compiled.Compile()
    except re2.error:
        return None
    return compiled


def _merge_matches(findings: list[SecretMatch]) -> tuple[SecretMatch, ...]:
    """Merges overlapping matches. Among matches with the same start, the first pattern determines the kind."""
    merged: list[SecretMatch] = []
    for finding in sorted(findings, key=lambda finding: finding.start):
        if merged and finding.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, finding.end))
        elif finding.start < finding.end:
            merged.append(finding)
    return tuple(merged)
