"""The `agents` section."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from callgate.config.units import Section, Text
from callgate.policy import CallerSelector, Who


def _validate_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise ValueError("an agent's name has up to 64 letters, digits, `_`, `.` and `-`, and starts with no symbol")
    return name


AgentName = Annotated[str, AfterValidator(_validate_name)]


class Agent(Section):
    who: Who | None = None
    """Selects callers by user or role. A caller that acts for an end user is matched by its actor's name."""
    if_: Text | None = Field(None, alias="if")
    """An expression over `caller` that must be true."""
    policy: Text
    """A policy file, relative to the config file, or `preset:NAME`."""

    @field_validator("if_")
    @classmethod
    def _validate_condition(cls, text: str | None) -> str | None:
        CallerSelector(None, text)
        return text

    @model_validator(mode="after")
    def _validate_has_selector(self) -> Self:
        if self.who is None and self.if_ is None:
            raise ValueError("expected `who` or `if`, to select the agent's callers")
        return self
