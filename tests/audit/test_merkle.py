from hashlib import sha256

import pytest

from callgate.audit.integrity.merkle import InclusionWitness, MerkleTree, hash_leaf, is_included
from tests.support.audit_logs import read_records, write_log

LEAVES = [b"leaf %d" % n for n in range(35)]


def compute_split_index(n):
    return 1 << (n - 1).bit_length() - 1


def compute_reference_root(leaves):
    """Computes the Merkle tree hash by the definition in RFC 9162, section 2.1.1."""
    if len(leaves) <= 1:
        return sha256(b"\0" + leaves[0] if leaves else b"").digest()
    k = compute_split_index(len(leaves))
    return sha256(b"\1" + compute_reference_root(leaves[:k]) + compute_reference_root(leaves[k:])).digest()


def compute_reference_path(m, leaves):
    """Computes the inclusion path by the definition in RFC 9162, section 2.1.3.1."""
    if len(leaves) == 1:
        return []
    k = compute_split_index(len(leaves))
    if m < k:
        return [*compute_reference_path(m, leaves[:k]), compute_reference_root(leaves[k:])]
    return [*compute_reference_path(m - k, leaves[k:]), compute_reference_root(leaves[:k])]


def test_roots_and_paths_match_rfc_9162_at_every_size():
    tree, witnesses = MerkleTree(), []
    assert tree.compute_root() == compute_reference_root([])
    for size, leaf in enumerate(LEAVES, 1):
        for witness in witnesses:
            witness.append_leaf(hash_leaf(leaf))
        witnesses.append(InclusionWitness(tree))
        tree.append_leaf(hash_leaf(leaf))
        assert tree.compute_root() == compute_reference_root(LEAVES[:size])
        assert [witness.get_inclusion_path() for witness in witnesses] == [
            compute_reference_path(m, LEAVES[:size]) for m in range(size)
        ]


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 13])
def test_inclusion_path_fails_for_other_leaf_or_index(size):
    root = compute_reference_root(LEAVES[:size])
    for index in range(size):
        leaf, path = hash_leaf(LEAVES[index]), compute_reference_path(index, LEAVES[:size])
        assert [at for at in range(-1, size + 1) if is_included(leaf, at, size, path, root)] == [index]
        assert not is_included(hash_leaf(b"other"), index, size, path, root)
        assert not is_included(leaf, index, size, [*path, root], root)
        assert not path or not is_included(leaf, index, size, path[:-1], root)


def test_prev_equals_root_of_preceding_lines_across_restarts(log_path):
    write_log(log_path)
    write_log(log_path)
    lines = log_path.read_bytes().splitlines()
    assert [(r["seq"], r["prev"]) for r in read_records(log_path)] == [
        (n, compute_reference_root(lines[:n]).hex()) for n in range(len(lines))
    ]
