"""Detects SQL that the server might tokenize differently from sqlglot."""

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise

from sqlglot import Dialect
from sqlglot.tokenizer_core import Token, TokenType

from callgate.policy.checks.base import split_names

MAX_DEPTH = 32
"""The maximum bracket nesting depth."""
MAX_CHAINED = 100
"""The maximum number of chained calls (`f().g()`) and `|>` steps. The parser copies the whole chain at each one."""

_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE)
# T-SQL needs no semicolon, so sqlglot parses the first word of a second statement as an alias.
_BATCH_DIALECTS = ("tsql", "fabric")
_BATCH_STATEMENTS = split_names(
    "alter backup begin checkpoint close commit create dbcc deallocate declare delete deny disable drop enable exec"
    " execute go goto grant insert kill merge open print raiserror reconfigure restore return revert revoke rollback"
    " save set setuser shutdown truncate update updatetext use waitfor while writetext"
)

# Only comments that every server terminates where sqlglot does and never executes, unlike MySQL's `/*! … */`.
_BETWEEN_TOKENS = re.compile(
    r"(?:\s++|(?:--|#|//)[^\r\n]*+(?:\r?\n|\Z)|/\*(?!!|M!|T!|\+)(?:(?!/\*|\*/).)*+\*/)*+", re.S
)
_NUMBER = re.compile(r"(?:0x[0-9a-f]++|0b[01]++|[0-9_]++\.?[0-9]*+(?:e[+-]?[0-9]++)?)(?![a-z_])", re.I)
_ESCAPED_QUOTE = re.compile(r"""\\['"]""")
_EFFECT = re.compile(r"[;(]|into|for|lock|:=|nextval", re.I)


def is_within_limits(tokens: list[Token]) -> bool:
    kinds = [token.token_type for token in tokens]
    depths = accumulate((kind in _OPENING) - (kind in _CLOSING) for kind in kinds)
    chained = kinds.count(TokenType.PIPE_GT) + sum(a in _CLOSING and b is TokenType.DOT for a, b in pairwise(kinds))
    return max(depths, default=0) <= MAX_DEPTH and chained <= MAX_CHAINED


def matches_server_tokenization(text: str, tokens: list[Token], dialect: Dialect) -> bool:
    """Returns whether the server definitely finds the same strings, comments and numbers as `tokens`."""
    # Backslash escaping is a server setting, so the text after an escaped quote may be code.
    if (escape := _ESCAPED_QUOTE.search(text)) and _EFFECT.search(text.rstrip("; \t\r\n"), escape.end()):
        return False
    position = 0
    previous = None
    for token in tokens:
        start, end = token.start, token.end + 1
        if token.token_type is TokenType.STRING and previous in dialect.tokenizer_class.COMMANDS:
            # The token is the rest of an unparsed command, which is checked separately.
            start = text.index(token.text, position)
            end = start + len(token.text)
        elif text[start] in "0123456789" and not _NUMBER.match(text, start):
            return False
        if token.token_type is TokenType.HINT:
            return False
        if start > position and not _BETWEEN_TOKENS.fullmatch(text, position, start):
            return False
        position = end
        previous = token.token_type
    return bool(_BETWEEN_TOKENS.fullmatch(text, position))


def may_contain_undelimited_statement(text: str, tokens: list[Token], dialect: str) -> bool:
    return dialect in _BATCH_DIALECTS and not _BATCH_STATEMENTS.isdisjoint(_iter_unquoted_words(text, tokens))


def _iter_unquoted_words(text: str, tokens: list[Token]) -> Iterator[str]:
    for token in tokens:
        if text[token.end] not in "'\"]":
            yield from token.text.lower().split()
