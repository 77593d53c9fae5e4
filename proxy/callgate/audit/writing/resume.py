"""Restores a file's Merkle tree by reading from its last checkpoint."""

import json
import mmap
import os
from dataclasses import dataclass

from callgate.audit.integrity.chain import CHECKPOINT_PREFIX, HashChain, has_valid_crc, restore_tree
from callgate.audit.integrity.merkle import hash_leaf


@dataclass
class FileTail:
    chain: HashChain | None = None
    checkpoint: bytes = b""
    """The line from which `chain` was restored, if any."""
    lacks_newline: bool = False
    torn_bytes: int = 0
    """The length of the last line if it is a torn write, otherwise 0."""


def read_file_tail(fd: int) -> FileTail:
    end = FileTail()
    if os.fstat(fd).st_size == 0:
        return end
    with mmap.mmap(fd, 0, access=mmap.ACCESS_READ) as file:
        start = len(file)
        while start and not end.chain:
            start = file.rfind(b"\n" + CHECKPOINT_PREFIX, 0, start) + 1
            file.seek(start)
            _restore_chain(end, file.readline().rstrip(b"\r\n"))
        for raw in iter(file.readline, b""):
            line = raw.rstrip(b"\r\n")
            if b',"seq":0,"tree":"' in line[-256:] or not end.chain:
                _restore_chain(end, line)
            elif has_valid_crc(line):
                end.chain.tree.append_leaf(hash_leaf(line))
        last = file[file.rfind(b"\n", 0) + 1 :]
    end.lacks_newline = bool(last)
    end.torn_bytes = 0 if has_valid_crc(last) else len(last)
    return end


def _restore_chain(end: FileTail, line: bytes) -> None:
    """Restores `end.chain` from `line` if it is a checkpoint or the first line of a tree."""
    if not has_valid_crc(line):
        return
    try:
        record = json.loads(line)
        name = str(record["tree"])
        tree = restore_tree({"peaks": [], **record})
    except ValueError, KeyError:
        return
    if tree and name.isalnum():
        tree.append_leaf(hash_leaf(line))
        end.chain = HashChain(name, tree)
        end.checkpoint = line
