"""Policy checks on the files that shell text accesses. Each applies its `nested` check to the paths."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from callgate.policy.checks.base import Check, Value
from callgate.policy.checks.parts import INDETERMINATE_PART, PartwiseCheck, ValuePart, check_each_path
from callgate.policy.checks.path_resolution import NamedPath
from callgate.policy.checks.shell.analysis import evaluation_cache, flow
from callgate.policy.checks.shell.analysis.effects import ResolvedAccess
from callgate.policy.checks.shell.analysis.operand_paths import get_operand_paths
from callgate.policy.checks.shell.budget import WorkBudget
from callgate.policy.checks.shell.parser.model import Word
from callgate.policy.checks.shell.programs.access import AccessType, get_filter_accesses
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES, Truth, combine_all, combine_any, combine_unanimous
from callgate.policy.matching import globs


def build_operands_check(nested: Check) -> Check:
    def evaluate_parts(value: Value, evaluation: Evaluation) -> Iterator[ValuePart]:
        return check_each_path(get_operand_paths(evaluation_cache.get_script(value, evaluation)), nested, evaluation)

    return PartwiseCheck(evaluate_parts, combine_unanimous)


def build_reads_check(nested: Check) -> Check:
    access_types = (AccessType.LIST, AccessType.READ, AccessType.ENTER, AccessType.OPERAND)
    return _build_allowlist_check(access_types, "read", nested)


def build_writes_check(nested: Check) -> Check:
    return _build_allowlist_check((AccessType.WRITE, AccessType.REMOVE, AccessType.OPERAND), "write", nested)


def build_opens_check(nested: Check) -> Check:
    def matches_access(file: ResolvedAccess) -> Truth:
        access = file.access
        # Paths in prose or inline code are extracted separately, so the whole string is not a path.
        is_text = not access.is_definite and bool(re.search(r"\s", access.path.text))
        if access.access_type is AccessType.LIST or is_text:
            return NO
        return YES if access.access_type is AccessType.READ else INDETERMINATE

    return _build_denylist_check(matches_access, nested, with_trees=False)


def build_changes_check(nested: Check) -> Check:
    access_types = (AccessType.WRITE, AccessType.REMOVE)
    return _build_denylist_check(lambda file: Truth.from_bool(file.access.access_type in access_types), nested)


def build_removes_check(nested: Check) -> Check:
    def matches_access(file: ResolvedAccess) -> Truth:
        return Truth.from_bool(file.access.access_type is AccessType.REMOVE and file.access.is_recursive)

    return _build_denylist_check(matches_access, nested, with_unknown=True)


def build_enters_check(nested: Check) -> Check:
    return _build_denylist_check(lambda file: Truth.from_bool(file.access.access_type is AccessType.ENTER), nested)


def build_selects_check(nested: Check) -> Check:
    """Builds the check for an argument that contains globs separated by whitespace or commas."""

    def evaluate_parts(value: Value, evaluation: Evaluation) -> Iterator[ValuePart]:
        budget = WorkBudget()
        for glob in re.findall(r"(?:[^\s,{]|\{[^\s}]*+\}?)++", value.item):
            for access in get_filter_accesses(glob):
                budget.charge_path(access.path, ".")  # `CheckSet` treats BudgetExceededError as indeterminate.
                path = _resolve_path(ResolvedAccess(access, "."), strict=False)
                yield ValuePart(glob, nested(path, evaluation) if path else INDETERMINATE)

    return PartwiseCheck(evaluate_parts, combine_any)


def _build_allowlist_check(uses: tuple[AccessType, ...], access: str, nested: Check) -> Check:
    """Builds an allowlist check: every accessed path must pass `nested`, and an unknown path is indeterminate."""

    def evaluate_parts(value: Value, evaluation: Evaluation) -> Iterator[ValuePart]:
        effects = evaluation_cache.get_effects(value, evaluation)
        if not effects.is_complete:
            yield INDETERMINATE_PART
        for file in effects.files:
            if file.access.access_type in uses and not file.is_heuristic:
                label = _format_path_label(file)
                if path := _resolve_path(file, strict=True):
                    yield ValuePart(label, nested(path, evaluation), path, lambda: [{"access": access}])
                else:
                    yield ValuePart(label, INDETERMINATE)

    return PartwiseCheck(evaluate_parts, combine_all)


def _build_denylist_check(
    matches_access: Callable[[ResolvedAccess], Truth],
    nested: Check,
    *,
    with_trees: bool = True,
    with_unknown: bool = False,
) -> Check:
    """Builds a denylist check: at least one path with a matching access type must pass `nested`."""

    def evaluate_parts(value: Value, evaluation: Evaluation) -> Iterator[ValuePart]:
        effects = evaluation_cache.get_effects(value, evaluation)
        for named in effects.files:
            used = matches_access(named)
            if used is NO:
                continue
            file = named if with_unknown else _use_literal_suffix(named)
            if path := _resolve_path(file, strict=False):
                path.tree = with_trees and (path.tree or file.access.access_type is AccessType.ENTER)
                is_definite = used is YES and file.access.is_definite and not file.is_heuristic
                result = combine_all((nested(path, evaluation), YES if is_definite else INDETERMINATE))
                yield ValuePart(_format_path_label(file), result, path)
            elif with_unknown and not file.is_heuristic:
                yield ValuePart(_format_path_label(file), INDETERMINATE)
        if effects.is_over_budget:
            yield INDETERMINATE_PART

    return PartwiseCheck(evaluate_parts, combine_any)


def _resolve_path(file: ResolvedAccess, *, strict: bool) -> NamedPath | None:
    """Returns the path of `file`, or None if unknown. In strict mode, every possible match of a write glob counts."""
    access = file.access
    word = access.path
    wild: tuple[str, ...] = ()
    if word.glob is None:
        path = flow.join_path(file.directory, word.text) if word.exact else None
    else:
        start, wild = globs.split_glob(word.glob)
        base = flow.join_path(file.directory, start)
        if base is None or len(word.glob) > globs.MAX_LENGTH or ".." in wild:
            return None
        if strict and _is_unbounded_glob(word, wild):
            return None
        path = "/".join((base.rstrip("/"), *map(globs.unescape_glob, wild)))
    if path is None:
        return None
    return NamedPath(
        path,
        path,
        wild=wild,
        hidden=word.matches_dotfiles,
        any_match=strict and access.access_type is AccessType.WRITE,
        tree=access.is_recursive,
        is_directory=access.access_type is AccessType.ENTER or word.equals_literal("."),
        operand_of=file.invocation if access.access_type is AccessType.OPERAND else None,
    )


def _use_literal_suffix(file: ResolvedAccess) -> ResolvedAccess:
    """Returns `file` with its literal suffix as the path, so that `$dir/.env` and `cd $dir; cat .env` match `.env`."""
    word = file.access.path
    last = word.segments[-1] if word.segments and not word.exact and word.glob is None else None
    if last and not last.computed and (ending := last.text.partition("/")[2]):
        word = Word(ending)
    elif file.directory is not None or word.text.startswith(("/", "~")) or word.equals_literal("."):
        return file
    return replace(file, access=replace(file.access, path=word, is_definite=False), directory=".")


def _is_unbounded_glob(word: Word, wild: tuple[str, ...]) -> bool:
    """Returns whether the glob may match `..` (`.*` in older shells) or every hidden file (`find` without `-name`)."""
    return wild[-1:] == ("*",) if word.matches_dotfiles else any(globs.may_match(part, "..") for part in wild)


def _format_path_label(file: ResolvedAccess) -> str:
    """Returns the path's label. For a computed word it is only the variable, as the rest may be a credential."""
    word = file.access.path
    if word.equals_literal("."):
        return file.directory or ""
    if word.exact or word.glob:
        return word.display_text.removeprefix("**/")
    computed = next((segment.text for segment in word.segments if segment.computed), "")
    return computed if re.fullmatch(r"(?:\$\{?\w+\}?)?", computed) else "$(…)"
