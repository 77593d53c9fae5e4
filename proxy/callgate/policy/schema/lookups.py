"""The schema of lookups and of their mock responses. Docstrings are published as JSON Schema descriptions."""

from typing import Any, Self

from pydantic import Field, model_validator

from callgate.policy.schema.fields import Period, PolicyModel, Text


class LookupEntry(PolicyModel):
    """A function for expressions, which returns a service's JSON response, or null for a 404."""

    service: Text
    """A name under the config's `services`."""
    get: Text | None = None
    """A path such as `/orders/{id}`. Each placeholder is a parameter, and fills one segment or query value."""
    post: Text | None = None
    """A path without placeholders. The function's one argument is the JSON body."""
    cache: Period | None = None
    """How long a response may be reused, such as `30 seconds`. Without it, each call fetches again."""

    @model_validator(mode="after")
    def _validate_single_method(self) -> Self:
        if (self.get is None) == (self.post is None):
            raise ValueError("a lookup needs exactly one of `get` and `post`")
        return self


class MockLookup(PolicyModel):
    """A mock response to a lookup. The first mock that matches is used."""

    lookup: Text
    """The lookup's name."""
    with_: dict[str, Any] | None = Field(None, alias="with")
    """The placeholders' values, or the body of a `post`. Without it, the mock matches any arguments."""
    result: Any = None
    """The JSON response. Null, or no `result`, is a 404."""

    @model_validator(mode="before")
    @classmethod
    def _drop_null_result(cls, data: Any) -> Any:
        return (
            {key: value for key, value in data.items() if (key, value) != ("result", None)}
            if isinstance(data, dict)
            else data
        )
