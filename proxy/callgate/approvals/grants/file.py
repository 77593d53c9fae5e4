"""The grant file (`approvals.remember_in`). Users edit it too, so a change preserves their comments and layout."""

import contextlib
import fcntl
import hashlib
import json
import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import structlog
import yaml
from pydantic import BaseModel, ConfigDict, field_validator

from callgate import yamlfile
from callgate.approvals.models import ApprovalRequest
from callgate.config.units import Text
from callgate.policy.grant_scopes import GrantScope
from callgate.yamlfile import Document, FileError
from callgate.yamlfile.document import MAX_BYTES

HEADER = """\
# The answers that Callgate remembers. Delete an entry to be asked again; a change counts at once.
# An entry holds for its `user` alone. One with no `user` holds for callers who have no identity.
"""

log = structlog.get_logger()


class GrantEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    allow: GrantScope
    user: str | None = None
    agent: Text | None = None
    """None limits the grant to callers under the top-level policy."""
    approver: Text | None = None
    given: Text | None = None
    """The creation time, in ISO 8601 format."""

    @field_validator("allow", mode="before")
    @classmethod
    def _reject_blank_keys(cls, scope: object) -> object:
        """Rejects a blank key such as `command:`, which would otherwise widen the grant to the whole tool."""
        if isinstance(scope, dict) and None in scope.values():
            raise ValueError("one of its keys has no value; give it one, or delete the whole entry")
        return scope

    @cached_property
    def id(self) -> str:
        """A hash of the entry, so that all replicas agree on it and a hand-written entry needs none."""
        return hashlib.sha256(json.dumps(self.to_record(), sort_keys=True).encode()).hexdigest()[:16]

    def is_for_caller(self, request: ApprovalRequest) -> bool:
        return (self.user, self.agent) == (request.user, request.agent)

    def to_record(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class _GrantFileContent(BaseModel):
    model_config = ConfigDict(extra="forbid")

    answers: list[GrantEntry] | None = None


class GrantFile:
    """Every method does blocking I/O. Several processes may share the file."""

    def __init__(self, path: Path) -> None:
        """Raises FileError if `path` exists and is invalid."""
        self.path = path
        self.error_message: str | None = None
        """The file's current validation error. While there is one, none of its grants apply."""
        self._version = self._get_file_version()
        self._entries = _parse_entries(self._load_document())

    def read_entries(self) -> list[GrantEntry]:
        version = self._get_file_version()
        if version != self._version:
            try:
                self._entries = _parse_entries(self._load_document())
                self.error_message = None
            except FileError as error:
                self._entries = []
                self.error_message = str(error)
                log.error("grants are ignored until the approvals.remember_in file is valid", cause=self.error_message)
            self._version = version
        return self._entries

    def update_entries(self, *, add: Sequence[GrantEntry] = (), remove: Collection[str] = ()) -> None:
        """Raises FileError, and leaves the file unchanged, if it is invalid or not writable."""
        target = self.path.resolve()
        try:
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _lock_directory(target.parent):
                document = self._load_document()
                present = _parse_entries(document)
                expected = [entry for entry in present if entry.id not in remove] + list(add)
                old = target.read_bytes() if target.exists() else HEADER.encode()
                new = _edit_lines(old, document, add, [i for i, entry in enumerate(present) if entry.id in remove])
                if not self._has_entries(new, expected):  # A layout such as JSON cannot be edited by line.
                    new = (HEADER + "answers:\n").encode() + _dump_entries(expected, b"  ")
                if len(new) > MAX_BYTES:
                    raise FileError(f"{self.path}: would exceed {MAX_BYTES} bytes; delete some of its entries")
                _replace_atomically(target, new)
        except OSError as error:
            raise FileError(f"{self.path}: cannot be written: {error.strerror}") from None

    def _load_document(self) -> Document:
        return (
            yamlfile.read_document(self.path) if self._get_file_version() else yamlfile.parse_document(b"", self.path)
        )

    def _has_entries(self, raw: bytes, expected: list[GrantEntry]) -> bool:
        try:
            return [entry.id for entry in _parse_entries(yamlfile.parse_document(raw, self.path))] == [
                each.id for each in expected
            ]
        except FileError:
            return False

    def _get_file_version(self) -> tuple[int, ...]:
        try:
            status = self.path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _parse_entries(document: Document) -> list[GrantEntry]:
    return document.validate_model(_GrantFileContent).answers or []


def _edit_lines(raw: bytes, document: Document, add: Sequence[GrantEntry], remove: list[int]) -> bytes:
    """Returns `raw` without the entries at the indexes in `remove`, and with `add` appended."""
    lines = [line + b"\n" for line in raw.splitlines()]
    count = len(document.data.get("answers") or [])
    starts = [document.get_line(("answers", index)) - 1 for index in range(count)] + [len(lines)]
    indent = lines[starts[0]].partition(b"-")[0] if count else b"  "
    dropped = {number for index in remove for number in range(starts[index], starts[index + 1])}
    lines = [line for number, line in enumerate(lines) if number not in dropped or line.lstrip().startswith(b"#")]
    if "answers" not in document.data:
        lines.append(b"answers:\n")
    elif not count:
        key_line = document.get_line(("answers",)) - 1
        lines[key_line] = lines[key_line].replace(b" []", b"", 1)
    text = b"".join(lines) + _dump_entries(add, indent)
    return text.replace(b"\n", b"\r\n") if b"\r\n" in raw else text


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Quotes any `text` that a YAML 1.1 or 1.2 parser could read as a number."""
        is_word = text[:1].isalpha() or text.startswith("/")
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_word else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def _dump_entries(entries: Sequence[GrantEntry], indent: bytes) -> bytes:
    lines: list[bytes] = []
    for entry in entries:
        record = entry.to_record()
        readable = json.dumps(record, ensure_ascii=False).isprintable()
        text = yaml.dump([record], Dumper=_Dumper, sort_keys=False, allow_unicode=readable, width=MAX_BYTES)
        lines += text.encode().splitlines(keepends=True)
    return b"".join(indent + line for line in lines)


@contextlib.contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Locks the directory, since the file itself is replaced at each change."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _replace_atomically(target: Path, content: bytes) -> None:
    """Writes `content` to `target` so that a reader never sees a partial file."""
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    temporary_file = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if target.exists():
            temporary_file.chmod(target.stat().st_mode)
        temporary_file.replace(target)
    finally:
        temporary_file.unlink(missing_ok=True)
