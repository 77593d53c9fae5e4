"""Merges the config file, environment variables and flags, and records the source of each value."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from callgate.config import shape
from callgate.config.environment import is_same_name
from callgate.config.expansion import expand_variables
from callgate.config.model import Config
from callgate.config.shape import KeyPath
from callgate.config.upstreams import DEFAULT_UPSTREAMS
from callgate.text import escape_unprintable
from callgate.yamlfile import Document, FileError, Location


class ConfigLayers:
    def __init__(self, document: Document | None) -> None:
        self._document = document
        defaults = {"upstreams": {name: {"url": upstream.url} for name, upstream in DEFAULT_UPSTREAMS.items()}}
        file_data = shape.fill_null_sections(document.data if document else {}, Config)
        self._data: dict[str, Any] = defaults | file_data
        self._file_has_upstreams = "upstreams" in file_data
        self._sources: dict[KeyPath, str] = {}
        """Maps a key path to the variable or flag that set it, including its descendants."""

    def __contains__(self, key: str) -> bool:
        return key in self._data

    def is_default_upstream(self, name: str) -> bool:
        """Returns whether no file, variable or flag configures upstream `name`."""
        is_set = any(key_path[:2] in (("upstreams",), ("upstreams", name)) for key_path in self._sources)
        return not (self._file_has_upstreams or is_set)

    def set_value(self, key_path: KeyPath, value: Any, source: str) -> None:
        container: Any = self._data
        path: KeyPath = ()
        for key, next_key in zip(key_path, (*key_path[1:], None), strict=True):
            if isinstance(key, str):
                key = key if key in container else next((known for known in container if is_same_name(known, key)), key)
                new = key not in container
                container.setdefault(key)
            elif key > len(container):
                raise FileError(f"{source}: entries count from 0 without gaps, and the next is {len(container)}")
            elif new := key == len(container):
                container.append(None)
            path = (*path, key)
            if new or next_key is None:
                self._sources = {other: name for other, name in self._sources.items() if other[: len(path)] != path}
                self._sources[path] = source
            if next_key is None:
                container[key] = value
            elif new:
                container[key] = [] if isinstance(next_key, int) else {}
            elif isinstance(next_key, int) and isinstance(container[key], str):
                container[key] = [container[key]]
            elif not isinstance(container[key], list if isinstance(next_key, int) else dict):
                expected = "a list" if isinstance(next_key, int) else "a mapping"
                raise self.build_error([(path, f"`{key}`: expected {expected}")])
            container = container[key]

    def get_expanded_data(self, environ: Mapping[str, str]) -> Any:
        """Returns the data with `${NAME}` expanded in the file's values. Overridden values are not expanded."""
        found: list[tuple[Location, str]] = []

        def expand_value(value: Any, key_path: KeyPath) -> Any:
            if isinstance(value, dict):
                return {key: expand_value(item, (*key_path, key)) for key, item in value.items()}
            if isinstance(value, list):
                return [expand_value(item, (*key_path, index)) for index, item in enumerate(value)]
            if isinstance(value, str) and "\0" in value:  # NUL is invalid in a path.
                found.append((key_path, "a value contains a NUL character; put text with backslashes in single quotes"))
            elif isinstance(value, str) and not self._find_source(key_path):
                try:
                    return expand_variables(value, environ)
                except ValueError as error:
                    found.append((key_path, str(error)))
            return value

        data = expand_value(self._data, ())
        if found:
            raise self.build_error(found)
        return data

    def get_base_directory(self, key_path: KeyPath) -> Path:
        """Returns the directory against which a relative path at `key_path` is resolved."""
        if self._document and not self._find_source(key_path):
            return self._document.path.absolute().parent
        return Path.cwd()

    def build_error(self, problems: Iterable[tuple[Location, str]]) -> FileError:
        return FileError.from_problems(self._format_problem(tuple(key_path), cause) for key_path, cause in problems)

    def _format_problem(self, key_path: KeyPath, cause: str) -> str:
        if source := self._find_source(key_path):
            return f"{escape_unprintable(source)}: {cause}"
        return str(self._document.build_error(key_path, cause)) if self._document else cause

    def _find_source(self, key_path: KeyPath) -> str | None:
        ancestors = (key_path[:length] for length in range(len(key_path), 0, -1))
        return next((self._sources[ancestor] for ancestor in ancestors if ancestor in self._sources), None)
