"""The `services` section: the systems that a policy's lookups may query."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr

from callgate.config.units import Duration, Section
from callgate.config.upstreams import TRANSPORT_HEADERS, BaseUrl

CREDENTIAL_HEADER = re.compile(r"auth|key|token|secret|password|cookie", re.IGNORECASE)


def _validate_header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ValueError("a header's name has only letters, digits, `_` and `-`")
    if name.lower() in (*TRANSPORT_HEADERS, "accept-encoding", "upgrade"):
        raise ValueError(f"Callgate sets the header `{name}` itself")
    return name


def _validate_header_value(value: SecretStr) -> SecretStr:
    text = value.get_secret_value().strip()  # A secret read from a file often ends in a newline.
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("the value is empty, or has a line break or another character that is invalid in a header")
    return SecretStr(text)


HeaderName = Annotated[str, AfterValidator(_validate_header_name)]
HeaderValue = Annotated[SecretStr, AfterValidator(_validate_header_value)]


class LookupService(Section):
    url: BaseUrl
    """The base URL, to which a lookup's path is appended."""
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    """Sent with every lookup. The values are secrets."""
    ca_file: Path | None = None
    """PEM CA certificates to trust for this service, instead of the default ones."""
    timeout: Duration = 2
    """The time limit for one lookup, from connecting to the end of the response."""

    @property
    def credentials(self) -> list[str]:
        """The values of the headers that authenticate, each without a scheme such as `Bearer`."""
        values = (value for name, value in self.headers.items() if CREDENTIAL_HEADER.search(name))
        return [value.get_secret_value().split(maxsplit=1)[-1] for value in values]
