"""A parsed YAML file, with the line number of each value."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from callgate.errors import UserError
from callgate.yamlfile.parser import YamlNode, YamlSyntaxError, parse_yaml
from callgate.yamlfile.validation import Location, list_problems

MAX_BYTES = 4 * 2**20
MAX_PROBLEMS = 20


class FileError(UserError):
    """An error in a user's file. `str()` has one `file:line: cause` line per problem."""

    @classmethod
    def from_problems(cls, problems: Iterable[str]) -> Self:
        return cls("\n".join(list(dict.fromkeys(problems))[:MAX_PROBLEMS]))


class Document:
    def __init__(self, path: Path, root: YamlNode) -> None:
        self.path = path
        self.data: dict[str, Any] = root.to_data()
        self._root = root

    def get_line(self, location: Location) -> int:
        """Returns the line of the value at `location`, or of its nearest existing ancestor."""
        node = self._root
        for part in location:
            if isinstance(node.value, dict) and part in node.value:
                node = node.value[str(part)]
            elif isinstance(node.value, list) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
        return node.line

    def build_error(self, location: Location, cause: str) -> FileError:
        return FileError(f"{self.path}:{self.get_line(location)}: {cause}")

    def validate_model[Model: BaseModel](self, model: type[Model], data: Any = None) -> Model:
        """Validates `data`, or by default the file's data, against `model`."""
        try:
            return model.model_validate(self.data if data is None else data)
        except ValidationError as error:
            found = sorted(list_problems(error, model), key=lambda problem: self.get_line(problem[0]))
            raise FileError.from_problems(str(self.build_error(*problem)) for problem in found) from None


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise FileError(f"{path}: larger than {MAX_BYTES // 2**20} MiB")
    return parse_document(raw, path)


def parse_document(raw: bytes, path: Path) -> Document:
    try:
        root = parse_yaml(raw)
    except YamlSyntaxError as error:
        raise FileError(f"{path}:{error}") from None
    if not isinstance(root.value, dict):
        raise FileError(f"{path}:{root.line}: expected a mapping of keys to values")
    return Document(path, root)
