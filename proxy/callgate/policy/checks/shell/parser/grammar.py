"""Runs the tree-sitter-bash parser within the size limit and the work budget."""

from collections.abc import Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from callgate.policy.checks.shell.budget import PARSER_STEP_COST, SCANNED_CHARACTERS_PER_UNIT, WorkBudget
from callgate.policy.checks.shell.parser.masking import mask_text
from callgate.policy.checks.shell.parser.model import UnparsableError

MAX_CHARACTERS = 2 * 1024 * 1024
_CHUNK_BYTES = 1024  # The parser calls into Python for each chunk, which allows a thread switch.

_BASH = Language(tree_sitter_bash.language())

_STRUCTURAL_NODE_TYPES = frozenset(
    {"list", "pipeline", "command", "command_name", "negated_command", "subshell", "compound_statement"}
    | {"redirected_statement", "file_redirect", "heredoc_redirect", "function_definition"}
    | {"if_statement", "elif_clause", "else_clause", "while_statement", "for_statement", "do_group"}
    | {"case_statement", "case_item", "declaration_command", "unset_command", "variable_assignments"}
)
_WORD_PARTS = frozenset({"concatenation", "string", "translated_string", "variable_assignment", "heredoc_body"})


def parse_syntax_tree(text: str, budget: WorkBudget) -> Node:
    """Returns the syntax tree of `text`. Its byte offsets equal character indexes."""
    if len(text) > MAX_CHARACTERS or "\0" in text or not budget.try_charge(PARSER_STEP_COST):
        raise UnparsableError
    source = mask_text(text)

    def read_chunk(offset: int, _point: object) -> bytes:
        chunk = source[offset : offset + _CHUNK_BYTES]
        return chunk if budget.try_charge(len(chunk) // SCANNED_CHARACTERS_PER_UNIT) else b""

    def should_halt(_offset: int, has_error: bool) -> bool:
        # Parsing stops at an error, since recovery takes quadratic time.
        return has_error or not budget.try_charge(PARSER_STEP_COST)

    try:
        tree = Parser(_BASH).parse(read_chunk, progress_callback=should_halt)
    except ValueError:  # The parser was halted.
        raise UnparsableError from None
    if tree.root_node.has_error or not budget.try_charge(0):
        raise UnparsableError
    return tree.root_node


def iter_tokens(parent: str, nodes: list[Node]) -> Iterator[tuple[str, Node]]:
    """Yields the words, operators and keywords under `nodes` in source order, each with its parent's type."""
    stack = [(parent, node) for node in reversed(nodes)]
    while stack:
        parent, node = stack.pop()
        kind = node.type
        if kind in _STRUCTURAL_NODE_TYPES:
            stack += [(kind, child) for child in reversed(node.children)]
        else:
            yield parent, node


def find_substitutions(token: Node) -> dict[int, Node]:
    """Returns the `$(…)`, `<(…)` and `>(…)` nodes directly in `token`, keyed by the start index of their commands."""
    found = {}
    stack = [token]
    while stack:
        node = stack.pop()
        if node.type in _WORD_PARTS:
            stack += node.children
        elif node.type in ("command_substitution", "process_substitution"):
            found[node.children[0].end_byte] = node
    return found
