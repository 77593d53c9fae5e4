"""Loads a policy from its files and runs its inline tests."""

import dataclasses
import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from callgate.policy.evaluation.policy_tests import find_test_failure
from callgate.policy.evaluation.rules import Policy
from callgate.policy.loading.builder import PolicyBuilder, compute_digest
from callgate.policy.loading.sources import FileScope, Source, read_sources
from callgate.policy.schema.cases import PolicyTest
from callgate.policy.schema.variables import AnchoredPath
from callgate.text import escape_unprintable
from callgate.yamlfile import FileError

NO_POLICY = "No policy is loaded; allow this tool in one (see `callgate init`) and start Callgate with --policy."
PRESET_TEST_DIRECTORY = "/home/user/project"
"""The value of `$cwd` in a preset's tests, which must not depend on the working directory."""
MAX_CACHED_PATHS = 2**14

PolicyWithTests = tuple[Policy, list[PolicyTest]]


def load_policy(
    source: str | None,
    *,
    cwd: Path,
    own_files: Sequence[Path] = (),
    variables: Mapping[str, Any] | None = None,
    test_presets: bool = True,
) -> Policy:
    """Loads a file or `preset:NAME` and runs its tests. If `source` is None, the policy denies every call.

    `variables` override preset variables. Tests run without the overrides, as under `callgate test`.
    `test_presets=False` skips the tests of the bundled presets, whose results cannot vary.
    """
    if source is None:
        return Policy(hash=compute_digest(None), unmatched=NO_POLICY)
    cwd = cwd.absolute()
    try:
        root = read_sources(source, cwd)
        files = tuple(dict.fromkeys(file.document.path for file in root.walk_includes()))
        built_in = _get_builtin_variables(cwd, (*own_files, *files))
        built = _build_policy(root, built_in, variables or {})
        tests = _run_tests(root, None if variables else built, built_in, test_presets)
    except RecursionError:
        raise FileError(f"{source}: its variables or checks are nested too deeply") from None
    return dataclasses.replace(built[0], files=files, tests=tests)


def _get_builtin_variables(cwd: Path, own_files: Sequence[Path]) -> dict[str, Any]:
    """With many agents, this runs for each policy over the files of all, so the work for one file must be small."""
    resolve_directory = functools.cache(os.path.realpath)
    paths = set()
    for file in own_files:
        absolute_path, directory, name = _split_path(str(cwd), str(file))
        resolved_path = os.path.normpath(f"{resolve_directory(directory).rstrip(os.sep)}{os.sep}{name}")
        is_link = os.path.islink(resolved_path)  # noqa: PTH114 - creating a Path costs more than the system call
        paths |= {absolute_path, os.path.realpath(resolved_path) if is_link else resolved_path}
    patterns = [_build_patterns(path) for path in sorted(paths)]
    return {
        "cwd": AnchoredPath(str(cwd)),
        "callgate_files": [glob for globs, _ in patterns for glob in globs],
        "callgate_names": sorted({regex for _, regex in patterns}),
    }


@functools.lru_cache(MAX_CACHED_PATHS)
def _split_path(cwd: str, file: str) -> tuple[str, str, str]:
    """Returns the normalized absolute path of `file`, and its directory and name before normalization."""
    path = str(Path(cwd, file))
    return os.path.normpath(path), *os.path.split(path)


@functools.lru_cache(MAX_CACHED_PATHS)
def _build_patterns(path: str) -> tuple[tuple[AnchoredPath, ...], str]:
    """Returns the globs for `path` and its numbered log rotations, and a regex for its name. Policies share them."""
    return (AnchoredPath(path), AnchoredPath(path, ".0*")), rf"(^|[^\w.-]){re.escape(Path(path).name)}($|[^\w-])"


def _build_policy(root: Source, built_in: Mapping[str, Any], overrides: Mapping[str, Any]) -> PolicyWithTests:
    builder = PolicyBuilder(FileScope(root, built_in, overrides), built_in["cwd"])
    return builder.build_policy(), builder.root_file.tests


def _run_tests(
    root: Source, built_root: PolicyWithTests | None, built_in: Mapping[str, Any], test_presets: bool
) -> int:
    """Runs each file's tests against that file alone, and returns the test count."""
    count = 0
    failures: list[str] = []
    for source in {
        source.real_path: source for source in root.walk_includes() if source.document.data.get("tests")
    }.values():
        if source.preset and not test_presets:
            continue
        if source.preset:
            policy, tests = _build_policy(source, {**built_in, "cwd": AnchoredPath(PRESET_TEST_DIRECTORY)}, {})
        elif source is root and built_root:
            policy, tests = built_root
        else:
            policy, tests = _build_policy(source, built_in, {})
        count += len(tests)
        failures += [
            str(source.document.build_error(("tests", index), escape_unprintable(cause)))
            for index, test in enumerate(tests)
            if (cause := find_test_failure(policy, test))
        ]
    if failures:
        raise FileError("\n".join(failures))
    return count
