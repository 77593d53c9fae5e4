"""Reads a policy file and its includes, and resolves each file's variables."""

import contextlib
import difflib
import functools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

import callgate
from callgate.policy.schema.fields import Many, PolicyModel
from callgate.policy.schema.policy_file import IncludeEntry, PolicyFile
from callgate.policy.schema.variables import NAME, VariableExpander
from callgate.text import escape_unprintable
from callgate.yamlfile import Document, FileError, Location, format_suggestion, read_document

PRESETS = Path(callgate.__file__).with_name("presets")
MAX_INCLUDES = 100
MAY_BE_BLANK = ("include", "vars", "lookups", "let", "trust", "redact", "rules", "tests")
UNEXPANDED_KEYS = ("id", "reason", "name", "file")
"""The keys of an include, rule or test in which `$` is not expanded."""

_read_preset = functools.cache(read_document)


def list_preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


class _IncludedFile(IncludeEntry):
    """An include entry before variable expansion, so `who` and `mode` are not yet validated."""

    who: Any = None
    mode: Any = None


class _FileHeader(PolicyModel):
    """The keys that must be parsed before variable expansion."""

    include: Many[_IncludedFile] = Field([])
    vars: dict[str, Any] = Field({})


@dataclass(frozen=True, eq=False)
class Source:
    document: Document
    preset: str | None
    vars: dict[str, Any]
    includes: tuple[Source, ...]

    @property
    def real_path(self) -> Path:
        return self.document.path.resolve()

    def format_name(self, cwd: Path | str) -> str:
        """Returns `preset:NAME`, or the file's path relative to `cwd` if it is inside that directory."""
        return f"preset:{self.preset}" if self.preset else str(self.document.path).removeprefix(f"{cwd}{os.sep}")

    def walk_includes(self) -> Iterator[Source]:
        yield self
        for source in self.includes:
            yield from source.walk_includes()


def read_sources(name: str, directory: Path) -> Source:
    return _SourceReader().read_source(name, directory, (), "")


class _SourceReader:
    def __init__(self) -> None:
        self._documents: dict[Path, Document] = {}  # Each file is read once, even if it changes during the load.
        self._count = 0

    def read_source(self, name: str, directory: Path, ancestors: tuple[Path, ...], error_prefix: str) -> Source:
        preset = name.removeprefix("preset:") if name.startswith("preset:") else None
        if preset is not None and preset not in list_preset_names():
            raise FileError(
                f"{error_prefix}unknown preset `{escape_unprintable(preset)}`"
                f"{format_suggestion(preset, list_preset_names())}"
            )
        path = PRESETS / f"{preset}.yaml" if preset else directory / name
        if error_prefix and not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises on some errors)
            raise FileError(f"{error_prefix}cannot include {escape_unprintable(str(path))}: no such file")
        real = Path(os.path.realpath(path))
        if real in ancestors:
            cycle = " -> ".join(file.name for file in (*ancestors[ancestors.index(real) :], real))
            raise FileError(f"{error_prefix}include cycle: {cycle}")
        self._count += 1
        if self._count > MAX_INCLUDES:
            raise FileError(f"{error_prefix}more than {MAX_INCLUDES} includes")
        read_file = _read_preset if preset else read_document
        document = self._documents[path] = self._documents.get(path) or read_file(path)
        if not document.data:
            raise document.build_error((), "the file is empty; a policy starts with `version: 1`")
        head = document.validate_model(
            _FileHeader, {key: value for key, value in _iter_present_items(document) if key in _FileHeader.model_fields}
        )
        includes = tuple(
            self.read_source(
                include.file, path.parent, (*ancestors, real), f"{path}:{document.get_line(('include', index))}: "
            )
            for index, include in enumerate(head.include)
        )
        return Source(document, preset, head.vars, includes)


def _iter_present_items(document: Document) -> Iterator[tuple[str, Any]]:
    return ((key, value) for key, value in document.data.items() if value is not None or key not in MAY_BE_BLANK)


@dataclass(frozen=True)
class ForcedValue:
    """An override that replaces a variable's value in every file, not only in presets."""

    value: Any


class FileScope:
    """One file's variable scope. A variable comes from the outermost file that sets it, or else from an include."""

    def __init__(
        self,
        source: Source,
        built_in: Mapping[str, Any],
        overrides: Mapping[str, Any],
        outer: tuple[FileScope, ...] = (),
    ) -> None:
        """Creates the scope tree of `source`. `overrides` replace the values of preset variables."""
        self.source = source
        self.document = source.document
        self._built_in = built_in
        self._overrides = overrides
        self._chain = (*outer, self)
        self._names: set[str] = (
            outer[0]._names if outer else {*built_in, *(name for file in source.walk_includes() for name in file.vars)}
        )
        self._values: dict[str, Any] = {}
        self._used: set[str] = outer[0]._used if outer else set()
        self._resolving: set[str] = set()
        self.includes = [FileScope(include, built_in, overrides, self._chain) for include in source.includes]

    def walk_includes(self) -> Iterator[FileScope]:
        yield self
        for scope in self.includes:
            yield from scope.walk_includes()

    def expand_file(self) -> PolicyFile:
        """Returns the validated file after variable expansion. Only the root file keeps its tests."""
        for name in self.source.vars:
            if name in self._built_in or not re.fullmatch(NAME, name):
                cause = "is built in" if name in self._built_in else "is not a valid variable name; use letters and `_`"
                raise self.document.build_error(("vars", name), f"`{escape_unprintable(name)}` {cause}")
            self._resolve_local_variable(name)
        data = {key: value for key, value in _iter_present_items(self.document) if key != "vars"}
        if len(self._chain) > 1:
            data.pop("tests", None)
        return self.document.validate_model(
            PolicyFile, {key: self._expand_section(key, value) for key, value in data.items()}
        )

    def get_variable(self, name: str) -> Any:
        """Returns the value of `vars.NAME` for an expression."""
        if name not in self._names:
            raise ValueError(f"unknown variable `vars.{name}`{format_suggestion(name, self._names)}")
        return self._resolve_variable(name, ("vars",))

    def get_variables(self) -> dict[str, Any]:
        """Returns every variable in scope, except those with conflicting values in includes."""
        values = {}
        for name in sorted(self._names):
            with contextlib.suppress(FileError):
                values[name] = self._resolve_variable(name, ("vars",))
        return values

    def reject_misspelled_overrides(self) -> None:
        """Rejects an unused variable that resembles an included one, such as `extra_comands`. Call after expanding all
        files.
        """
        offered = {name for include in self.source.includes for file in include.walk_includes() for name in file.vars}
        for name in sorted(self.source.vars.keys() - offered - self._used):
            if nearest := difflib.get_close_matches(name, offered, n=1, cutoff=0.7):
                raise self.document.build_error(("vars", name), f"nothing uses `{name}`; did you mean `{nearest[0]}`?")

    def _expand_section(self, key: str, value: Any) -> Any:
        expansion = VariableExpander(self.document, self._names, self._resolve_variable, is_test_data=key == "tests")
        if key == "include" and not isinstance(value, list):
            value = [value]
        if key not in ("include", "rules", "tests") or not isinstance(value, list):
            return expansion.expand_value(value, (key,))
        return [
            {
                name: part if name in UNEXPANDED_KEYS else expansion.expand_value(part, (key, index, name))
                for name, part in entry.items()
            }
            if isinstance(entry, dict)
            else entry
            for index, entry in enumerate(value)
        ]

    def _resolve_variable(self, name: str, location: Location) -> Any:
        self._used.add(name)
        if name in self._built_in:
            return self._built_in[name]
        for scope in self._chain:
            if name in scope.source.vars:
                return scope._resolve_local_variable(name)
        return self._resolve_from_includes(name, location, self._chain)

    def _resolve_from_includes(self, name: str, location: Location, chain: tuple[FileScope, ...]) -> Any:
        for scope in reversed(chain):
            values = [
                setter._resolve_local_variable(name)
                for include in scope.includes
                for setter in include._find_defining_scopes(name)
            ]
            if any(value != values[0] for value in values):
                raise self.document.build_error(
                    location, f"included files have conflicting values for `${name}`; set it under `vars`"
                )
            if values:
                return values[0]
        raise self.document.build_error(location, f"`${name}` has a circular definition")

    def _find_defining_scopes(self, name: str) -> list[FileScope]:
        if name in self.source.vars:
            return [self]
        return [setter for include in self.includes for setter in include._find_defining_scopes(name)]

    def _resolve_local_variable(self, name: str) -> Any:
        """Resolves this file's definition of `name`. A self-reference is the included value: `commands: [$commands,
        make]`.
        """

        def resolve_variable(used: str, location: Location) -> Any:
            return (
                self._resolve_from_includes(used, location, (self,))
                if used == name
                else self._resolve_variable(used, location)
            )

        if isinstance(override := self._overrides.get(name), ForcedValue):
            return override.value
        if self.source.preset and name in self._overrides:
            return self._overrides[name]
        if name not in self._values:
            location = ("vars", name)
            if name in self._resolving:
                raise self.document.build_error(location, f"`${name}` has a circular definition")
            if self.source.vars[name] is None:
                raise self.document.build_error(location, f"`{name}` has no value; an empty list is []")
            self._resolving.add(name)
            self._values[name] = VariableExpander(self.document, self._names, resolve_variable).expand_value(
                self.source.vars[name], location
            )
        return self._values[name]
