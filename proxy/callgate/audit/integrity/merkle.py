"""The Merkle tree of RFC 9162, section 2.1, built one leaf at a time in logarithmic memory."""

from collections.abc import Iterable, Sequence
from hashlib import sha256

EMPTY_ROOT = sha256().digest()


def hash_leaf(data: bytes) -> bytes:
    return sha256(b"\0" + data).digest()


def hash_node(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def _fold_peaks(peaks: Sequence[bytes]) -> bytes:
    root = peaks[-1]
    for peak in peaks[-2::-1]:
        root = sha256(b"\1" + peak + root).digest()
    return root


class MerkleTree:
    """Stores only `peaks`: the roots of the complete subtrees, largest first, one for each set bit of `size`."""

    def __init__(self, size: int = 0, peaks: Iterable[bytes] = ()) -> None:
        self.size = size
        self.peaks = list(peaks)
        if size < 0 or len(self.peaks) != size.bit_count():
            raise ValueError("the peaks do not fit the size")

    def append_leaf(self, leaf: bytes) -> None:
        self.size += 1
        self.peaks.append(leaf)
        for _ in range(len(self.peaks) - self.size.bit_count()):
            right = self.peaks.pop()
            self.peaks[-1] = hash_node(self.peaks[-1], right)

    def compute_root(self) -> bytes:
        return _fold_peaks(self.peaks) if self.peaks else EMPTY_ROOT


class InclusionWitness:
    """Tracks the next leaf of `tree` across appends, to produce its inclusion path at any later size."""

    def __init__(self, tree: MerkleTree) -> None:
        self.index = tree.size
        self._left_peaks = list(tree.peaks)
        self._siblings: list[bytes] = []
        self._right_subtree = MerkleTree()  # The incomplete right sibling subtree.
        self._ascend_left_siblings()

    def _ascend_left_siblings(self) -> None:
        while self.index >> len(self._siblings) & 1:
            self._siblings.append(self._left_peaks.pop())

    def append_leaf(self, leaf: bytes) -> None:
        self._right_subtree.append_leaf(leaf)
        if self._right_subtree.size == 1 << len(self._siblings):
            self._siblings.append(self._right_subtree.compute_root())
            self._right_subtree = MerkleTree()
            self._ascend_left_siblings()

    def get_inclusion_path(self) -> list[bytes]:
        right = [self._right_subtree.compute_root()] if self._right_subtree.size else []
        return self._siblings + right + self._left_peaks[::-1]


def is_included(leaf: bytes, index: int, size: int, path: Sequence[bytes], root: bytes) -> bool:
    """Verifies an inclusion proof as specified in RFC 9162, section 2.1.3.2."""
    if not 0 <= index < size:
        return False
    node = leaf
    last = size - 1
    for sibling in path:
        if last == 0:
            return False
        if index & 1 or index == last:
            node = hash_node(sibling, node)
            while index and not index & 1:
                index = index >> 1
                last = last >> 1
        else:
            node = hash_node(node, sibling)
        index = index >> 1
        last = last >> 1
    return last == 0 and node == root
