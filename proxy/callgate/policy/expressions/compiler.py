"""Compiles CEL expressions. Every compilation error is raised as ValueError."""

import functools
import importlib
import operator
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from cel_expr_python import cel

from callgate.policy.expressions.analysis import Node
from callgate.policy.expressions.callbacks import resolve_name
from callgate.policy.expressions.namespace import Namespace
from callgate.policy.expressions.syntax import SUBSTRING, read_and_patch
from callgate.yamlfile import format_suggestion

_OBJECT = cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
# CEL treats a dotted name as one variable, so the compiler can type-check each of them.
VARIABLES = {
    "tool": cel.Type.STRING,
    "args": _OBJECT,
    "annotations": cel.Type.Map(cel.Type.STRING, cel.Type.BOOL),
    "caller.user": cel.Type.STRING,
    "caller.roles": cel.Type.List(cel.Type.STRING),
    "caller.claims": _OBJECT,
    "approver.user": cel.Type.STRING,
    "approver.roles": cel.Type.List(cel.Type.STRING),
    "approver.claims": _OBJECT,
    "results": cel.Type.List(_OBJECT),
    "messages": cel.Type.List(cel.Type.Map(cel.Type.STRING, cel.Type.STRING)),
    "now": cel.Type.TIMESTAMP,
}
_TYPES = {
    "bool": cel.Type.BOOL,
    "int": cel.Type.INT,
    "float": cel.Type.DOUBLE,
    "str": cel.Type.STRING,
    "list": cel.Type.List(cel.Type.DYN),
    "dict": _OBJECT,
}
_SCALAR_TYPES = [getattr(cel.Type, name) for name in ("BOOL", "INT", "DOUBLE", "STRING", "TIMESTAMP", "DURATION")]
_BINDING_TYPES = {each.name(): each for scalar in _SCALAR_TYPES for each in (scalar, cel.Type.List(scalar))}
"""The static types that a `let` entry keeps. The library converts a timestamp or duration only if it is declared."""
_EXTENSION_PATTERNS = {
    "strings": re.compile(r"\b(?!has\b)\w++(?:\s|//.*)*+\("),
    "bindings": re.compile(r"\bbind\b"),
    "lists": re.compile(r"\b(?:lists|distinct|flatten|reverse|slice|sort|sortBy)\b"),
    "math": re.compile(r"\bmath\b"),
    "optional": re.compile(r"[.\[{,]\s*\?|\b(?:optional|first|last)\b"),
}
"""Each extension takes about 4 MB, so it is imported only for an expression that matches its pattern."""
_ARITHMETIC = {"_+_": operator.add, "_-_": operator.sub, "_*_": operator.mul, "_/_": operator.truediv}
_COMPARISONS = ("_<_", "_<=_", "_>_", "_>=_", "_==_", "_!=_")
_TAKE_A_TIME_ZONE = re.compile(r"get(?:Date|DayOf\w+|FullYear|Month|Hours|Minutes|Seconds|Milliseconds)")
_COMPILER_ERROR = re.compile(r"<input>:-?\d+:-?\d+: (.*?)(?: \(in container ''\))?(?: \[\w+\])?$", re.MULTILINE)
_HAS_A_VARIABLE = re.compile(r"\bhas\(\s*((?:caller|approver|vars)\.\w+)\s*\)")


class CompiledExpression(NamedTuple):
    load_program: Callable[[], cel.Expression]
    """Builds the executable program, which a rule that is never evaluated does not need."""
    tree: Node
    type_name: str


class _Declarations(NamedTuple):
    """What an expression needs from its environment, besides `VARIABLES`."""

    extensions: tuple[str, ...] = ()
    variable_types: tuple[tuple[str, str], ...] = ()
    binding_types: tuple[tuple[str, str], ...] = ()
    lookup_arities: tuple[tuple[str, int], ...] = ()


def compile_expression(
    text: str, variables: Mapping[str, Any], namespace: Namespace, result_types: tuple[str, ...]
) -> CompiledExpression:
    """Compiles `text`. `variables` holds its `vars.NAME` values, `namespace` its `let` entries and lookups, and
    `result_types` the permitted CEL result types.
    """
    if found := _HAS_A_VARIABLE.search(text):  # The library would return the variable's value instead of a boolean.
        raise ValueError(f"`has` is for a field, such as `has(caller.claims.team)`, and `{found[1]}` is a variable")
    declarations = _Declarations(
        tuple(name for name, pattern in _EXTENSION_PATTERNS.items() if pattern.search(text)),
        tuple((name, type(value).__name__) for name, value in variables.items()),
        tuple((name, binding.type_name) for name, binding in namespace.bindings.items()),
        tuple((name, len(lookup.parameters)) for name, lookup in namespace.lookups.items()),
    )
    checker, runtime = _get_environments(declarations)
    try:
        program = checker.compile(text)
    except RuntimeError as error:
        raise ValueError(_extract_error_cause(str(error), namespace)) from None
    type_name = program.return_type().name()
    kind = type_name.partition("<")[0].lower()
    if result_types and kind not in (*result_types, "dyn"):
        raise ValueError(f"its result has type {kind}; expected {' or '.join(result_types)}")
    tree, patched = read_and_patch(program.serialize(), namespace.bindings)
    _validate_literals(tree, variables)
    return CompiledExpression(functools.partial(runtime.deserialize, patched), tree, type_name)


@functools.lru_cache(maxsize=256)
def _get_environments(declarations: _Declarations) -> tuple[cel.Env, cel.Env]:
    """Returns the type-checking and runtime environments, shared by expressions that have the same `declarations`.

    Standard CEL rejects `2 * 1.5` and `1.5 < 2`, but in JSON the model chooses between `2` and `2.0`.
    """
    int_type, double, string = cel.Type.INT, cel.Type.DOUBLE, cel.Type.STRING
    pairs = ([int_type, double], [double, int_type])
    functions = [
        cel.FunctionDecl(name, [cel.Overload(name + pair[0].name(), double, pair, impl=run) for pair in pairs])
        for name, run in _ARITHMETIC.items()
    ]
    substring = cel.Overload(SUBSTRING, string, [string, int_type, int_type], is_member=True, impl=_get_substring)
    functions.append(cel.FunctionDecl(SUBSTRING, [substring]))
    # The runtime implements mixed comparisons and rejects a second declaration; the type checker needs one.
    signatures = dict.fromkeys(_COMPARISONS, pairs) | {
        "@in": tuple([one, cel.Type.List(other)] for one, other in pairs)
    }
    comparisons = [
        cel.FunctionDecl(name, [cel.Overload(name + pair[0].name(), cel.Type.BOOL, pair) for pair in overloads])
        for name, overloads in signatures.items()
    ]
    dyn = cel.Type.DYN
    total = cel.Overload("sum", dyn, [cel.Type.List(dyn)], is_member=True, impl=_sum_numbers)
    functions.append(cel.FunctionDecl("sum", [total]))
    types = VARIABLES | {name: _TYPES[kind] for name, kind in declarations.variable_types}
    for name, kind in declarations.binding_types:
        types[name] = _BINDING_TYPES.get(kind, dyn)
        functions.append(_declare_callback(f"@{name}", name, types[name], 0))
    functions += [_declare_callback(name, name, dyn, arity) for name, arity in declarations.lookup_arities]
    extensions = [cel.CelExtension("callgate", functions), *map(_load_extension, declarations.extensions)]
    return (
        cel.NewEnv(variables=types, extensions=[*extensions, cel.CelExtension("comparisons", comparisons)]),
        cel.NewEnv(variables=types, extensions=extensions),
    )


def _load_extension(name: str) -> Any:
    return getattr(importlib.import_module(f"cel_expr_python.ext.ext_{name}"), f"Ext{name.title()}")()


def _declare_callback(function: str, name: str, result_type: cel.Type, arity: int) -> cel.FunctionDecl:
    """Declares `function`, which returns the value of the `let` entry or lookup `name`."""
    callback = functools.partial(resolve_name, name)
    overload = cel.Overload(f"{function}@callgate", result_type, [cel.Type.DYN] * arity, impl=callback)
    return cel.FunctionDecl(function, [overload])


def _sum_numbers(numbers: list[Any]) -> int | float:
    """Returns the sum of `numbers` in decimal arithmetic, so that `[0.1, 0.2].sum() == 0.3`."""
    types = set(map(type, numbers))
    if not types <= {int, float}:
        raise ValueError("No matching overloads for `sum`")
    return float(sum(Decimal(str(number)) for number in numbers)) if float in types else sum(numbers)


def _get_substring(text: str, start: int, end: int) -> str:
    """Replaces the library's `substring(start, end)`, which rejects `end == size(text)`."""
    if not 0 <= start <= end <= len(text):
        raise ValueError("substring index out of range")
    return text[start:end]


def _extract_error_cause(message: str, namespace: Namespace) -> str:
    found = _COMPILER_ERROR.search(message)
    cause = found[1] if found else message.partition("\n")[0]
    if unknown := re.fullmatch(r"undeclared reference to '(.*)'", cause):
        if lookup := namespace.lookups.get(unknown[1]):
            return f"the lookup `{lookup.name}` is called as {lookup.name}({', '.join(lookup.parameters)})"
        return f"unknown name `{unknown[1]}`{format_suggestion(unknown[1], [*VARIABLES, 'vars.NAME'])}"
    return cause


def _validate_literals(tree: Node, variables: Mapping[str, Any]) -> None:
    """Evaluates each literal pattern, timestamp, duration and time zone once, since the compiler does not validate
    them.
    """
    for call in tree.walk_nodes():
        if call.kind != "call" or not call.children:
            continue
        last = call.children[-1]
        text = last.name if last.literal_type is str else variables.get(last.name)
        if not isinstance(text, str):
            continue
        if call.name in ("timestamp", "duration"):
            probe = f"{call.name}(tool)"
        elif call.name == "matches":
            probe = "''.matches(tool)"
        elif _TAKE_A_TIME_ZONE.fullmatch(call.name):
            probe = "timestamp(0).getHours(tool)"
        else:
            continue
        outcome = _get_environments(_Declarations())[1].compile(probe).eval(data={"tool": text})
        if outcome.type() == cel.Type.ERROR:
            raise ValueError(f"`{call.name}`: {outcome.value().partition(': ')[2]}")
