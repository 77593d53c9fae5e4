"""A compiled CEL expression and its evaluation for a call."""

import functools
import json
import math
import re
from datetime import UTC, datetime
from typing import Any

from callgate.policy.evaluation.context import Evaluation
from callgate.policy.expressions.analysis import ExpressionAnalysis
from callgate.policy.expressions.callbacks import ERROR_PREFIX, NameResolver, current_resolver
from callgate.policy.expressions.history_entries import HistoryEntries, collect_messages, collect_trusted_results
from callgate.policy.expressions.inputs import TOO_COSTLY, DataSize, IndeterminateError, measure_data, select_arguments
from callgate.policy.expressions.namespace import Namespace, find_names
from callgate.text import escape_unprintable

MAX_CHARACTERS = 10_000
MAX_ITERATIONS = 10_000
"""The CEL library's iteration limit, shared by all loops of one evaluation."""
MAX_WORK = 200_000_000
"""The maximum number of characters that one evaluation may read. The slowest operations then take about a second."""
CHARACTERS_COMPARED_AT_ONCE = 32
MAX_INLINE_SIZE = 1024
UNBOUND_VARIABLE_CAUSES = {
    "results": "it depends on results that the request does not show in full",
    "messages": "it depends on messages that the request does not show in full",
    "annotations": "the tool's annotations are not known",
    "now": "no time is given",
    "caller": "the caller has no identity",
}

_HISTORY_COLLECTORS = {"results": collect_trusted_results, "messages": collect_messages}


class Expression:
    def __init__(
        self, text: str, namespace: Namespace, result_types: tuple[str, ...] = (), *, has_approver: bool = False
    ) -> None:
        """Compiles `text`, whose type must be in `result_types` if any are given. Raises ValueError if invalid."""
        from callgate.policy.expressions.compiler import compile_expression

        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"it is longer than {MAX_CHARACTERS:,} characters")
        self.text = escape_unprintable(" ".join(text.split()), 300)
        """The expression as displayed in a reason."""
        names = find_names(text)
        # The library accepts only built-in types, and a path variable is a subclass of `str`.
        values = {name: namespace.get_variable(name[5:]) for name in names if name.startswith("vars.")}
        self._constants: dict[str, Any] = json.loads(json.dumps(values)) if values else {}
        bindings = {name: namespace.bindings[name] for name in names if name in namespace.bindings}
        lookups = {name: namespace.lookups[name] for name in names if name in namespace.lookups}
        self._namespace = Namespace(namespace.get_variable, lookups, bindings)
        self._has_definitions = bool(bindings or lookups)
        self.source = text
        self.variables: dict[str, Any] = dict(self._constants)
        """The definition of each `vars.NAME`, `let.NAME` and `lookups.NAME` that it reads, directly or not."""
        self.variables |= {
            f"lookups.{name}": each.entry.model_dump(exclude_none=True) for name, each in lookups.items()
        }
        for name, binding in bindings.items():
            self.variables |= binding.variables | {f"let.{name}": binding.source}

        self._load_program, tree, self.type_name = compile_expression(
            text, self._constants, self._namespace, result_types
        )
        analyses = {name: binding._analysis for name, binding in bindings.items()}
        self._analysis: ExpressionAnalysis = ExpressionAnalysis(tree, self._constants, analyses, lookups)
        try:
            self._constants_size = measure_data(self._constants)
        except IndeterminateError as error:
            raise ValueError(f"in its variables, {error}") from None

        read = self._analysis.variables
        if has_approver and read & _HISTORY_COLLECTORS.keys():
            raise ValueError("`results` and `messages` are not available in `approvers`")
        self.reads_annotations: bool = "annotations" in read or any(
            each.reads_annotations for each in bindings.values()
        )
        if has_approver and self.reads_annotations:
            raise ValueError("`annotations` is not available in `approvers`")
        if not has_approver and any(name.startswith("approver.") for name in read):
            raise ValueError("`approver` is available only in the `if` of `approvers`")
        self.reads_arguments = "args" in read
        self.reads_only_caller = all(name.startswith("caller.") for name in read)
        self._reads_only_arguments = read <= {"args", *self._constants} and not lookups
        self._history_variables = [name for name in _HISTORY_COLLECTORS if name in read]
        self.reads_lookups = any(name.startswith("lookups.") for name in self.variables)
        self.is_slow: bool = (
            self._analysis.loop_depth > 0
            or self._analysis.makes_lists
            or self._constants_size.size > MAX_INLINE_SIZE
            or bool(self._history_variables)
            or any(binding.is_slow for binding in bindings.values())
        )

    def evaluate_call(self, evaluation: Evaluation) -> Any:
        """Returns `get_value(evaluation)`. If that lacks lookups, adds them to `evaluation.inputs`."""
        try:
            return self.get_value(evaluation)
        except IndeterminateError as error:
            evaluation.inputs.missing_lookups += error.missing_lookups
            raise

    def get_value(self, evaluation: Evaluation) -> Any:
        """Returns the value, memoized per call. Raises `IndeterminateError` if it cannot be determined."""
        memo = evaluation.memo
        if self._memo_key not in memo:
            try:
                memo[self._memo_key] = self._compute_value(evaluation)
            except IndeterminateError as error:
                memo[self._memo_key] = IndeterminateError(str(error), error.missing_lookups)
            except Exception as error:  # noqa: BLE001  (fail closed: any exception is indeterminate)
                cause = TOO_COSTLY if "Iteration budget" in str(error) else "it could not be evaluated"
                memo[self._memo_key] = IndeterminateError(cause)
        value = memo[self._memo_key]
        if isinstance(value, IndeterminateError):  # Raising a copy keeps the traceback's frames out of `memo`.
            raise IndeterminateError(str(value), value.missing_lookups)
        return value

    def _compute_value(self, evaluation: Evaluation) -> Any:
        data = self._collect_inputs(evaluation)
        if self._reads_only_arguments and not data.get("args"):
            return self._value_without_arguments
        input_size = measure_data(data)
        data |= self._constants
        history: dict[str, HistoryEntries] = {}
        history_size = DataSize()
        for name in self._history_variables:
            evaluation.inputs.flags.add(name)
            history[name] = entries = evaluation.read_history().get_derived(_HISTORY_COLLECTORS[name])
            history_size.merge_size(entries.extent)
            history_size.merge_size(DataSize(longest_collection=len(entries.entries)))
        self._enforce_cost_limit(input_size, history_size)
        if not self._has_definitions:
            return self._run_with_history(data, history)

        def add_input(size: DataSize) -> None:
            (input_size if self._analysis.rereads_definitions else history_size).merge_size(size)
            input_size.merge_size(DataSize(longest_text=size.longest_text))
            self._enforce_cost_limit(input_size, history_size)

        resolver = NameResolver(self._namespace, evaluation, add_input)
        with current_resolver.set(resolver):
            try:
                return self._run_with_history(data, history)
            except IndeterminateError as error:
                raise IndeterminateError(str(error), tuple(resolver.missing_lookups)) from None

    def _run_with_history(self, data: dict[str, Any], history: dict[str, HistoryEntries]) -> Any:
        if not history:
            return self._run_program(data)
        value = self._run_program(data | {name: each.entries for name, each in history.items()})
        conclusive = {
            name: each.entries
            for name, each in history.items()
            if each.complete or (isinstance(value, bool) and value is self._analysis.monotonic_results[name])
        }
        # Evaluation without a variable succeeds if the value does not depend on it, as in `true || …`.
        return value if len(conclusive) == len(history) else self._run_program(data | conclusive)

    @functools.cached_property
    def _program(self) -> Any:
        return self._load_program()

    @functools.cached_property
    def _memo_key(self) -> tuple[str, str, str]:
        return "expression", self.source, json.dumps(self.variables)

    @functools.cached_property
    def _value_without_arguments(self) -> Any:
        """The cached value for calls that have none of the arguments it reads, which is the common case."""
        self._enforce_cost_limit(DataSize(), DataSize())
        return self._run_program({"args": {}, **self._constants})

    def _collect_inputs(self, evaluation: Evaluation) -> dict[str, Any]:
        """Returns the CEL variables. Unknown ones are omitted, which is an error only if the value depends on them."""
        analysis = self._analysis
        data: dict[str, Any] = {"tool": evaluation.call.name}
        if self.reads_arguments:
            for name in ["."] if analysis.reads_all_arguments else analysis.arguments:
                evaluation.inputs.arguments["." if "." in name else name] = None
            data["args"] = select_arguments(analysis, evaluation.call.arguments)
        if analysis.variables & {"caller.user", "caller.roles"} and (identity := evaluation.read_identity()):
            data["caller.user"] = identity.user
            data["caller.roles"] = list(identity.roles)
        if "caller.claims" in analysis.variables and (claims := evaluation.read_claims()) is not None:
            data["caller.claims"] = dict(claims)
        if "annotations" in analysis.variables and (hints := evaluation.read_annotations()):
            data["annotations"] = hints
        if approver := evaluation.context.approver:
            data["approver.user"] = approver.user
            data["approver.roles"] = list(approver.roles)
            data["approver.claims"] = dict(approver.claims)
        if "now" in analysis.variables and (now := evaluation.read_time()) is not None:
            data["now"] = datetime.fromtimestamp(now, UTC)
        return data

    def _enforce_cost_limit(self, input_size: DataSize, history_size: DataSize) -> None:
        """Raises if the worst-case cost exceeds MAX_WORK. Evaluation cannot be interrupted, and each iteration may read
        all data.
        """
        analysis = self._analysis
        lengths = [extent.longest_collection for extent in (input_size, history_size, self._constants_size)]
        longest = MAX_ITERATIONS if analysis.makes_lists else max(*lengths, analysis.longest_literal, 1)
        longest = max(longest, history_size.longest_collection)
        # A single loop over `results` reads each entry once, regardless of their count.
        depth_over_results = analysis.loop_depth if analysis.rereads_results else max(analysis.loop_depth - 1, 0)
        work = min(longest**analysis.loop_depth, MAX_ITERATIONS) * (input_size.size + self._constants_size.size)
        work += min(longest**depth_over_results, MAX_ITERATIONS) * history_size.size
        if analysis.searches:
            work *= 1 + input_size.longest_text // CHARACTERS_COMPARED_AT_ONCE
        if work > MAX_WORK:
            raise IndeterminateError(TOO_COSTLY)

    def _run_program(self, data: dict[str, Any]) -> Any:
        outcome = self._program.eval(data=data)
        if outcome.type().name() == "ERROR":
            raise IndeterminateError(self._describe_error(outcome.value()))
        value = outcome.plain_value()
        if isinstance(value, float) and not math.isfinite(value):
            raise IndeterminateError("a number is out of range")
        return value

    def _describe_error(self, message: str) -> str:
        """Maps a library error `message`, which may quote a value, to text that has only names from the expression."""
        if message.startswith(ERROR_PREFIX):
            return message.removeprefix(ERROR_PREFIX)
        if missing := re.search(r'Key not found in map : "?(.*?)"?$', message):
            return (
                f"`{escape_unprintable(missing[1])}` is missing"
                if missing[1] in self._analysis.names
                else "a key is missing"
            )
        if unknown := re.search(r'No value with name "(results|messages|annotations|now|caller)', message):
            return UNBOUND_VARIABLE_CAUSES[unknown[1]]
        if "Applying SELECT to non-message type" in message:
            return "it reads a field of null or of a value that is not an object"
        if 'No value with name "@nan"' in message:
            return "a number is NaN"
        if "No matching overloads" in message:
            return "a value has the wrong type"
        return "it could not be evaluated"
