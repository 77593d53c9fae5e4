"""The `inside` and `path` checks. They match lexically and, under `callgate run`, also after symlink resolution."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from callgate.policy.checks.base import Check, Value, grade_match
from callgate.policy.checks.parts import PartwiseCheck, ValuePart
from callgate.policy.checks.path_resolution import NamedPath, ResolvedPath, build_path_scopes, resolve_candidates
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import INDETERMINATE, NO, Truth, combine_any, combine_unanimous
from callgate.policy.matching import globs as given_globs
from callgate.policy.matching import pathnames

MAX_GLOBS = 10_000
"""The limit applies after brace expansion."""
TOO_MANY_GLOBS = f"more than {MAX_GLOBS} globs"

Matcher = Callable[[str], Truth]


def build_inside_check(directories: Sequence[str], workdir: str | None) -> Check:
    anywhere = [pathnames.normalize_glob(f"{name}/**") for name in directories if name.startswith("**/")]
    fixed = [_normalize_directory(name) for name in directories if not name.startswith("**/")]
    as_globs = [f"{given_globs.escape_glob(name).rstrip('/')}/**" for name in fixed]
    return _PathSet(_build_directory_matcher, fixed, anywhere, as_globs, workdir).to_check()


def build_path_check(globs: Sequence[str], workdir: str | None) -> Check:
    anywhere = [glob for glob in globs if glob.startswith("**")]
    fixed = [glob for glob in globs if not glob.startswith("**")]
    return _PathSet(_build_glob_matcher, fixed, anywhere, fixed, workdir).to_check()


class _PathSet:
    """A set of paths, given as absolute patterns and `**/` globs."""

    def __init__(
        self,
        build: Callable[[list[str]], Matcher],
        fixed: list[str],
        anywhere: list[str],
        fixed_globs: list[str],
        workdir: str | None,
    ) -> None:
        self._workdir = workdir
        self._widens = build is _build_directory_matcher  # A grant under `inside` covers a directory.
        self._all_globs = (*fixed_globs, *anywhere)
        self._anywhere = _build_glob_matcher(anywhere)
        self._by_system = {
            windows: build(found)
            for windows in (False, True)
            if (found := [candidate for candidate in fixed if pathnames.is_windows(candidate) == windows])
        }

    def to_check(self) -> Check:
        return PartwiseCheck(self._iter_parts, combine_unanimous)

    def _iter_parts(self, value: Value, evaluation: Evaluation) -> Iterator[ValuePart]:
        home = evaluation.settings.home
        for candidate in resolve_candidates(value, self._workdir, evaluation):
            if candidate is None:
                yield ValuePart(value.item, INDETERMINATE)
                continue
            result = self._match_path(candidate)
            if result is NO and isinstance(value, NamedPath) and self._may_overlap(candidate, value):
                result = INDETERMINATE
            terms = functools.partial(build_path_scopes, candidate, value, self._workdir, home, widen=self._widens)
            yield ValuePart(candidate.normal, result, terms=terms)

    def _match_path(self, candidate: ResolvedPath) -> Truth:
        matcher = self._by_system.get(pathnames.is_windows(candidate.normal)) if candidate.has_known_base else None
        fixed_result = matcher(candidate.normal) if matcher else INDETERMINATE if self._by_system else NO
        return combine_any((fixed_result, self._anywhere(candidate.normal)))

    def _may_overlap(self, candidate: ResolvedPath, named: NamedPath) -> bool:
        """Returns whether a glob match or a descendant of `candidate` could be in the set."""
        if not (candidate.wild or named.tree):
            return False
        plain = [name for name in candidate.normal.casefold().split("/") if name]
        parts = [*map(given_globs.escape_glob, plain[: len(plain) - len(candidate.wild)])]
        parts += map(str.casefold, candidate.wild)
        for listed in _split_globs(self._all_globs):
            score = given_globs.compute_overlap(parts, listed, hidden=named.hidden) if candidate.wild else None
            # A glob such as `*` could match `**/*.pem` anywhere, so it counts only at a targeted overlap score.
            if score is not None and (listed[0] != "**" or named.any_match or score >= given_globs.TARGETED_SCORE):
                return True
            if named.tree and given_globs.may_contain(parts, listed):
                return True
        return False


@functools.lru_cache(maxsize=1024)
def _expand_glob(glob: str) -> list[str]:
    """Returns the brace expansions of `glob`. Raises ValueError if there are more than `MAX_GLOBS`."""
    if "{" not in glob:
        return [glob]
    import bracex

    try:
        return bracex.expand(glob, keep_escapes=True, limit=MAX_GLOBS)
    except bracex.ExpansionLimitException:
        raise ValueError(TOO_MANY_GLOBS) from None


@functools.lru_cache(maxsize=256)
def _split_globs(globs: tuple[str, ...]) -> list[list[str]]:
    """Returns the case-folded segments of each brace expansion of `globs`."""
    return [_split_segments(each) for glob in globs for each in _expand_glob(glob)]


def _split_segments(glob: str) -> list[str]:
    return glob.casefold().strip("/").split("/")


def _normalize_directory(name: str) -> str:
    normal = pathnames.normalize_absolute(name)
    if normal is None:
        raise ValueError("a directory must be absolute, such as /srv/app or $cwd/src, or start with `**/`")
    return normal


def _normalize_unicode(text: str) -> str:
    """Returns the NFC form of `text`, since macOS treats composed and decomposed `é` as one name."""
    return unicodedata.normalize("NFC", text)


def _build_directory_matcher(normal: list[str]) -> Matcher:
    exact = tuple(f"{name.rstrip('/')}/" for name in normal)
    loose = tuple(_normalize_unicode(name).casefold() for name in exact)
    return lambda text: grade_match(
        f"{text}/".startswith(exact), lambda: _normalize_unicode(f"{text}/").casefold().startswith(loose)
    )


def _build_glob_matcher(globs: list[str]) -> Matcher:
    """Returns a matcher for `globs`. Compilation is slow, so a glob is compiled only for a path that may match it."""
    if not globs:
        return lambda _: NO
    if any(count > MAX_GLOBS for count in accumulate(len(_expand_glob(glob)) for glob in globs)):
        raise ValueError(TOO_MANY_GLOBS)
    get_index = functools.cache(functools.partial(_index_by_literal, tuple(globs)))
    get_regex = functools.cache(_compile_glob)

    def match_path(text: str) -> Truth:
        exact, loose = f"{text}/", _normalize_unicode(f"{text}/")  # The trailing slash lets `a` match `a/**`.
        # `re.IGNORECASE` equates the two Turkish forms with `i`, which `casefold` does not.
        folded = (exact if text.isascii() else (exact + loose).replace("\u0130", "i").replace("\u0131", "i")).casefold()
        index = get_index()
        candidates = {glob for literal in filter(folded.__contains__, index) for glob in index[literal]}
        if not candidates:
            return NO
        return grade_match(
            any(get_regex(glob, re.NOFLAG).match(exact) for glob in candidates),
            lambda: any(get_regex(_normalize_unicode(glob), re.IGNORECASE).match(loose) for glob in candidates),
        )

    return match_path


@functools.lru_cache(maxsize=256)  # A variable can put the same list into many rules.
def _index_by_literal(globs: tuple[str, ...]) -> dict[str, list[str]]:
    """Groups `globs` by ASCII substrings. A path can match a glob only if, case-folded, it has one of them."""
    index: dict[str, list[str]] = {}
    for glob in globs:
        for segments in map(_split_segments, _expand_glob(glob)):
            plain = [re.findall(r"[a-z0-9._-]+", each) for each in segments if "[" not in each and each.isascii()]
            last = next((found for found in reversed(plain) if found), [""])
            index.setdefault(max(last, key=len), []).append(glob)
    return index


@functools.lru_cache(maxsize=1024)  # The cache of `re` is shared with every other caller.
def _compile_glob(pattern: str, flags: re.RegexFlag) -> re.Pattern[str]:
    from wcmatch import glob  # Imported lazily: it is slow to import, and most paths have no candidate glob.

    glob_flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.FORCEUNIX
    regexes, _ = glob.translate(pattern, flags=glob_flags, limit=MAX_GLOBS)
    return re.compile("|".join(regexes), flags)
