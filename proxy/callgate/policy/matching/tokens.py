"""Case-insensitive search for a value as whole tokens in a set of texts."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

UNSPACED_SCRIPTS = (
    r"\u0e01-\u0e4e\u1100-\u11ff\u3005-\u3007\u3041-\u309f\u30a1-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3"
    r"\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
"""Thai, Chinese, Japanese and Korean put no space around an address, so a change of script is a token boundary."""
UNSPACED = rf"[{UNSPACED_SCRIPTS}]"
SPACED = rf"[^\W{UNSPACED_SCRIPTS}]"
WORD = rf"(?:{SPACED}++|{UNSPACED}++)"
TOKEN = re.compile(rf"{WORD}(?:[.+@/-]{WORD})*+")
NEXT_TOKEN = re.compile(rf"\W{{0,65536}}+({TOKEN.pattern})?")
"""Skips at most 65,536 characters per match, since a regex search holds the GIL."""
WITHIN_TOKEN = re.compile(rf"(?<={SPACED}){SPACED}|(?<={UNSPACED}){UNSPACED}|(?<=\w)[.+@/-]\w|(?<=\w[.+@/-])\w")
SEPARATOR = "\0"

MAX_CHARACTERS = 16 * 2**20
COMPARISONS_PER_CHARACTER = 2
"""A search starts from the value's rarest token, so only adversarial text exhausts this budget."""


class SearchBudgetError(Exception):
    """The search exceeded its comparison budget, so the check is indeterminate."""


class Corpus:
    """Numbered texts, in ascending order, indexed by token."""

    def __init__(self, texts: Iterable[tuple[int, str]]) -> None:
        self._numbers: list[int] = []
        self._starts: list[int] = []
        self._offsets: defaultdict[str, list[int]] = defaultdict(list)
        self._found: dict[str, list[int]] = {}
        self._comparisons_left = -1
        parts = []
        size = 0
        for number, text in texts:
            parts.append(text.lower())
            self._numbers.append(number)
            self._starts.append(size)
            size += len(parts[-1]) + len(SEPARATOR)
            if size > MAX_CHARACTERS:
                return
        self._text = SEPARATOR.join(parts)
        self._comparisons_left = 100_000 + size * COMPARISONS_PER_CHARACTER
        for found in NEXT_TOKEN.finditer(self._text):
            if token := found[1]:
                self._offsets[token].append(found.start(1))

    def find_value(self, value: str) -> list[int]:
        """Returns the numbers of the texts that contain `value`, in ascending order."""
        value = value.lower()
        if value not in self._found:
            self._found[value] = self._search_index(value)
        return self._found[value]

    def _search_index(self, value: str) -> list[int]:
        tokens = ((self._offsets.get(token[0], []), token.start()) for token in TOKEN.finditer(value))
        positions, offset = min(tokens, key=lambda token: len(token[0]), default=([], 0))
        self._comparisons_left -= len(positions) * (1 + len(value) // 256)
        if self._comparisons_left < 0:
            raise SearchBudgetError
        starts = (position - offset for position in positions if position >= offset and SEPARATOR not in value)
        return [
            self._numbers[bisect_right(self._starts, start) - 1]
            for start in starts
            if self._matches_whole_tokens(value, start)
        ]

    def _matches_whole_tokens(self, value: str, start: int) -> bool:
        return (
            self._text.startswith(value, start)
            and not WITHIN_TOKEN.match(self._text, start)
            and not WITHIN_TOKEN.match(self._text, start + len(value))
        )
