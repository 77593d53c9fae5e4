"""Generates single-field mutations of an event."""

import copy

from tests.support.wire.differential.mutator import iter_objects

ODD_VALUES = [None, False, True, 0, 0.0, 1, "", "x", [], {}, [1]]


def generate_mutations(event, insertions):
    """Yields `event` and each variant with one key changed, removed or inserted, or with one list extended."""
    yield event
    for index, (_, original) in enumerate(iter_objects(event)):
        changes = [{key: value} for key in original for value in ODD_VALUES]
        changes += [{key: value * 2} for key, value in original.items() if isinstance(value, list)]
        changes += insertions
        for change in [*changes, *original]:
            changed = copy.deepcopy(event)
            _, holder = list(iter_objects(changed))[index]
            if isinstance(change, dict):
                holder.update(change)
            else:
                del holder[change]
            yield changed
