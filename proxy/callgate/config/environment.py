"""Settings in `CALLGATE_*` variables: `CALLGATE_LIMITS__IDLE` is `idle` under `limits`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from callgate.config import shape
from callgate.config.model import Config
from callgate.config.shape import KeyPath
from callgate.yamlfile import FileError
from callgate.yamlfile.parser import YamlSyntaxError, parse_yaml

PREFIX = "CALLGATE_"


class SettingVariable(NamedTuple):
    name: str
    key_path: KeyPath
    annotation: Any
    text: str

    def parse_value(self) -> Any:
        """Parses `text`: a scalar is unchanged, a section is flow YAML, and a list is flow YAML or comma-separated."""
        text = self.text.strip()
        if not text:
            raise FileError(f"{self.name}: is empty; give it a value or unset it")
        if not (shape.is_list(self.annotation) or shape.is_mapping(self.annotation)):
            return text
        if text.startswith(("[", "{")):
            try:
                data = parse_yaml(text.encode(errors="surrogateescape")).to_data()
            except YamlSyntaxError as error:
                raise FileError(f"{self.name}: line {error}") from None
            return shape.fill_null_sections(data, self.annotation)
        if shape.is_mapping(self.annotation):
            raise FileError(f"{self.name}: expected a section in braces, such as {{}}; set one key as {self.name}__KEY")
        return [item.strip() for item in text.split(",") if item.strip()]


def find_setting_variables(environ: Mapping[str, str]) -> list[SettingVariable]:
    """Returns the variables that name a setting, parents first. Ignores others, such as Kubernetes' CALLGATE_PORT."""
    return sorted(_iter_setting_variables(environ), key=lambda variable: variable.key_path)


def is_same_name(key: str, part: str | int) -> bool:
    """Returns whether `part` of a variable name matches `key`, treating punctuation (`my-llm`) as underscores."""
    return re.sub(r"\W", "_", key.lower()) == re.sub(r"\W", "_", str(part))


def _iter_setting_variables(environ: Mapping[str, str]) -> Iterator[SettingVariable]:
    for name, text in environ.items():
        if not name.startswith(PREFIX):
            continue
        annotation: Any = Config
        key_path: KeyPath = ()
        for part in name.removeprefix(PREFIX).lower().split("__"):
            key = int(part) if shape.is_list(annotation) and part.isdecimal() else part
            annotation = shape.get_member_type(annotation, key)
            key_path = (*key_path, key)
        if annotation is not None:
            yield SettingVariable(name, key_path, annotation, text)
