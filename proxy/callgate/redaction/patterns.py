"""One entry of a policy's `redact` list."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from callgate.redaction.placeholder import KIND


def build_re2_options() -> Any:
    """Returns the RE2 options. RE2 is imported lazily, since most policies have no `redact` list."""
    import re2

    options = re2.Options()
    options.log_errors = False
    return options


@dataclass(frozen=True, slots=True)
class SecretPattern:
    """An RE2 pattern. If it has a group named `secret`, only that group is redacted. A match in which a group named
    `ignore` participates is not redacted.

    An invalid `pattern` or `kind` raises a ValueError whose message is safe to show to the policy's author.
    """

    pattern: str = field(repr=False)  # May contain a literal key.
    kind: str = "secret"
    _regex: Any = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        import re2

        if not KIND.fullmatch(self.kind):
            raise ValueError("a kind is up to 40 small letters, digits, `-` and `_`, such as `card-number`")
        try:
            regex = re2.compile(self.pattern.encode(), build_re2_options())
        except re2.error as error:
            raise ValueError(f"not a valid RE2 pattern: {error.args[0].decode(errors='replace')}") from None
        if regex.search(b""):
            raise ValueError("the pattern matches empty text, so it would match everywhere")
        object.__setattr__(self, "_regex", regex)

    def find_spans(self, text: bytes) -> Iterator[tuple[int, int]]:
        """Yields the start and end offset of each secret in `text`."""
        group = self._regex.groupindex.get(b"secret", 0)
        ignore_group = self._regex.groupindex.get(b"ignore")
        for match in self._regex.finditer(text):
            if ignore_group and match.start(ignore_group) >= 0:
                yield match.end(), match.end()  # An empty span redacts nothing, but counts towards the match limit.
                continue
            start, end = match.span(group)
            yield (start, end) if start >= 0 else match.span()
