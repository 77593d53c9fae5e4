"""The `audit` and `prices` sections."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from callgate.config.units import Duration, OneOrMany, Section, Size
from callgate.yamlfile import AnyCase


def _validate_destination(value: object) -> object:
    if not isinstance(value, str | Path) or not str(value).strip():
        raise ValueError("expected stdout or a file's path")
    return "stdout" if str(value).lower() == "stdout" else value


Destination = Annotated[
    Literal["stdout"] | Path, Field(union_mode="left_to_right"), BeforeValidator(_validate_destination)
]
Destinations = Annotated[tuple[Destination, ...], OneOrMany]
Paths = Annotated[tuple[str, ...], OneOrMany]
PerMillion = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Audit(Section):
    to: Destinations = ("stdout",)
    """`stdout`, a file, or a list of these. A call is released only once all of them have its record."""
    content: Annotated[Literal["digests", "arguments", "all"], AnyCase] = "digests"
    """The content of records: digests only, also call arguments, or also messages and tool results."""
    mask: Paths = ()
    """Key paths to mask in arguments and results besides credentials, such as `card.number`. `**` is any depth."""
    rotate: Size = 256 * 2**20
    """The size at which a file is renamed to FILE.000001, FILE.000002 and so on. None is ever deleted."""
    fsync: bool = False
    """Call fsync before releasing a call, so that its record survives a power failure."""
    signing_key: Path | None = None
    """An Ed25519 private key that signs checkpoints. `callgate audit keygen` makes one."""
    checkpoint: Duration = 60
    """The maximum time between a record and the checkpoint that covers it."""

    @field_validator("to")
    @classmethod
    def _check_destinations(cls, destinations: tuple[Destination, ...]) -> tuple[Destination, ...]:
        if not destinations:
            raise ValueError("the audit log cannot be turned off; name stdout or a file")
        return tuple(dict.fromkeys(destinations))

    @field_validator("mask")
    @classmethod
    def _split_mask_paths(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(name.strip() for path in paths for name in path.split(","))
        if not all(all(name.split(".")) for name in names):
            raise ValueError("expected argument paths such as card.number or **.ssn")
        return names


class Price(Section):
    """US dollars per million tokens. The key under `prices` is a model name or a glob; the longest match applies."""

    input: PerMillion
    """The price of input tokens."""
    output: PerMillion = 0
    """The price of output tokens."""
    cached_input: PerMillion | None = None
    """The price of input tokens read from the provider's cache. Defaults to `input`."""
    cache_write: PerMillion | None = None
    """The price of input tokens written to the provider's cache. Defaults to `input`."""
