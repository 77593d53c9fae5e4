"""Merkle inclusion proofs for one decision, which are verifiable without the rest of the log."""

from collections.abc import Callable, Iterable, Sequence

from pydantic import BaseModel, ConfigDict

from callgate.audit.integrity.chain import CHECKPOINT_PREFIX
from callgate.audit.integrity.merkle import InclusionWitness, MerkleTree, hash_leaf, is_included
from callgate.audit.reading.query import is_reclaimed_by
from callgate.audit.reading.schema import Hash, is_valid_record
from callgate.audit.records import FORMAT, Record
from callgate.audit_tools.reader import LogLine, parse_lines
from callgate.audit_tools.sources import RawLine
from callgate.audit_tools.verify import IntegrityError, TrustAnchors, Verifier


class ProofUnavailableError(Exception):
    """The selector does not match exactly one provable decision."""


class Proof(BaseModel):
    model_config = ConfigDict(strict=True)

    format: int = FORMAT
    record: str
    """The log line, which is the Merkle leaf."""
    index: int
    size: int
    path: list[Hash]
    root: Hash
    checkpoint: str | None = None
    """The checkpoint line whose `prev` is `root`, or None if no checkpoint covers the record yet."""


class Prover:
    """Builds a proof against the last checkpoint after the record, or against a saved checkpoint."""

    def __init__(self, selector: Callable[[Record], bool], saved: Sequence[LogLine] = ()) -> None:
        self._selector = selector
        self._saved = saved
        self._match: tuple[LogLine, InclusionWitness, MerkleTree] | None = None
        self._proof: Proof | None = None
        self.is_withheld = False
        """Whether the request's `error` record lists the released call as `withheld`."""

    def build_proof(self, lines: Iterable[LogLine]) -> Proof:
        Verifier(TrustAnchors(saved_checkpoints=self._saved, pruned=True), self._observe_line).verify_lines(lines)
        if not self._match:
            raise ProofUnavailableError("no decision in the log matches")
        if self._saved and not self._proof:
            raise ProofUnavailableError("the saved checkpoint does not cover this decision")
        return self._proof or self._snapshot_proof(None)

    def _observe_line(self, line: LogLine, tree: MerkleTree) -> None:
        record = line.record
        if record.get("type") == "tool_use" and self._selector(record):
            if self._match:
                both = f"{self._match[0].location} and {line.location}"
                raise ProofUnavailableError(f"{both} both match; narrow it down with --request and --index")
            self._match = line, InclusionWitness(tree), tree
        elif self._match and tree is self._match[2]:
            is_acceptable = not self._saved or any(line.text == saved.text for saved in self._saved)
            if is_acceptable and line.text.startswith(CHECKPOINT_PREFIX):
                self._proof = self._snapshot_proof(line.text.decode())
            self._match[1].append_leaf(hash_leaf(line.text))
            decision = self._match[0].record
            is_same_request = record.get("request_id") == decision.get("request_id")
            if is_same_request and "withheld" in record and is_valid_record(record):
                self.is_withheld = decision.get("released") is True and decision.get("index") in record["withheld"]
            elif is_reclaimed_by(decision, record) and is_valid_record(record):
                self.is_withheld = decision.get("released") is True

    def _snapshot_proof(self, checkpoint: str | None) -> Proof:
        assert self._match
        line, witness, tree = self._match
        return Proof(
            record=line.text.decode(),
            index=witness.index,
            size=tree.size,
            path=[node.hex() for node in witness.get_inclusion_path()],
            root=tree.compute_root().hex(),
            checkpoint=checkpoint,
        )


def verify_proof(proof: Proof, anchors: TrustAnchors) -> Record:
    """Returns the record whose inclusion `proof` establishes, or raises IntegrityError."""
    leaf = proof.record.encode()
    checkpoint = (proof.checkpoint or "").encode()
    path = [bytes.fromhex(node) for node in proof.path]
    root = bytes.fromhex(proof.root)
    record = _parse_record(leaf)
    head = _parse_record(checkpoint)
    if not is_valid_record(record) or not is_included(hash_leaf(leaf), proof.index, proof.size, path, root):
        raise IntegrityError(None, "the record and the path do not lead to the proof's root")
    if checkpoint and (head.get("seq"), head.get("prev")) != (proof.size, proof.root):
        raise IntegrityError(None, "the proof's root is not that of its checkpoint")
    if anchors.is_signed and not anchors.is_signed(checkpoint):
        raise IntegrityError(None, "the proof has no checkpoint that is signed by the key")
    if anchors.saved_checkpoints and checkpoint not in [line.text for line in anchors.saved_checkpoints]:
        raise IntegrityError(None, "the proof does not lead to the saved checkpoint; pass it to `prove` as well")
    return record


def _parse_record(text: bytes) -> Record:
    return next((line.record for line in parse_lines([RawLine("proof", 1, text)])), {})
