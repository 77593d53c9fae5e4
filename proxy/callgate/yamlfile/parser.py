"""Builds data and line numbers from YAML events, without YAML 1.1's implicit typing.

A plain scalar is a boolean, null or number only in JSON syntax (or as `True`, `~`), so `no`, `012`, `12:30` and dates
are strings. Keys are always strings.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

MAX_DEPTH = 64
MAX_EXPANDED_SIZE = 8 * 2**20
"""The maximum size of the data with aliases expanded. A few lines of aliases can expand to gigabytes."""
NODE_OVERHEAD = 32
"""The size counted for each node, in addition to its characters."""

KEYWORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), None),
}
NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,39})(\.[0-9]+(?:[eE][-+]?[0-9]{1,2})?)?")
Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class YamlSyntaxError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"{line}: {cause}")


class YamlNode(NamedTuple):
    line: int
    value: dict[str, YamlNode] | list[YamlNode] | str | float | None
    expanded_size: int
    depth: int = 0

    def to_data(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.to_data() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.to_data() for node in self.value]
        return self.value


def parse_yaml(raw: bytes) -> YamlNode:
    try:
        return _NodeBuilder(yaml.parse(raw, Loader)).build_document()
    except yaml.MarkedYAMLError as error:
        raise _convert_syntax_error(error, raw) from None
    except yaml.reader.ReaderError as error:
        line = raw.count(b"\n", 0, error.position) + 1
        raise YamlSyntaxError(line, f"{error.reason}; save the file as UTF-8 text") from None


def _convert_syntax_error(error: yaml.MarkedYAMLError, raw: bytes) -> YamlSyntaxError:
    """Converts `error` without PyYAML's source excerpt, which may contain a secret."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    cause = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        cause += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    if any("\N{NO-BREAK SPACE}".encode() in text for text in raw.splitlines()[max(line - 2, 0) : line]):
        cause += "; this line or the one above has a no-break space, which YAML does not take for a space"
    elif "alias" in cause:
        cause += "; put text that starts with * in quotes"
    elif "cannot start any token" in cause:
        cause += "; indent with spaces, not tabs, and put text that starts with @ or % in quotes"
    elif "escape" in cause:
        cause += "; put text with backslashes in single quotes"
    return YamlSyntaxError(line, cause)


def _get_line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _parse_scalar(event: yaml.ScalarEvent) -> str | float | None:
    text: str = event.value
    if event.style or event.tag:
        return text
    if number := NUMBER.fullmatch(text):
        return float(text) if number[1] else int(text)
    return KEYWORDS.get(text, text)


class _NodeBuilder:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str | None, YamlNode] = {}

    def build_document(self) -> YamlNode:
        documents = [self._build_node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        documents = [node for node in documents if node.value is not None]
        if len(documents) > 1:
            raise YamlSyntaxError(documents[1].line, "a second YAML document starts here; only one is allowed")
        return documents[0] if documents else YamlNode(1, {}, 0)

    def _build_node(self, event: Any, level: int) -> YamlNode:
        line = _get_line(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise YamlSyntaxError(line, "this alias has no anchor before it; put text that starts with * in quotes")
            return self._anchors[event.anchor]._replace(line=line)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise YamlSyntaxError(line, "YAML tags are not read; put text that starts with ! in quotes")
        if isinstance(event, yaml.ScalarEvent):
            node = YamlNode(line, _parse_scalar(event), NODE_OVERHEAD + len(event.value))
        elif level >= MAX_DEPTH:
            raise YamlSyntaxError(line, f"nested more than {MAX_DEPTH} levels deep")
        elif isinstance(event, yaml.SequenceStartEvent):
            node = _build_collection(line, [self._build_node(item, level + 1) for item in self._iter_members()])
        else:
            node = _build_collection(line, self._build_mapping(level + 1))
        self._anchors[event.anchor] = node
        return node

    def _iter_members(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _build_mapping(self, level: int) -> dict[str, YamlNode]:
        entries: dict[str, YamlNode] = {}
        for event in self._iter_members():
            line = _get_line(event)
            if not isinstance(event, yaml.ScalarEvent):
                raise YamlSyntaxError(line, "a key must be text; put it in quotes")
            self._build_node(event, level)  # A key may have an anchor or a tag too.
            if event.value in entries:
                first_line = entries[event.value].line
                raise YamlSyntaxError(line, f"duplicate key {event.value[:60]!r}, first on line {first_line}")
            entries[event.value] = self._build_node(next(self._events), level)._replace(line=line)
        return _resolve_merge_key(entries.pop("<<")) | entries if "<<" in entries else entries


def _resolve_merge_key(merge: YamlNode) -> dict[str, YamlNode]:
    entries: dict[str, YamlNode] = {}
    for source in reversed(merge.value) if isinstance(merge.value, list) else [merge]:
        if not isinstance(source.value, dict):
            raise YamlSyntaxError(merge.line, "`<<` takes a mapping or a list of mappings")
        entries |= source.value
    return entries


def _build_collection(line: int, members: dict[str, YamlNode] | list[YamlNode]) -> YamlNode:
    nodes = members.values() if isinstance(members, dict) else members
    keys = sum(map(len, members)) if isinstance(members, dict) else 0
    expanded_size = NODE_OVERHEAD + keys + sum(node.expanded_size for node in nodes)
    depth = 1 + max((node.depth for node in nodes), default=0)
    if expanded_size > MAX_EXPANDED_SIZE:
        raise YamlSyntaxError(line, "too much data, counting each alias in full")
    if depth > MAX_DEPTH:
        raise YamlSyntaxError(line, f"nested more than {MAX_DEPTH} levels deep")
    return YamlNode(line, members, expanded_size, depth)
