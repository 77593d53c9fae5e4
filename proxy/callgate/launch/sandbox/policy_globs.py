"""Compiled matchers for the globs in a policy's variables."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import bracex
from wcmatch import fnmatch, glob

from callgate.policy.matching import pathnames

GLOB_FLAGS = glob.GLOBSTAR | glob.DOTGLOB
LITERAL = re.compile(r"[\w.-]+")


class PolicyGlobs:
    def __init__(self, variables: Mapping[str, Any]) -> None:
        self.secret = _expand_globs(variables, "secret_paths")
        self.secret_if_untracked = _expand_globs(variables, "doubtful_secret_paths")
        templates = _expand_globs(variables, "secret_templates")
        protected = _expand_globs(variables, "protected")
        self.is_template = _compile_matcher(templates)
        self.is_secret = _compile_matcher(self.secret, templates)
        self.is_secret_if_untracked = _compile_matcher(self.secret_if_untracked, templates)
        self.is_protected = _compile_matcher(protected)
        self.select_candidate_names = _compile_name_filter([*self.secret, *self.secret_if_untracked, *protected])
        """A fast prefilter on base names. Most files in a large project then skip the full matchers."""

    def get_dotfile_names(self) -> list[str]:
        """Returns the literal dotfile names among the secret globs, such as .env."""
        return [found[1] for pattern in self.secret if (found := re.fullmatch(r"\*\*/(\.[\w.-]+)", pattern))]


def _expand_globs(variables: Mapping[str, Any], name: str) -> list[str]:
    """Returns the globs of variable `name`, with braces expanded."""
    normalized = [pathnames.normalize_glob(text, getattr(text, "literal", 0)) for text in variables.get(name, ())]
    return [each for text in normalized for each in bracex.expand(text, keep_escapes=True, limit=0)]


def find_longest_literal(pattern: str) -> str:
    """Returns text that every match of the glob `pattern` contains."""
    return max(LITERAL.findall(re.sub(r"\\.|\[.*\]", "*", pattern)), key=len, default="")


def _compile_matcher(globs: list[str], exceptions: Sequence[str] = ()) -> Callable[[str], bool]:
    """Compiles each glob only when a path contains its literal text. Compiling all of them would delay startup."""
    literals = [(find_longest_literal(pattern), pattern) for pattern in globs]
    is_exception = _compile_matcher(list(exceptions)) if exceptions else lambda _: False
    return lambda path: (
        any(_compile_glob(pattern)(path) for literal, pattern in literals if literal in path) and not is_exception(path)
    )


@functools.cache
def _compile_glob(pattern: str) -> Callable[[str], bool]:
    return glob.compile(pattern, flags=GLOB_FLAGS).match


def _compile_name_filter(globs: list[str]) -> Callable[[list[str]], list[str]]:
    """Compiles a filter for each glob's last segment, or the previous one if it is only wildcards (`**/.claude/*`)."""
    last_segments = [pattern.removesuffix("/**").split("/")[-2:] for pattern in globs]
    names = {next((part for part in reversed(ending) if _has_literal_text(part)), "*") for ending in last_segments}
    # A regex with every name takes ten times as long as these lookups.
    literals = {name for name in names if LITERAL.fullmatch(name)}
    endings = {name for name in names if name.startswith("*") and LITERAL.fullmatch(name[1:])}
    suffixes = tuple(name[1:] for name in endings)
    patterns = sorted(names - literals - endings)
    prefixes = tuple(re.split(r"[*?\[\\]", name)[0] for name in patterns)
    match_pattern = re.compile(
        "|".join(fnmatch.translate(patterns, flags=fnmatch.DOTMATCH, limit=0)[0]) or "(?!)"
    ).match
    return lambda entries: [
        name
        for name in entries
        if name in literals or name.endswith(suffixes) or (name.startswith(prefixes) and match_pattern(name))
    ]


def _has_literal_text(part: str) -> bool:
    return bool(re.sub(r"\[.*?\]|[*?]", "", part))
