"""The `email_domain` check.

Mail libraries differ on RFC 5322 edge cases, so only forms that all parse identically are accepted: no quoted or routed
(`%`, `!`) local parts, no groups, and no second `@`, even in the display name.
"""

import re
from collections.abc import Sequence

from callgate.policy.checks.base import Check, build_string_check
from callgate.policy.checks.domains import DomainList
from callgate.policy.evaluation.truth import INDETERMINATE, Truth

MAX_LENGTH = 1000
MAX_DOMAIN = 254
"""The DNS limit. IDNA encoding of a longer name takes quadratic time."""

DOMAIN = r"[\w-]++(?:\.[\w-]++)*+\.?"
ADDRESS = rf"(?![^@]*=\?)[\w.#$&'*+/=?^`{{|}}~-]++@({DOMAIN})"
NAME = r"""(?:[^"@<>,;:\\()\[\]]|"[^"@<>\\]*+"|\([^"@<>,;\\()]*+\))*+"""
MAILBOX = re.compile(rf"{ADDRESS}|{NAME}<{ADDRESS}>")


def build_email_domain_check(listed: Sequence[str]) -> Check:
    domains = DomainList(listed, _normalize_domain)

    def check_address(text: str) -> Truth:
        mailbox = MAILBOX.fullmatch(text.strip(" ")) if len(text) <= MAX_LENGTH and text.isprintable() else None
        domain = mailbox and _normalize_domain(mailbox[1] or mailbox[2])
        return domains.match_name(domain) if domain else INDETERMINATE

    return build_string_check(check_address)


def _normalize_domain(domain: str) -> str | None:
    """Returns the ASCII form of `domain`, or None for a look-alike that only some mailers would map to it."""
    if len(domain) > MAX_DOMAIN or not re.fullmatch(DOMAIN, domain):
        return None
    domain = domain.removesuffix(".").lower()
    try:
        encoded = domain.encode("idna")
        return encoded.decode() if domain.isascii() or encoded.decode("idna") == domain else None
    except UnicodeError:
        return None
