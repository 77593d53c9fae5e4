"""Queries on the conversation history: earlier tool calls and the provenance of values."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from callgate.calls import HistoryStep, Message, ServerSideHistory, ToolCall, ToolResult
from callgate.policy.evaluation import tool_results
from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES, Truth, combine_any
from callgate.policy.matching.tool_names import NameIndex

if TYPE_CHECKING:
    from callgate.policy.matching.tokens import Corpus

MIN_LENGTH = 4
"""Shorter values occur in any text by chance."""

Fields = Literal["all"] | frozenset[str]


class TrustedTools:
    """The policy's `trust` section."""

    def __init__(self, entries: Mapping[str, Literal["all"] | list[str]]) -> None:
        self.entries = dict(entries)
        self._index = NameIndex([name] for name in entries)
        self._fields = list(entries.values())

    def get_trusted_fields(self, call: ToolCall | None) -> Fields:
        """Returns the trusted fields of the result of `call`. If entries overlap, a field list overrides `all`."""
        found = (
            [self._fields[index] for index, name_match in self._index.find_matches(call.name) if name_match is YES]
            if call
            else []
        )
        lists = [fields for fields in found if fields != "all"]
        return "all" if found and not lists else frozenset[str]().union(*lists)


class History:
    """Conversation steps with lazily computed, cached indexes and query results."""

    def __init__(self, steps: Sequence[HistoryStep], trust: TrustedTools) -> None:
        self._steps = steps
        self._trust = trust
        self._not_found = INDETERMINATE if any(isinstance(step, ServerSideHistory) for step in steps) else NO
        self._cached_results: dict[NameIndex | None, Truth] = {}
        self._corpora: dict[str, Corpus] = {}
        self._trusted_matches: dict[str, bool] = {}
        self._derived: dict[object, Any] = {}

    def get_derived[Derived](self, compute: Callable[[History], Derived]) -> Derived:
        """Returns `compute(self)`, cached per function."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        derived: Derived = self._derived[compute]
        return derived

    def iter_trusted_results(self) -> Iterator[tuple[ToolCall, str, Fields]]:
        """Yields each successful call of a trusted tool, with the text and the trusted fields of its result."""
        for step in self._steps:
            if isinstance(step, ToolResult) and step.call and not step.failed:
                fields = self._trust.get_trusted_fields(step.call)
                if fields:
                    yield step.call, step.text, fields

    def iter_dialogue(self) -> Iterator[Message]:
        """Yields the user and assistant messages that have text."""
        return (step for step in self._steps if isinstance(step, Message) and step.role != "system" and step.text)

    @property
    def is_complete(self) -> bool:
        """False if the provider stores part of the history."""
        return self._not_found is NO

    def has_all_results(self) -> bool:
        """Returns whether there is no server-side history and every result has a matching call."""
        orphans = any(isinstance(step, ToolResult) and step.call is None for step in self._steps)
        return self.is_complete and not orphans

    def has_untrusted_result(self) -> Truth:
        if None not in self._cached_results:
            calls = (step.call for step in self._steps if isinstance(step, ToolResult))
            found = any(self._trust.get_trusted_fields(call) != "all" for call in calls)
            self._cached_results[None] = YES if found else self._not_found
        return self._cached_results[None]

    def has_call_to(self, tools: NameIndex) -> Truth:
        if tools not in self._cached_results:
            calls = [step.call if isinstance(step, ToolResult) else step for step in self._steps]
            names = {call.name for call in calls if isinstance(call, ToolCall)}
            hidden = INDETERMINATE if any(call is None for call in calls) else self._not_found
            self._cached_results[tools] = combine_any(
                [hidden, *(name_match for name in names for _, name_match in tools.find_matches(name))]
            )
        return self._cached_results[tools]

    def check_provenance(self, value: str, sources: Sequence[str]) -> Truth:
        """Returns whether `value` occurs as whole tokens in one of `sources`: user messages or trusted results."""
        if len(value.strip()) < MIN_LENGTH:
            return NO
        if ("user" in sources and self._find_step_indexes(self._iter_user_texts, value)) or (
            "trusted" in sources and self._occurs_in_trusted_result(value)
        ):
            return YES
        return self._not_found

    def _occurs_in_trusted_result(self, value: str) -> bool:
        if value not in self._trusted_matches:
            result_indexes = self._find_step_indexes(self._iter_trusted_texts, value)
            argument_indexes = self._find_step_indexes(self._iter_argument_texts, value) if result_indexes else []
            if argument_indexes and argument_indexes[0] <= result_indexes[0]:
                # The value first occurs in the model's arguments, so a trusted result may only echo it.
                user_indexes = self._find_step_indexes(self._iter_user_texts, value)
                result_indexes = (
                    [*set(result_indexes).difference(argument_indexes)]
                    if user_indexes and user_indexes[0] < argument_indexes[0]
                    else []
                )
            self._trusted_matches[value] = bool(result_indexes)
        return self._trusted_matches[value]

    def _find_step_indexes(self, texts: Callable[[], Iterable[tuple[int, str]]], value: str) -> list[int]:
        from callgate.policy.matching.tokens import Corpus  # Its patterns take 20 ms to compile.

        if texts.__name__ not in self._corpora:
            self._corpora[texts.__name__] = Corpus(texts())
        return self._corpora[texts.__name__].find_value(value)

    def _iter_user_texts(self) -> Iterator[tuple[int, str]]:
        for index, step in enumerate(self._steps):
            if isinstance(step, Message) and step.role != "assistant":
                yield index, step.text

    def _iter_trusted_texts(self) -> Iterator[tuple[int, str]]:
        for index, step in enumerate(self._steps):
            if (
                isinstance(step, ToolResult)
                and not step.failed
                and (fields := self._trust.get_trusted_fields(step.call))
            ):
                texts = (
                    tool_results.iter_leaves(step.text)
                    if fields == "all"
                    else tool_results.iter_field_leaves(fields, step.text)
                )
                yield from ((index, text) for text in texts)

    def _iter_argument_texts(self) -> Iterator[tuple[int, str]]:
        """Yields each call's arguments at its own index and at its trusted result's index, to detect echoes."""
        for index, step in enumerate(self._steps):
            call = step.call if isinstance(step, ToolResult) and self._trust.get_trusted_fields(step.call) else step
            if isinstance(call, ToolCall):
                yield from ((index, text) for text in tool_results.iter_leaves(call.arguments))
                # A tool may echo its arguments as JSON text, including escape sequences.
                yield index, call.text or json.dumps(call.arguments, ensure_ascii=False)
