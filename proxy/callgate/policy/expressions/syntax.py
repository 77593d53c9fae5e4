"""Reads and rewrites the syntax tree of a compiled expression.

The CEL library exposes the tree only as a serialized `cel.expr.CheckedExpr` and ships no Python classes for it.
`_MESSAGES` declares the required part of CEL's checked.proto and syntax.proto. Protobuf preserves all other fields.
"""

from collections.abc import Iterable
from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError

from callgate.policy.expressions.analysis import Node

_MESSAGES = {
    "Any": {2: "Checked value"},
    "Checked": {3: "repeated TypeEntry types", 4: "Expr expr"},
    "TypeEntry": {1: "int64 id", 2: "Type type"},
    "Type": {14: "bytes optional"},
    "Expr": {3: "Constant const", 4: "Ident ident", 5: "Select select", 6: "Call call", 7: "List list", 8: "Map map"}
    | {2: "int64 id", 9: "Loop loop"},
    "Constant": {2: "bool flag", 3: "int64 int", 4: "uint64 uint", 5: "double double", 6: "string text"},
    "Ident": {1: "string name"},
    "Select": {1: "Expr operand", 2: "string field", 3: "bool test_only"},
    "Call": {1: "Expr target", 2: "string function", 3: "repeated Expr args"},
    "List": {1: "repeated Expr elements", 2: "repeated int32 optional_indices"},
    "Map": {2: "repeated Entry entries"},
    "Entry": {3: "Expr key", 4: "Expr value", 5: "bool is_optional"},
    "Loop": {1: "string iter_var", 2: "Expr range", 3: "string accu_var", 4: "Expr init", 5: "Expr condition"}
    | {6: "Expr step", 7: "Expr result", 8: "string iter_var2"},
}
_JSON_TYPES = {"flag": bool, "int": float, "uint": float, "double": float, "text": str}
_MAY_RETURN_NAN = ("double", "_+_", "_-_", "_*_", "_/_", "math.sqrt")
_TAKE_AN_OPTIONAL = ("_[_]", "_[?_]", "_?._", "hasValue", "value", "orValue")

SUBSTRING = "@substring"
_NAN_ERROR = "@nan"
"""A variable that is never bound, so that reading it is an evaluation error."""
_LAZY_BINDING = "#unused"
_EAGER_BINDING = "@unused"
"""The iteration variable of a binding's loop, by which the library decides whether to evaluate it lazily.

An `exists` or `all` that ends early leaves an element in its variable's slot, and a later lazy binding takes that
element for its own value. Only the outermost bindings, whose slots are never shared, can therefore be lazy.
"""


def _build_message_class() -> Any:
    types = descriptor_pb2.FieldDescriptorProto
    file: Any = descriptor_pb2.FileDescriptorProto(name="cel.proto")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            *repeated, kind, name = declaration.split()
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            label = types.LABEL_REPEATED if repeated else types.LABEL_OPTIONAL
            message.field.add(name=name, number=number, label=label, **typed)
    return message_factory.GetMessages([file])["Any"]


_Any = _build_message_class()


def read_and_patch(serialized: bytes, binding_names: Iterable[str]) -> tuple[Node, bytes]:
    """Returns the tree of `serialized`, and a copy in which NaN is an error, `substring` calls `SUBSTRING`, and each
    NAME in `binding_names` is bound lazily to the function `@NAME`. Raises ValueError for a misplaced optional.
    """
    try:
        message = _Any.FromString(serialized)
        root = message.value.expr
        optional_ids = {entry.id for entry in message.value.types if entry.type.HasField("optional")}
        tree = _TreeReader(optional_ids).read_node(root)
        for name in binding_names:
            _replace_with_binding(root, name, {"call": {"function": f"@{name}"}}, root, _LAZY_BINDING)
        patched = message.SerializeToString()
        _Any.FromString(patched)  # Patches add nesting, and the library applies this depth limit only at the first use.
    except DecodeError:
        raise ValueError("it is nested too deeply; move a part of it to `let`") from None
    return tree, patched


class _TreeReader:
    def __init__(self, optional_ids: set[int]) -> None:
        self._optional_ids = optional_ids

    def read_node(self, expr: Any, parent_function: str = "", *, may_be_optional: bool = False) -> Node:
        """Converts `expr` to a `Node`, and then patches `expr` in place."""
        is_optional = expr.id in self._optional_ids
        if is_optional and not may_be_optional:  # The library crashes when it converts an optional to Python.
            raise ValueError("an optional value must end in `orValue(…)`, `value()` or `hasValue()`")
        kind, body = expr.ListFields()[-1]
        match kind.name:
            case "const":
                literal_type = next((_JSON_TYPES[field.name] for field, _ in body.ListFields()), None)
                return Node("literal", body.text, literal_type=literal_type)
            case "ident":
                return Node("variable", body.name.removeprefix("."))
            case "select":
                field = Node("field", body.field, (self.read_node(body.operand, may_be_optional=True),))
                return Node("call", "has", (field,)) if body.test_only else field
            case "call":
                return self._read_call(expr, parent_function, is_optional=is_optional)
            case "list":
                parts = [(part, index in body.optional_indices) for index, part in enumerate(body.elements)]
            case "map":
                parts = [
                    part for entry in body.entries for part in ((entry.key, False), (entry.value, entry.is_optional))
                ]
            case _:
                parts = [(body.range, False)]
                parts += [(part, True) for part in (body.step, body.condition, body.init, body.result)]
        children = tuple(self.read_node(part, may_be_optional=is_allowed) for part, is_allowed in parts)
        if kind.name == "loop":
            bound_names = (body.accu_var, body.iter_var, body.iter_var2)
            if body.iter_var == _LAZY_BINDING:
                body.iter_var = _EAGER_BINDING
            return Node("loop", "", children, None, bound_names)
        return Node("collection", children=children)

    def _read_call(self, expr: Any, parent_function: str, *, is_optional: bool) -> Node:
        call = expr.call
        name = call.function
        operands = [call.target, *call.args] if call.HasField("target") else call.args
        takes_optionals = name in ("_==_", "_!=_") or (is_optional and name in ("or", "_?_:_"))
        children = tuple(
            self.read_node(operand, name, may_be_optional=takes_optionals or (index == 0 and name in _TAKE_AN_OPTIONAL))
            for index, operand in enumerate(operands)
        )
        if name == "substring" and len(call.args) == 2:
            call.function = SUBSTRING
        elif name in _MAY_RETURN_NAN and parent_function not in _MAY_RETURN_NAN:  # NaN propagates outward.
            _add_nan_guard(expr)
        return Node("call", name, children)


def _add_nan_guard(expr: Any) -> None:
    """Replaces `expr` with the expansion of `cel.bind(v, expr, v == v ? v : _NAN_ERROR)`."""
    value = {"ident": {"name": "@value"}}
    is_number = {"call": {"function": "_==_", "args": [value, value]}}
    result = {"call": {"function": "_?_:_", "args": [is_number, value, {"ident": {"name": _NAN_ERROR}}]}}
    _replace_with_binding(expr, "@value", expr, result, _EAGER_BINDING)


def _replace_with_binding(expr: Any, name: str, initializer: Any, result: Any, iteration_variable: str) -> None:
    """Replaces `expr` with the expansion of `cel.bind(name, initializer, result)`."""
    loop = {"iter_var": iteration_variable, "range": {"list": {}}, "condition": {"const": {"flag": False}}}
    loop |= {"accu_var": name, "init": initializer, "step": {"ident": {"name": name}}, "result": result}
    expr.CopyFrom(type(expr)(loop=loop))
