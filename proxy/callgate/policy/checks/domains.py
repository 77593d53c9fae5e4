"""Matches a name against a list of hosts or mail domains."""

from collections.abc import Callable, Iterable

from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES, Truth


class DomainList:
    def __init__(self, listed: Iterable[str], normalize: Callable[[str], str | None]) -> None:
        self._exact: set[str] = set()
        self._with_subdomains: set[str] = set()
        for entry in listed:
            name = entry.removeprefix("*.")
            if "*" in name or not (domain := normalize(name)):
                raise ValueError("expected bare names such as a.example or *.a.example, without scheme, port or `@`")
            (self._exact if name == entry else self._with_subdomains).add(domain)

    def match_name(self, name: str) -> Truth:
        """Matches `name`. An unlisted subdomain of a listed domain is indeterminate, since the intent is ambiguous."""
        parents = {name[n + 1 :] for n, char in enumerate(name) if char == "."}
        if name in self._exact or parents & self._with_subdomains:
            return YES
        return INDETERMINATE if parents & self._exact else NO
