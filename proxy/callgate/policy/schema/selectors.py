"""The schema of `who` and `approvers`. Docstrings are published as JSON Schema descriptions."""

from typing import Self

from pydantic import Field, model_validator

from callgate.policy.schema.fields import Many, PolicyModel, Text


class Who(PolicyModel):
    """Selects callers. All keys must match."""

    user: Many[str] | None = None
    """Names or globs."""
    role: Many[str] | None = None
    """Names or globs; one of the caller's roles must match."""
    not_: Who | None = Field(None, alias="not")
    """Excludes the callers that match."""

    @model_validator(mode="after")
    def _validate_not_empty(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("expected `user`, `role` or `not`")
        return self


class ApproverSelector(Who):
    """Selects approvers. All keys must match."""

    if_: Text | None = Field(None, alias="if")
    """An expression that must be true. It also has `approver`, with the same fields as `caller`."""
