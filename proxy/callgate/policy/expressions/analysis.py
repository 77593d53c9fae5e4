"""Static analysis of an expression: the inputs that it reads, and how its cost scales."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from callgate.calls import HINT_DEFAULTS
from callgate.yamlfile import format_suggestion

RESULT_FIELDS = ("tool", "args", "value")
HISTORY_VARIABLES = ("results", "messages")
SEARCHES = ("contains", "indexOf", "lastIndexOf")
NEED_FIXED_OPERANDS = ("matches", "replace", "split", "join")
"""With a model-supplied operand, these functions have no useful time or memory bound."""
RETURN_AN_OPERAND = ("_?_:_", "dyn", "value", "orValue", "or", "optional.of", "optional.ofNonZeroValue")


class Node(NamedTuple):
    kind: Literal["literal", "variable", "field", "call", "collection", "loop"]
    name: str = ""
    """The text of a literal, or the name of a variable, field or function."""
    children: tuple[Node, ...] = ()
    """A method's receiver comes first. A loop has its range, step, condition, initializer and result, in that order."""
    literal_type: type | None = None
    bound_names: tuple[str, ...] = ()
    """A loop's accumulator, followed by its iteration variables."""

    @property
    def is_binding(self) -> bool:
        """True for the expansion of `cel.bind`, which is a loop without iterations."""
        return "#unused" in self.bound_names

    def walk_nodes(self) -> list[Node]:
        """Returns this node and its descendants, in breadth-first order."""
        nodes = [self]
        for node in nodes:
            nodes += node.children
        return nodes


class ExpressionAnalysis:
    def __init__(
        self,
        tree: Node,
        constants: Mapping[str, Any],
        bindings: Mapping[str, ExpressionAnalysis],
        lookup_names: Collection[str],
    ) -> None:
        """Analyzes `tree`. `constants` holds the value of each `vars.NAME`, and `bindings` each `let` entry."""
        self._constants: dict[str, Any] = dict(constants)
        self._bindings: dict[str, ExpressionAnalysis] = dict(bindings)
        for binding in bindings.values():  # The value sources of a `let` entry refer to its names.
            self._constants |= binding._constants
            self._bindings |= binding._bindings
        self._lookup_names = lookup_names
        self.variables: set[str] = set()
        self.arguments: dict[str, None] = {}
        """The top-level argument names that the expression reads."""
        self.reads_all_arguments = False
        self.compared_with: defaultdict[str, set[type]] = defaultdict(set)
        """Maps each field name to the types of the constants that it is compared with."""
        self.elements_compared_with: defaultdict[str, set[type]] = defaultdict(set)
        """The same for the elements of a field that is a list."""
        self.loop_depth = 0
        self.rereads_results = False
        """True if `results` or `messages` is used other than as the range of an outermost loop."""
        self.rereads_definitions = False
        """True if a loop's body may read a `let` entry or a lookup."""
        self._visit_node(tree, {})
        self._value_sources: list[Node] = self._find_value_sources(tree, {})

        nodes = tree.walk_nodes()
        calls = [node for node in nodes if node.kind == "call"]
        self.names = {node.name for node in nodes if node.kind in ("field", "literal")}
        """Every string that could be a field name."""
        self.longest_literal = max((len(node.children) for node in nodes if node.kind == "collection"), default=0)
        self.makes_lists = any(call.name in ("split", "flatten", "lists.range") for call in calls)
        self.searches = any(call.name in SEARCHES and not _is_constant(call.children[1]) for call in calls)
        """True if it searches for a non-constant substring."""
        self.monotonic_results = {
            name: _find_monotonic_result(tree, name) for name in HISTORY_VARIABLES if name in self.variables
        }
        """For `results` and `messages`, the boolean value that additional entries cannot change, if there is one."""
        for name in sorted(self.variables & bindings.keys()):
            self._merge_arguments(bindings[name])
        for call in calls:
            if call.name in NEED_FIXED_OPERANDS and not all(map(_is_constant, call.children[1:])):
                raise ValueError(f"`{call.name}` takes only literals and `vars`, so that its cost is bounded")
            if call.name == "lists.range" and not _is_bounded_count(call.children[0]):
                raise ValueError("`lists.range` takes only literals, `vars` and `size()`, so that its cost is bounded")

    def _merge_arguments(self, binding: ExpressionAnalysis) -> None:
        """Adds the arguments that `binding` reads, since this expression may select or compare their fields."""
        self.variables |= binding.variables & {"args"}
        self.arguments |= binding.arguments
        self.reads_all_arguments |= binding.reads_all_arguments
        self.names |= binding.names

    def _visit_node(self, node: Node, loops: dict[str, Node], depth: int = 0) -> None:
        """Records the inputs of `node`. `loops` maps each loop variable in scope to its range."""
        if access := _match_field_access(node):
            parent, name = access
            if _is_variable(parent, "args"):
                self.variables.add("args")
                self.arguments[name] = None
                return
            if _is_variable(parent, "annotations") and name not in HINT_DEFAULTS:
                raise ValueError(f"`annotations` has no `{name}`; it has {', '.join(HINT_DEFAULTS)}")
            is_result = parent.kind == "variable" and _is_variable(loops.get(parent.name, parent), "results")
            if is_result and name not in RESULT_FIELDS:
                raise ValueError(f"a result has no `{name}`{format_suggestion(name, RESULT_FIELDS)}")
        if node.kind == "loop":
            self._visit_loop(node, loops, depth)
            return
        if node.kind == "variable" and node.name not in loops:
            self.variables.add(node.name)
            self.reads_all_arguments |= node.name == "args"
            self.rereads_results |= node.name in HISTORY_VARIABLES
        if node.name in (self._bindings if node.kind == "variable" else self._lookup_names):
            self.rereads_definitions |= depth > 0
        if node.kind == "call" and node.name == "distinct":  # It compares every pair of elements.
            self.loop_depth = max(self.loop_depth, depth + 1)
            self.rereads_definitions = True
        if node.kind == "call" and node.name in ("_==_", "_!=_"):
            left, right = (self._find_value_sources(operand, loops) for operand in node.children)
            if all(map(_is_constant, left)) or all(map(_is_constant, right)):
                self._record_comparison(left, right, loops)
        elif node.kind == "call" and node.name == "@in":
            value, collection = node.children
            members = list(self._iter_members(collection, loops))
            values = self._find_value_sources(value, loops)
            self._record_comparison(values, members, loops)
            for each in values:
                self._record_element_comparison(collection, self._get_constant_types(each), loops)
        for child in node.children:
            self._visit_node(child, loops, depth)

    def _visit_loop(self, loop: Node, loops: dict[str, Node], depth: int) -> None:
        for name in loop.bound_names:
            if name in ("tool", "args", "caller", "results", "now", "vars"):
                raise ValueError(f"`{name}` is reserved; rename the loop variable")
        loop_range, step, condition, initializer, result = loop.children
        accumulator, *iterators = loop.bound_names
        self.loop_depth = max(self.loop_depth, depth + (not loop.is_binding))
        self.rereads_definitions |= loop.is_binding
        if loop_range.kind == "variable" and loop_range.name in HISTORY_VARIABLES and depth == 0:
            self.variables.add(loop_range.name)
        else:
            self._visit_node(loop_range, loops, depth)
        self._visit_node(initializer, loops, depth)
        loops = loops | {accumulator: loop}
        self._visit_node(result, loops, depth)
        for body in (step, condition):
            self._visit_node(body, loops | dict.fromkeys(iterators, loop_range), depth + 1)

    def _record_comparison(self, left: list[Node], right: list[Node], loops: dict[str, Node]) -> None:
        """Records, for each field among the sources `left` and `right`, the constant types on the other side."""
        for sources, others in ((left, right), (right, left)):
            types = {kind for other in others for kind in self._get_constant_types(other)}
            for source in sources if types else ():
                access = None if source.name == "@in" else _match_field_access(source)
                if access and not _is_constant(source) and not _is_variable(access[0], "caller.claims"):
                    self.compared_with[access[1]] |= types
                elif not access and source.kind == "call" and source.name in ("_[_]", "_[?_]"):
                    self._record_element_comparison(source.children[0], types, loops)
                elif source.kind == "variable" and source.name in loops:
                    outer_loops = {name: each for name, each in loops.items() if name != source.name}
                    self._record_element_comparison(loops[source.name], types, outer_loops)

    def _record_element_comparison(self, collection: Node, types: set[type], loops: dict[str, Node]) -> None:
        """Records that the elements of each field among the sources of `collection` are compared with `types`."""
        for source in self._find_value_sources(collection, loops) if types else ():
            access = _match_field_access(source)
            if access and not _is_constant(source) and not _is_variable(access[0], "caller.claims"):
                self.elements_compared_with[access[1]] |= types

    def _find_value_sources(self, node: Node, loops: dict[str, Node]) -> list[Node]:
        """Returns the nodes whose value `node` may have, through `let`, `cel.bind`, conditionals and optionals."""
        if node.kind == "variable" and (loop := loops.get(node.name)):
            outer_loops = {name: each for name, each in loops.items() if name != node.name}
            return self._find_value_sources(loop.children[3], outer_loops) if loop.is_binding else [node]
        if node.kind == "variable" and node.name in self._bindings:
            return self._bindings[node.name]._value_sources
        if node.is_binding:
            return self._find_value_sources(node.children[4], loops | {node.bound_names[0]: node})
        if node.kind == "call" and node.name in RETURN_AN_OPERAND:
            operands = node.children[1:] if node.name == "_?_:_" else node.children
            return list(
                {id(each): each for part in operands for each in self._find_value_sources(part, loops)}.values()
            )
        return [node]

    def _get_constant_types(self, node: Node) -> set[type]:
        if node.kind == "variable" and node.name in self._constants:
            return {get_json_type(self._constants[node.name])}
        return {node.literal_type} if node.literal_type else set()

    def _iter_members(self, collection: Node, loops: dict[str, Node]) -> Iterator[Node]:
        """Yields the sources of each member of `collection`. A variable yields one literal for each member type."""
        for source in self._find_value_sources(collection, loops):
            if source.kind == "variable" and isinstance(values := self._constants.get(source.name), list | dict):
                yield from (Node("literal", literal_type=kind) for kind in set(map(get_json_type, values)))
            for child in source.children if source.kind == "collection" else ():
                yield from self._find_value_sources(child, loops)


def get_json_type(value: Any) -> type:
    return float if type(value) is int else type(value)


def _is_variable(node: Node, name: str) -> bool:
    return node.kind == "variable" and node.name == name


def _is_constant(node: Node) -> bool:
    return all(part.name.startswith("vars.") for part in node.walk_nodes() if part.kind == "variable")


def _is_bounded_count(node: Node) -> bool:
    if node.kind == "call" and node.name in ("_+_", "_-_"):
        return all(map(_is_bounded_count, node.children))
    return _is_constant(node) or (node.kind == "call" and node.name == "size")


def _match_field_access(node: Node) -> tuple[Node, str] | None:
    """Returns `(a, "b")` for `a.b`, `a["b"]`, their optional forms and `"b" in a`, or else None."""
    if node.kind == "field":
        return node.children[0], node.name
    if node.kind == "call" and node.name in ("_[_]", "_[?_]", "_?._", "@in"):
        parent, key = reversed(node.children) if node.name == "@in" else node.children
        if key.literal_type is str:
            return parent, key.name
    return None


def _find_monotonic_result(tree: Node, variable: str) -> bool | None:
    results = set(_iter_monotonic_results(tree, variable, negated=False))
    return results.pop() if len(results) == 1 else None


def _iter_monotonic_results(node: Node, variable: str, *, negated: bool) -> Iterator[bool | None]:
    """Yields, per use of `variable`, the value that more entries cannot change: True for `exists`, False for `all`."""
    if node.kind == "call" and node.name in ("_&&_", "_||_", "!_"):
        for child in node.children:
            yield from _iter_monotonic_results(child, variable, negated=negated != (node.name == "!_"))
    elif node.kind == "loop" and node.children[1].name in ("_&&_", "_||_"):
        # `exists` and `all` expand to loops whose step combines the accumulator with `||` or `&&`.
        loop_range, body, *_ = node.children
        if _is_variable(loop_range, variable):
            yield (body.name == "_||_") != negated
        elif _uses_variable(loop_range, variable):
            yield None
        yield from _iter_monotonic_results(body, variable, negated=negated)
    elif _uses_variable(node, variable):
        yield None


def _uses_variable(node: Node, variable: str) -> bool:
    return any(_is_variable(part, variable) for part in node.walk_nodes())
