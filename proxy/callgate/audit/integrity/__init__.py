"""Tamper evidence: the Merkle tree, the hash chain and checkpoint signatures."""
