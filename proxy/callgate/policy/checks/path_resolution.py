"""Resolves a path argument to its candidate paths, and derives a grant scope from one."""

import posixpath
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from callgate.policy.checks.base import Value, memoize_result
from callgate.policy.checks.parts import ScopeFields
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.matching import globs, pathnames

if TYPE_CHECKING:
    from callgate.policy.checks.shell.analysis.effects import Invocation

_SYSTEM = re.compile(r"/(?:dev|proc|sys)(?:/|$)")
# The root, a top-level directory, or a home directory.
_TOO_WIDE = re.compile(r"(?:[A-Z]:)?/(?:(?:home|Users|private)/)?[^/]*")
_FILE_NAME = re.compile(r"[^/]\.\w+$")


@dataclass(slots=True)
class NamedPath(Value):
    """A path that occurs in a shell command."""

    wild: tuple[str, ...] = ()
    """The trailing segments, starting at the first one with a wildcard."""
    hidden: bool = False
    """True if the wildcards match a leading dot."""
    any_match: bool = False
    """True if every possible match counts, and not only targeted ones."""
    tree: bool = False
    """True if all descendants of the path count too."""
    is_directory: bool = False
    operand_of: Invocation | None = None
    """The command that receives the path, if the program's use of it is unknown."""


@dataclass(frozen=True, slots=True)
class ResolvedPath:
    normal: str
    has_known_base: bool = True
    """True if the path's base directory is known."""
    wild: tuple[str, ...] = ()


def resolve_candidates(value: Value, workdir: str | None, evaluation: Evaluation) -> list[ResolvedPath | None]:
    """Returns every interpretation of the path in `value`. None is one that cannot be resolved."""
    named = value if isinstance(value, NamedPath) else None

    def resolve_all() -> list[ResolvedPath | None]:
        texts = _get_shell_interpretations(value.item, workdir) if named else pathnames.get_interpretations(value.item)
        found = (each for text in sorted(texts) for each in _resolve_interpretation(text, named, workdir, evaluation))
        return list(dict.fromkeys(found))

    return memoize_result(evaluation, ("paths", value.item, workdir, named and (named.wild, named.hidden)), resolve_all)


def _get_shell_interpretations(text: str, workdir: str | None) -> set[str]:
    """Returns the interpretations of a shell word. Outside Windows, a backslash is an ordinary file name character."""
    if pathnames.WINDOWS.match(text) or pathnames.WINDOWS.match(workdir or ""):
        return {text}
    return {text.replace("\\", "_")} if workdir else {text.replace("\\", "_"), text.replace("\\", "/")}


def _resolve_interpretation(
    text: str, named: NamedPath | None, workdir: str | None, evaluation: Evaluation
) -> list[ResolvedPath | None]:
    resolved = pathnames.resolve_path(text, workdir, evaluation.settings.home)
    if resolved is None:
        return [None]
    candidate = ResolvedPath(*resolved, wild=named.wild if named else ())
    resolve_real_paths = evaluation.context.real_paths
    is_local_path = candidate.has_known_base and not pathnames.is_windows(candidate.normal)
    if resolve_real_paths is None or not is_local_path or (named and named.hidden):
        return [candidate]
    # Some tools collapse `link/..` lexically, while the kernel resolves the symlink first.
    spellings = {candidate.normal}
    if not text.startswith("~"):
        spellings.add(posixpath.join(workdir or "/", named.item if named else text))
    if candidate.wild:
        bases = [spelling.rsplit("/", len(candidate.wild))[0] for spelling in spellings]
        spellings = {"/".join((globs.escape_glob(base), *candidate.wild)) for base in bases}
    real_paths = (real for each in sorted(spellings) for real in resolve_real_paths(each, bool(candidate.wild)))
    return [candidate, *map(ResolvedPath, real_paths)]


def build_path_scopes(
    candidate: ResolvedPath, value: Value, workdir: str | None, home: str | None, *, widen: bool
) -> list[ScopeFields] | None:
    """Returns the grant scope for a path: its directory if `widen` is set and not too broad, or else the file."""
    path = candidate.normal
    if not candidate.has_known_base or _SYSTEM.match(path) or not path.isprintable():
        return None
    is_directory = isinstance(value, NamedPath) and value.is_directory
    if candidate.wild:
        path = path.rsplit("/", len(candidate.wild))[0] or "/"
    is_file = not (candidate.wild or is_directory) and bool(_FILE_NAME.search(path))
    directory = posixpath.dirname(path) if is_file else path
    if (widen or is_directory) and not _is_too_broad(directory, workdir, home):
        return [{"directory": directory}]
    if candidate.wild or _is_too_broad(path, None, home):
        return None
    return [{"file": path}]


def _is_too_broad(directory: str, workdir: str | None, home: str | None) -> bool:
    """Returns whether `directory` contains the project or a home directory, or stores settings or credentials."""
    parent, name = posixpath.split(directory)
    holds = any(f"{inner}/".startswith(f"{directory}/") for inner in (workdir, home) if inner)
    is_settings = (name.startswith(".") or name == "Library") and (parent == home or bool(_TOO_WIDE.fullmatch(parent)))
    return holds or is_settings or bool(_TOO_WIDE.fullmatch(directory))
