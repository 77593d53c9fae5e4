"""An index that finds the tool name patterns that match a call without a linear scan."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from callgate.policy.evaluation.truth import INDETERMINATE, YES, Truth

MAX_NAME_LENGTH = 256
"""Providers allow 64 or 128 characters. A longer name is an indeterminate match for every pattern."""

AFTER_NAMESPACE = re.compile(r"(?<=\.)(?=.)|(?<=__)(?=.)", re.DOTALL)
MCP_NAME = re.compile(r"mcp__(.+?)__(.+)", re.DOTALL)
GEMINI_MCP_NAME = re.compile(r"mcp_([^_]+)_(.+)", re.DOTALL)
BEFORE_MULTIWORD_SUFFIX = re.compile(r"_(?=[^_-]+[_-].)", re.DOTALL)


def _get_aliases(name: str) -> set[str]:
    """Returns the aliases of `name`: for `mcp__CRM__drop`, also `drop`, `crm.drop`, `mcp_crm_drop` and `mcp__crm`."""
    name = name.casefold()
    aliases = {name, *(name[separator.start() :] for separator in AFTER_NAMESPACE.finditer(name))}
    if mcp := MCP_NAME.fullmatch(name) or GEMINI_MCP_NAME.fullmatch(name):
        server, tool = mcp.groups()
        aliases |= {tool, f"{server}.{tool}", f"mcp_{server}_{tool}", f"mcp__{server}__{tool}", f"mcp__{server}"}
        if mcp.re is GEMINI_MCP_NAME:
            # The server name may contain `_` too. One-word suffixes are excluded, or `issue_read` would match `read`.
            aliases.update(tool[separator.end() :] for separator in BEFORE_MULTIWORD_SUFFIX.finditer(tool))
    return aliases


class NameIndex:
    """Numbered groups of patterns. A match that ignores letter case or a namespace is indeterminate."""

    def __init__(self, groups: Iterable[Iterable[str]]) -> None:
        self._all: set[int] = set()
        self._names: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        self._groups_by_alias: defaultdict[str, list[int]] = defaultdict(list)
        # Each glob is indexed by a literal substring that every matching name must contain.
        self._globs: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        for group, patterns in enumerate(groups):
            for pattern in patterns:
                self._add_pattern(group, pattern)
        self._lengths = {len(substring) for substring in self._globs}
        self._cached_search = functools.lru_cache(1024)(self._search_patterns)

    def find_matches(self, name: str) -> tuple[tuple[int, Truth], ...]:
        """Returns the index and match result of each group that matches `name` or might, in order."""
        if len(name) > MAX_NAME_LENGTH:
            return tuple((group, INDETERMINATE) for group in sorted(self._all))
        return self._cached_search(name)

    def _add_pattern(self, group: int, pattern: str) -> None:
        self._all.add(group)
        if re.search(r"[*?\[]", pattern):
            substrings = [substring for substring in re.split(r"\[.*\]|[*?]", pattern.casefold()) if substring]
            rarest = min(
                substrings, key=lambda substring: (len(self._globs.get(substring, ())), -len(substring)), default=""
            )
            self._globs[rarest].append((group, pattern))
        else:
            self._names[pattern.casefold()].append((group, pattern))
            for alias in _get_aliases(pattern):
                self._groups_by_alias[alias].append(group)

    def _search_patterns(self, name: str) -> tuple[tuple[int, Truth], ...]:
        aliases = _get_aliases(name)
        found = dict.fromkeys(self._groups_by_alias.get(name.casefold(), ()), INDETERMINATE)
        for group, pattern in self._iter_candidates(aliases):
            if fnmatchcase(name, pattern):
                found[group] = YES
            elif group not in found and any(fnmatchcase(alias, pattern.casefold()) for alias in aliases):
                found[group] = INDETERMINATE
        return tuple(sorted(found.items()))

    def _iter_candidates(self, aliases: set[str]) -> Iterator[tuple[int, str]]:
        for alias in aliases:
            yield from self._names.get(alias, ())
        substrings = {
            text[n : n + size] for text in aliases for size in self._lengths for n in range(len(text) - size + 1)
        }
        for substring in substrings & self._globs.keys():
            yield from self._globs[substring]
