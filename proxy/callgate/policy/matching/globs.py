"""Tests whether a glob in a call and a glob in the policy can match the same path."""

import functools
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

MAX_LENGTH = 1024
MAX_PARTS = 64
MAX_ALTERNATIVES = 64
TARGETED_SCORE = 2
"""The overlap score at which a glob targets a name. `.e*` targets `.env`, and `*` targets nothing."""

_SPECIAL = re.compile(r"[\\*?\[\]{},]")
_TOKEN = re.compile(r"\\.|\*++|\[[!^]?+\]?+(?:\[:\w++:\]|\\.|[^\]\\])*+\]|.", re.DOTALL)
_COMMON_ENDING = re.compile(r"(?<=.)\.(?:json|ya?ml|toml)$")
_NO_MATCH = -1


def escape_glob(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text)


def unescape_glob(glob: str) -> str:
    return re.sub(r"\\(.)", r"\1", glob, flags=re.DOTALL)


def is_glob(text: str) -> bool:
    bare = re.sub(r"\\.", "_", text, flags=re.DOTALL)
    return "*" in bare or "?" in bare or 0 <= bare.find("[") < bare.rfind("]")


def expand_braces(glob: str, limit: int = MAX_ALTERNATIVES) -> list[str] | None:
    """Returns the brace expansions of `glob`, or None if there are more than `limit`."""
    import bracex  # Imported lazily: most policies never evaluate a glob.

    if "{" not in glob:
        return [glob]
    if len(glob) > MAX_LENGTH or glob.count("{") > 16:
        return None
    try:
        return [each for each in bracex.expand(glob, keep_escapes=True, limit=limit) if each]
    except bracex.ExpansionLimitException:
        return None


def get_literal_affixes(glob: str) -> tuple[str, str]:
    """Returns the literal prefix and suffix of `glob`."""
    bare = re.sub(r"\\.", "__", glob, flags=re.DOTALL)
    first = min(index for character in "*?[" if (index := bare.find(character)) >= 0)
    last = max(bare.rfind(character) for character in "*?]")
    return unescape_glob(glob[:first]), unescape_glob(glob[last + 1 :])


def split_glob(glob: str) -> tuple[str, tuple[str, ...]]:
    """Returns the literal base directory of `glob`, and its segments from the first wildcard on."""
    parts = glob.split("/")
    first = next((index for index, part in enumerate(parts) if is_glob(part)), len(parts))
    start = unescape_glob("/".join(parts[:first])) or ("/" if first else ".")
    return start, tuple(part for part in parts[first:] if part not in ("", "."))


def may_match(glob: str, name: str) -> bool:
    """Returns whether a shell could match `name` with the single segment `glob`."""
    return _compute_segment_overlap(glob.casefold(), escape_glob(name.casefold()), False) != _NO_MATCH


def compute_overlap(path: Sequence[str], listed: Sequence[str], *, hidden: bool) -> int | None:
    """Returns how many literal characters of `listed` the `path` segments match, or None if no path matches both.

    `hidden` is True if the wildcards of `path` match a leading dot, which a shell's do not.
    """

    if len(path) > MAX_PARTS:
        return TARGETED_SCORE

    @functools.cache
    def compute_score(path_index: int, listed_index: int) -> int:
        part = path[path_index] if path_index < len(path) else None
        listed_segment = listed[listed_index] if listed_index < len(listed) else None
        options = [0 if part is None and listed_segment is None else _NO_MATCH]
        if part == "**":
            options.append(compute_score(path_index + 1, listed_index))
            if listed_segment is not None and (hidden or not listed_segment.startswith(".")):
                options.append(compute_score(path_index, listed_index + 1))
        if listed_segment == "**":
            options.append(compute_score(path_index, listed_index + 1))
            if part is not None:
                options.append(compute_score(path_index + 1, listed_index))
        if part and listed_segment and "**" not in (part, listed_segment):
            name = _compute_segment_overlap(part, listed_segment, hidden)
            if name != _NO_MATCH and (rest := compute_score(path_index + 1, listed_index + 1)) != _NO_MATCH:
                # A literal directory name such as `etc` is too common to count toward the score.
                options.append(rest + (name if is_glob(part) or part.startswith(".") else 0))
        return max(options)

    found = compute_score(0, 0)
    return None if found == _NO_MATCH else found


def may_contain(directory: Sequence[str], listed: Sequence[str]) -> bool:
    """Returns whether the glob `listed` can match a path under `directory`.

    Any directory may contain `**/HEAD`. A glob that starts with `**` therefore counts only if `directory` matches one
    of its hidden prefixes, as `.vscode` does for `**/.vscode/tasks.json`.
    """
    if listed[0] != "**":
        shortest = 0
    elif len(listed) > 2 and listed[1].startswith(".") and any(part.startswith((".", "*")) for part in directory):
        shortest = 2
    else:
        return False
    return any(
        compute_overlap(directory, listed[:end], hidden=False) is not None for end in range(shortest, len(listed))
    )


@functools.lru_cache(maxsize=4096)
def _compute_segment_overlap(call_pattern: str, listed: str, hidden: bool) -> int:
    """Returns the overlap score of two single segments."""
    if listed.startswith(".") and not hidden and not call_pattern.startswith("."):
        return _NO_MATCH
    call_tokens = _TOKEN.findall(call_pattern)
    listed_tokens = _TOKEN.findall(listed)
    ending = _COMMON_ENDING.search(listed)
    # A common extension scores nothing: `*.json` does not target credentials.json.
    scored_length = len(listed_tokens) - (len(ending[0]) if ending else 0)

    # Dynamic programming table: the highest score for each reachable pair of token indexes.
    best = [[_NO_MATCH] * (len(listed_tokens) + 2) for _ in range(len(call_tokens) + 2)]
    best[0][0] = 0
    for path_index, call_token in enumerate([*call_tokens, ""]):
        for listed_index, listed_token in enumerate([*listed_tokens, ""]):
            score = best[path_index][listed_index]
            if score == _NO_MATCH:
                continue
            if call_token.startswith("*") or listed_token.startswith("*"):
                best[path_index + 1][listed_index] = max(best[path_index + 1][listed_index], score)
                best[path_index][listed_index + 1] = max(best[path_index][listed_index + 1], score)
            elif call_token and listed_token and _can_match_same_character(call_token, listed_token):
                points = (
                    (TARGETED_SCORE if path_index == listed_index == 0 else 0)
                    if listed_token == "."
                    else int(listed_index < scored_length)
                )
                best[path_index + 1][listed_index + 1] = max(best[path_index + 1][listed_index + 1], score + points)
    return best[len(call_tokens)][len(listed_tokens)]


def _can_match_same_character(call_pattern: str, listed: str) -> bool:
    sets = [token for token in (call_pattern, listed) if token == "?" or (len(token) > 1 and token.startswith("["))]
    if len(sets) != 1:
        return bool(sets) or call_pattern[-1] == listed[-1]
    character = listed[-1] if sets[0] == call_pattern else call_pattern[-1]
    # Shells differ on ranges and named classes, and the input is case-folded, so only a literal set can exclude a
    # match.
    plain = r"\[[\w.]+\]" if sets[0] == call_pattern else r"\[!?[\w.]+\]"
    return not re.fullmatch(plain, sets[0]) or fnmatchcase(character, sets[0])
