"""Mutations of JSON values and of bytes, which `source`, an atheris.FuzzedDataProvider, selects."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any


def pick_option(source: Any, options: Sequence[Any]) -> Any:
    return options[source.ConsumeIntInRange(0, len(options) - 1)]


def iter_containers(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from iter_containers(inner)


def mutate_json(root: list[Any], source: Any, keys: Sequence[str], values: Sequence[Any]) -> None:
    """Replaces, inserts, deletes or copies one node of `root`. A new node has one of `keys` and of `values`."""
    nodes = list(iter_containers(root))
    parent = pick_option(source, nodes)
    new = copy.deepcopy(pick_option(source, nodes[1:] if source.ConsumeBool() and nodes[1:] else values))
    action = source.ConsumeIntInRange(0, 2)
    if isinstance(parent, dict):
        key = pick_option(source, list(parent) if action and parent else keys)
        parent[key] = new
        if action == 2:
            del parent[key]
    else:
        index = source.ConsumeIntInRange(0, len(parent))
        parent[index : index + bool(action)] = [] if action == 2 and len(parent) > 1 else [new]


def mutate_bytes(body: bytearray, source: Any, fragments: Sequence[bytes]) -> None:
    """Replaces up to three bytes of `body` with one of `fragments` and up to three arbitrary bytes."""
    index = source.ConsumeIntInRange(0, len(body))
    fragment = pick_option(source, fragments)
    body[index : index + source.ConsumeIntInRange(0, 3)] = fragment + source.ConsumeBytes(
        source.ConsumeIntInRange(0, 3)
    )
