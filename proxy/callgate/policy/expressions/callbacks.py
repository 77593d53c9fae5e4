"""The functions through which a running CEL program reads `let` values and lookup responses."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from callgate.policy.evaluation.context import Evaluation
from callgate.policy.expressions.inputs import TOO_COSTLY, DataSize, IndeterminateError, measure_data
from callgate.policy.expressions.namespace import Namespace
from callgate.policy.lookups import MAX_LOOKUPS, LookupRequest

MAX_CONVERTED_SIZE = 20_000_000
"""Bounds the data that one evaluation converts to CEL, since a lookup in a loop is converted in each iteration."""
ERROR_PREFIX = "OUT_OF_RANGE: @"
"""Starts the library's message for an error from `resolve_name`. The rest is the cause."""

current_resolver: ContextVar[NameResolver] = ContextVar("current_resolver")
"""The library binds functions to an environment, which many expressions and threads share."""


def resolve_name(name: str, *arguments: Any) -> Any:
    """Returns the value of the `let` entry or lookup `name`. The library converts a ValueError to a CEL error."""
    resolver = current_resolver.get()
    try:
        return resolver.resolve_name(name, arguments)
    except IndeterminateError as error:
        resolver.missing_lookups |= dict.fromkeys(error.missing_lookups)
        raise ValueError(f"@{error}") from None


@dataclass(slots=True)
class NameResolver:
    """The state of one expression's evaluation."""

    namespace: Namespace
    evaluation: Evaluation
    on_input: Callable[[DataSize], None]
    """Receives the size of each distinct value before CEL does. Raises `IndeterminateError` if the cost is too high."""
    missing_lookups: dict[LookupRequest, None] = field(default_factory=dict)
    _admitted_keys: set[object] = field(default_factory=set)
    _converted_size: int = 0

    def resolve_name(self, name: str, arguments: tuple[Any, ...]) -> Any:
        key: object
        if binding := self.namespace.bindings.get(name):
            key, value = binding, binding.get_value(self.evaluation)
        else:
            key, value = self._read_lookup(name, arguments)
        sizes = self.evaluation.memo.setdefault("sizes", {})
        if key not in sizes:
            sizes[key] = measure_data(value)
        self._converted_size += sizes[key].size
        if self._converted_size > MAX_CONVERTED_SIZE:
            raise IndeterminateError(TOO_COSTLY)
        if key not in self._admitted_keys:
            self.on_input(sizes[key])
            self._admitted_keys.add(key)
        return value

    def _read_lookup(self, name: str, arguments: tuple[Any, ...]) -> tuple[LookupRequest, Any]:
        try:
            request = self.namespace.lookups[name].build_request(arguments)
        except ValueError as error:
            raise IndeterminateError(f"an argument of the lookup `{name}` {error}") from None
        responses = self.evaluation.inputs.lookups
        if request not in responses:
            if len(responses) >= MAX_LOOKUPS:
                raise IndeterminateError(f"the call needs more than {MAX_LOOKUPS} lookups")
            responses[request] = self.evaluation.context.lookups(request)
        if (response := responses[request]) is None:
            raise IndeterminateError(f"the lookup `{name}` has no response", (request,))
        return request, response.value
