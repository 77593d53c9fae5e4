"""A snapshot is a Merkle tree: each directory is a content-addressed map from names to entries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from callgate.errors import UserError

type EntryKind = Literal["file", "link", "directory", "rebuildable", "special", "unreadable"]
type SnapshotKind = Literal["start", "call", "end", "undo"]

UNSAVED_KINDS = ("rebuildable", "special", "unreadable")
"""Entries whose content is not saved. A restore never changes them."""


class Entry(NamedTuple):
    """Is stored as a JSON array, so the order of the fields is part of the store's format."""

    kind: EntryKind
    mode: int = 0
    content: str = ""
    """A file's space-separated chunk digests, a link's target, or a directory's tree digest."""
    size: int = 0
    inode: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    """Is 0 if the file changed so recently that a further change could get the same timestamp."""


type Tree = Mapping[str, Entry]


@dataclass(frozen=True, slots=True)
class Snapshot:
    id: str
    created_at: float
    kind: SnapshotKind
    session_id: str
    call_keys: Sequence[str]
    """The calls that the snapshot precedes. See `build_call_key`."""
    roots: Tree
    """The saved directories, by absolute path."""


class SnapshotError(UserError):
    """A snapshot could not be saved or read."""


class WorkspaceTooLargeError(SnapshotError):
    pass


def build_call_key(request_id: str, call_id: str | None) -> str:
    """Returns a key that identifies a call both in the authorizer and in its audit record."""
    return f"{request_id}:{(call_id or '')[:100]}"
