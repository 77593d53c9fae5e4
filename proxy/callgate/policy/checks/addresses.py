"""Extracts every e-mail address from a value: in lists, after display names, in prose and in keys."""

import re
from collections.abc import Iterator
from itertools import islice

from callgate.policy.checks.base import Check, Value, walk_json
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import INDETERMINATE, YES, Truth, combine_unanimous

MAX_ADDRESSES = 10_000
MAX_ADDRESS_LENGTH = 320
"""The number of characters scanned on each side of an `@`, which is the maximum address length."""

AT = re.compile(r"[@\uff20\ufe6b]|=\?[\w*-]{1,40}\?[bq]\?", re.IGNORECASE)
"""Also matches characters that normalize to `@`, and the start of a MIME encoded word, which can encode one."""
NAME_PART = re.compile(r"""[^\s"(),:;<>@\[\]\\]*""")
DOMAIN = re.compile(r"[\w-]++(?:\.[\w-]++)*+")
QUOTES = {"'": "'", "`": "`", "*": "*", "“": "”", "\u2018": "\u2019"}
# Mail libraries drop whitespace and comments around `@` and dots, and so may join separate tokens.
GAP = r"(?:\s|\([^()]*+\))"
LOOSE_DOMAIN = re.compile(rf"{GAP}*+(?:[(\[]|[\w-]++(?:{GAP}*+\.{GAP}*+[\w-]++)*?{GAP}*+\.{GAP}*+[^\W\d])")
DOMAIN_CONTINUATION = re.compile(
    rf"""[^\s\w.,;:!?)\]>"'`*”\u2019(<]                  # a character that a library may drop or map to a dot
    | {GAP}++ \. {GAP}*+ \w                             # "a.example .com"
    | \. {GAP}++ [\w-]++ (?: \.\w | \s*+ (?:[,;>(@]|\Z) )  # "a.example. com", but not the next sentence
    """,
    re.VERBOSE,
)
# In a recipient list, Python's `getaddresses` parses "ana@a.co m" as ana@a.com. In prose, words may follow.
WORD_FOLLOWS = re.compile(r"\.?(?:[ \t]|\([^()]*+\))++(?:\(|[\w.-]++(?!@))")
# These two patterns match the reversed text before an address.
WORD_PRECEDES = re.compile(r"\s+\w[^\s@]*+(?!@)")
LOCAL_PART_CONTINUATION = re.compile(r"[ \t]+\.|[)\\]")


def build_addresses_check(nested: Check) -> Check:
    def check_addresses(value: Value, evaluation: Evaluation) -> Truth:
        texts = (text for text in walk_json(value.item) if isinstance(text, str))
        found = list(islice((address for text in texts for address in find_addresses(text)), MAX_ADDRESSES + 1))
        if len(found) > MAX_ADDRESSES:
            return INDETERMINATE
        results = [nested(Value(each, each), evaluation) if each else INDETERMINATE for each in set(found) - {""}]
        return combine_unanimous(results) if results else YES

    return check_addresses


def find_addresses(text: str) -> Iterator[str | None]:
    """Yields, for each `@`, its address, None if mail libraries may parse it differently, or "" if there is none."""
    for at in AT.finditer(text):
        before = text[max(at.start() - MAX_ADDRESS_LENGTH, 0) : at.start()]
        yield _parse_address(before, text[at.end() : at.end() + MAX_ADDRESS_LENGTH]) if at[0] == "@" else None


def _parse_address(before: str, after: str) -> str | None:
    backwards = before[::-1]
    name = NAME_PART.findall(backwards)[0][::-1]
    domain = DOMAIN.match(after)
    if not (name and domain):
        return None if LOOSE_DOMAIN.match(after) else ""  # Such as "3 @ 2.50" or "@kim".
    if DOMAIN_CONTINUATION.match(after, domain.end()) or LOCAL_PART_CONTINUATION.match(backwards, len(name)):
        return None
    if WORD_FOLLOWS.match(after, domain.end()) and not WORD_PRECEDES.match(backwards, len(name)):
        return None
    closing = QUOTES.get(name[0])
    if closing and after.startswith(closing, domain.end()):
        name = name.lstrip(name[0])
    return f"{name}@{domain[0]}"
