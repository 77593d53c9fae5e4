"""The hash chain: each line includes the Merkle root of all preceding lines."""

from collections.abc import Callable
from typing import Literal
from zlib import crc32

from callgate.audit.integrity.merkle import MerkleTree, hash_leaf
from callgate.audit.records import Record
from callgate.audit.writing.serializer import RecordSerializer

CHECKPOINT_PREFIX = b'{"type":"system","event":"checkpoint"'
_CRC_SUFFIX = b',"crc":"%08x"}'
_CRC_SUFFIX_LENGTH = len(_CRC_SUFFIX % 0)

CheckpointCause = Literal["interval", "rotation", "stop"]
SignFunction = Callable[[bytes], bytes]


def has_valid_crc(line: bytes) -> bool:
    """Checks the trailing CRC. It gives no security, but identifies an edited line, which the root narrows to two."""
    return line[-_CRC_SUFFIX_LENGTH:] == _CRC_SUFFIX % crc32(line[:-_CRC_SUFFIX_LENGTH])


def restore_tree(checkpoint: Record) -> MerkleTree | None:
    """Returns the tree of the lines before `checkpoint`, or None if its `peaks` do not hash to its `prev`."""
    try:
        tree = MerkleTree(checkpoint["seq"], map(bytes.fromhex, checkpoint["peaks"]))
    except KeyError, TypeError, ValueError:
        return None
    return tree if tree.compute_root().hex() == checkpoint.get("prev") else None


class HashChain:
    """The chain state of one log. `name` is the id of the instance that created the log."""

    def __init__(self, name: str, tree: MerkleTree | None = None) -> None:
        self.name = name
        self.tree = tree or MerkleTree()

    def append_record(self, body: bytes, sign: SignFunction | None = None) -> bytes:
        root = self.tree.compute_root().hex()
        line = body + f',"seq":{self.tree.size},"tree":"{self.name}","prev":"{root}"'.encode()
        if sign:
            line += f',"signature":"{sign(line).hex()}"'.encode()
        line += _CRC_SUFFIX % crc32(line)
        self.tree.append_leaf(hash_leaf(line))
        return line + b"\n"

    def append_checkpoint(self, recorder: RecordSerializer, cause: CheckpointCause, sign: SignFunction | None) -> bytes:
        """Returns a checkpoint line. Its `peaks` let a restart, or a reader of one rotated file, resume the tree."""
        peaks = [peak.hex() for peak in self.tree.peaks]
        record = recorder.create_system_record("checkpoint", cause=cause, peaks=peaks)
        return self.append_record(recorder.serialize_body(record), sign)
