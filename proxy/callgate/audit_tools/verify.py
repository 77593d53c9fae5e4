"""Verifies a log's integrity, and reports what the given trust anchors cannot establish."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from callgate.audit.integrity.chain import CHECKPOINT_PREFIX, has_valid_crc, restore_tree
from callgate.audit.integrity.merkle import MerkleTree, hash_leaf
from callgate.audit_tools.reader import LogLine, check_format

MAX_REPORTED_TORN_LINES = 20


class IntegrityError(Exception):
    def __init__(self, line: LogLine | None, cause: str) -> None:
        super().__init__(f"{line.location}: {cause}" if line else cause)
        self.line = line
        self.cause = cause


@dataclass(frozen=True)
class TrustAnchors:
    """Trust anchors and options that the operator supplies independently of the log."""

    is_signed: Callable[[bytes], bool] | None = None
    saved_checkpoints: Sequence[LogLine] = ()
    """Checkpoint lines that were saved from the log earlier."""
    open_end: bool = False
    pruned: bool = False


@dataclass
class TreeState:
    """The verification state of one Merkle tree in the input."""

    name: str
    first_seq: int
    size: int
    tree: MerkleTree | None
    """None until a checkpoint supplies the state of the preceding lines."""
    last_line: LogLine
    checkpoint: LogLine | None = None
    authenticated_count: int = 0
    """The number of lines that a signature or a saved checkpoint authenticates."""


@dataclass
class VerificationReport:
    record_count: int = 0
    foreign_line_count: int = 0
    torn_locations: list[str] = field(default_factory=list)
    dropped_record_count: int = 0
    unchecked: list[str] = field(default_factory=list)
    trees: dict[str, TreeState] = field(default_factory=dict)


class Verifier:
    def __init__(self, anchors: TrustAnchors, on_line: Callable[[LogLine, MerkleTree], None] | None = None) -> None:
        """Takes an optional `on_line` callback, which receives each valid line and the tree of the preceding lines."""
        self._anchors = anchors
        self._on_line = on_line
        self._report = VerificationReport()
        self._saved = {(line.record["tree"], line.record["seq"]): line for line in anchors.saved_checkpoints}
        self._torn: LogLine | None = None
        self._unanchored = 0
        self._unsigned_resumed_count = 0

    def verify_lines(self, lines: Iterable[LogLine]) -> VerificationReport:
        """Returns the report, or raises IntegrityError at the first invalid line."""
        for line in lines:
            if line.kind == "foreign":
                self._report.foreign_line_count += 1
            elif line.kind == "torn":
                self._torn = self._torn or line
                if len(self._report.torn_locations) < MAX_REPORTED_TORN_LINES:
                    self._report.torn_locations.append(line.location)
            else:
                self._verify_line(line)
                self._torn = None
        self._verify_tree_ends()
        self._report.unchecked = list(self._list_unverified())
        return self._report

    def _verify_line(self, line: LogLine) -> None:
        record = line.record
        name = record.get("tree")
        seq = record.get("seq")
        if not (has_valid_crc(line.text) and isinstance(name, str) and isinstance(seq, int)):
            raise IntegrityError(line, "this line was edited")
        check_format(line)
        tree_state = self._report.trees.get(name) or self._start_tree(line, name, seq)
        if seq < tree_state.size:
            raise IntegrityError(line, "this line is repeated, or was moved here")
        if seq > tree_state.size:
            raise self._build_gap_error(line, seq - tree_state.size)
        if tree_state.tree is None:
            tree_state.tree = restore_tree(record)
        if tree_state.tree is None:
            self._unanchored += 1
        elif tree_state.tree.compute_root().hex() != record.get("prev"):
            cause = f"this line was rewritten, or else the next of its log, {line.location}"
            raise IntegrityError(tree_state.last_line, cause)
        else:
            self._authenticate_line(tree_state, line)
            if self._on_line:
                self._on_line(line, tree_state.tree)
            tree_state.tree.append_leaf(hash_leaf(line.text))
        if record.get("event") == "records_lost" and isinstance(record.get("count"), int):
            self._report.dropped_record_count += record["count"]
        tree_state.size = seq + 1
        tree_state.last_line = line
        self._report.record_count += 1

    def _start_tree(self, line: LogLine, name: str, seq: int) -> TreeState:
        rotated = line.text.startswith(CHECKPOINT_PREFIX) and line.record.get("cause") == "rotation"
        if seq and not self._anchors.pruned and (self._anchors.is_signed or not rotated):
            raise self._build_gap_error(line, seq, "; if the older lines were dropped on purpose, pass --pruned")
        self._report.trees[name] = TreeState(
            name, seq, seq, None if seq else MerkleTree(), line, authenticated_count=seq
        )
        return self._report.trees[name]

    def _build_gap_error(self, line: LogLine, missing: int, advice: str = "") -> IntegrityError:
        if self._torn:
            return IntegrityError(self._torn, "this line was cut short after it was written")
        cause = f"{_format_line_count(missing)} before this one: removed, or moved elsewhere{advice}"
        return IntegrityError(line, cause)

    def _authenticate_line(self, tree_state: TreeState, line: LogLine) -> None:
        if self._anchors.is_signed and line.record.get("instance") != tree_state.last_line.record.get("instance"):
            self._unsigned_resumed_count += tree_state.size - tree_state.authenticated_count
            tree_state.authenticated_count = tree_state.size
        if line.text.startswith(CHECKPOINT_PREFIX):
            tree_state.checkpoint = line
            if self._anchors.is_signed:
                if not self._anchors.is_signed(line.text):
                    cause = "this checkpoint is not signed by the key: the log up to it may be rewritten"
                    raise IntegrityError(line, cause)
                tree_state.authenticated_count = tree_state.size + 1
        if self._saved and (saved := self._saved.pop((tree_state.name, tree_state.size), None)):
            if saved.text != line.text:
                raise IntegrityError(line, f"the log up to this line was rewritten: it differs from {saved.location}")
            tree_state.authenticated_count = tree_state.size + 1

    def _verify_tree_ends(self) -> None:
        trees = self._report.trees
        for (name, seq), saved in self._saved.items():
            if name in trees and seq >= trees[name].size:
                short = _format_line_count(seq + 1 - trees[name].size)
                cause = f"the log was shortened: {saved.location} shows {short} after this one"
                raise IntegrityError(trees[name].last_line, cause)
            raise IntegrityError(saved, "the saved checkpoint's part of the log is missing, or was replaced")
        if not trees:
            raise IntegrityError(None, "found no audit records")
        for tree_state in trees.values() if self._anchors.is_signed else ():
            line = tree_state.last_line
            if tree_state.checkpoint is None:
                raise IntegrityError(line, "the log that ends here has no signed checkpoint: it may be rewritten")
            if not self._anchors.open_end and not _is_closed(tree_state):
                cause = "the log was shortened: it ends here, without the checkpoint that is signed at shutdown"
                raise IntegrityError(line, f"{cause}. If Callgate is still running, or was killed, pass --open")

    def _list_unverified(self) -> Iterable[str]:
        anchors = self._anchors
        trees = self._report.trees.values()
        if not anchors.is_signed and not anchors.saved_checkpoints:
            yield "whether the log was rewritten with new hashes, or its end cut off: pass --public-key or --checkpoint"
        elif unauthenticated_count := sum(tree_state.size - tree_state.authenticated_count for tree_state in trees):
            yield f"whether {_format_line_count(unauthenticated_count)} that no checkpoint vouches for were rewritten"
        if anchors.is_signed and not all(map(_is_closed, trees)):
            yield "whether lines were cut from the end of a log that is still open"
        elif anchors.saved_checkpoints:
            yield "whether lines were cut from the end, after the saved checkpoint"
        elif anchors.is_signed:
            yield "whether later runs were cut from the end, back to an earlier shutdown: pass --checkpoint"
        if self._unsigned_resumed_count:
            line_count = _format_line_count(self._unsigned_resumed_count)
            yield f"whether {line_count} that a killed run left unsigned were changed before the next start"
        if missing := sum(tree_state.first_seq for tree_state in trees):
            yield f"the first {_format_line_count(missing)}, which were not given"
        if self._unanchored:
            yield f"the hashes of {_format_line_count(self._unanchored)} before the first checkpoint"
        yield "whether a whole log is missing: each replica has its own, and on stdout so has each start"


def _is_closed(tree_state: TreeState) -> bool:
    return tree_state.checkpoint is tree_state.last_line and tree_state.last_line.record.get("cause") == "stop"


def _format_line_count(count: int) -> str:
    return "1 line" if count == 1 else f"{count:,} lines"
