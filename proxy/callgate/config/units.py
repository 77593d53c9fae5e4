"""Types for config values that have a unit or a separator: `10s`, `8MiB`, `127.0.0.1:8484`."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import SplitResult, urlsplit

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, WithJsonSchema

SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, hide_input_in_errors=True)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def parse_http_url(text: str) -> SplitResult:
    """Parses `text` as an http(s) URL. Errors never quote it, because it could contain a password."""
    try:
        url = urlsplit(text)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not text.isprintable() or " " in text or "\\" in text:
        raise ValueError("expected an http:// or https:// URL with a host")
    if "@" in url.netloc:
        raise ValueError("a URL may not contain a user name or password")
    if "#" in text:
        raise ValueError("a URL may not have a fragment (#)")
    return url


def _wrap_in_list(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


def _parse_quantity(value: object, units: dict[str, float] | dict[str, int], example: str) -> float:
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) *([a-z]*)", str(value).strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f"expected {example}")
    return float(match[1]) * units[match[2]]


def _parse_seconds(value: object) -> float:
    return _parse_quantity(value, SECONDS, "a time such as 200ms, 30s, 5m or 1h")


def _parse_bytes(value: object) -> int:
    return int(_parse_quantity(value, BYTES, "a size such as 64KiB, 8MiB or 1GiB"))


def _parse_address(value: object) -> Address:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([^\s:/\[\]]+)):(\d{1,5})", str(value).strip())
    if not match or int(match[3]) > 65535:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:8484")
    return Address(match[1] or match[2], int(match[3]))


Duration = Annotated[float, BeforeValidator(_parse_seconds), Field(gt=0), WithJsonSchema({"type": "string"})]
Size = Annotated[int, BeforeValidator(_parse_bytes), Field(gt=0), WithJsonSchema({"type": ["string", "integer"]})]
Listen = Annotated[Address, BeforeValidator(_parse_address), WithJsonSchema({"type": "string"})]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
OneOrMany = BeforeValidator(_wrap_in_list, json_schema_input_type=str | list[str])
"""Accepts a single value as a one-element list."""
