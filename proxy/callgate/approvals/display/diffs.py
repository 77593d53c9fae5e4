"""Computes a full-context line diff in bounded time."""

from difflib import Match, SequenceMatcher
from itertools import groupby

MAX_STEPS = 2_000_000  # About 0.5 s of CPU time.
CONTEXT_LINES = 3
MIN_FOLDED_LINES = 4  # A shorter run needs about as much space as its fold marker.


class _BoundedMatcher(SequenceMatcher[str]):
    """Bounds difflib's cubic time. After MAX_STEPS, all remaining lines count as changed."""

    a: list[str]
    b2j: dict[str, list[int]]
    _steps = 0

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        if self._steps <= MAX_STEPS:
            self._steps += sum(1 + len(self.b2j.get(line, ())) for line in self.a[alo:ahi])
        if self._steps > MAX_STEPS:
            return Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def compute_diff(old: str, new: str) -> str:
    """Returns every line of `old` and `new`, prefixed with a space, `-` or `+`."""
    before = old.split("\n") if old else []
    after = new.split("\n") if new else []
    head = _count_common_prefix(before, after)
    tail = _count_common_prefix(before[head:][::-1], after[head:][::-1])
    removed = before[head : len(before) - tail]
    added = after[head : len(after) - tail]

    lines = [" " + line for line in before[:head]]
    for step, old_start, old_end, new_start, new_end in _BoundedMatcher(None, removed, added).get_opcodes():
        if step == "equal":
            lines += [" " + line for line in removed[old_start:old_end]]
        else:
            lines += ["-" + line for line in removed[old_start:old_end]]
            lines += ["+" + line for line in added[new_start:new_end]]
    lines += [" " + line for line in before[len(before) - tail :]]
    return "\n".join(lines)


def find_folds(text: str) -> list[tuple[int, int]]:
    """Returns the half-open line ranges that are unchanged and more than CONTEXT_LINES from a change."""
    lines = text.split("\n")
    ranges = []
    end = 0
    for is_unchanged, run in groupby(lines, key=lambda line: line.startswith(" ")):
        start = end
        end += len(list(run))
        first = start + CONTEXT_LINES if start > 0 else start
        after = end - CONTEXT_LINES if end < len(lines) else end
        if is_unchanged and after - first >= MIN_FOLDED_LINES:
            ranges.append((first, after))
    return ranges


def _count_common_prefix(first: list[str], second: list[str]) -> int:
    differences = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))
