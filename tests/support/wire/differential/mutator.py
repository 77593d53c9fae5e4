"""Mutates a response while keeping it valid JSON, so that it reaches the dialect's reader."""

import copy
from collections import defaultdict

INDEXES = ("index", "output_index", "contentBlockIndex")
ODD_VALUES = (None, True, False, 0, 1, -1, "", "x", [], {}, [{}])


def iter_objects(value, path=()):
    """Yields each object in `value` with its key path."""
    if isinstance(value, dict):
        yield path, value
        for key, inner in value.items():
            yield from iter_objects(inner, (*path, key))
    elif isinstance(value, list):
        for inner in value:
            yield from iter_objects(inner, path)


class Mutator:
    """`donors` are the events from which keys are copied, or which are inserted whole."""

    def __init__(self, donors):
        self._donors = donors
        self._values = defaultdict(list)
        for path, holder in iter_objects(donors):
            for key, value in holder.items():
                self._values[path, key].append(value)

    def mutate_events(self, events, random, *, streamed):
        events = copy.deepcopy(events)
        ways = [
            self.insert_key,
            self.insert_key,
            self.insert_top_level_key,
            self.corrupt_value,
            self.remove_key,
            self.change_index,
        ]
        if streamed:
            ways += [
                self.insert_top_level_key,
                self.move_event,
                self.duplicate_event,
                self.drop_event,
                self.insert_event,
            ]
        for way in random.choices(ways, k=random.choice((1, 1, 2, 3, 5))):
            way(events, random)
        return events

    def insert_key(self, events, random):
        """Inserts a donor key, usually at its original depth, which is where clients read it."""
        path, key = random.choice(list(self._values))
        everywhere = list(iter_objects(events))
        alike = [entry for entry in everywhere if entry[0] == path]
        _, holder = random.choice(alike if alike and random.random() < 0.9 else everywhere)
        holder[key] = copy.deepcopy(random.choice(self._values[path, key]))

    def insert_top_level_key(self, events, random):
        key = random.choice([key for path, key in self._values if not path])
        for event in random.choices(events, k=random.randint(1, 3)):
            event[key] = copy.deepcopy(random.choice(self._values[(), key]))

    def corrupt_value(self, events, random):
        _, holder = random.choice(list(iter_objects(events)))
        if holder:
            holder[random.choice(list(holder))] = copy.deepcopy(random.choice(ODD_VALUES))

    def remove_key(self, events, random):
        _, holder = random.choice(list(iter_objects(events)))
        if holder:
            del holder[random.choice(list(holder))]

    def change_index(self, events, random):
        """Changes one index, or every occurrence of that index."""
        numbered = [(path, key, holder) for path, holder in iter_objects(events) for key in INDEXES if key in holder]
        if not numbered:
            return
        path, key, chosen = random.choice(numbered)
        holders = [chosen]
        if random.random() < 0.5:
            holders = [each for at, name, each in numbered if (at, name) == (path, key) and each[key] == chosen[key]]
        index = random.randrange(5)
        for holder in holders:
            holder[key] = index

    def move_event(self, events, random):
        event = events.pop(random.randrange(len(events)))
        events.insert(random.randint(0, len(events)), event)

    def duplicate_event(self, events, random):
        events.insert(random.randint(0, len(events)), copy.deepcopy(random.choice(events)))

    def drop_event(self, events, random):
        if len(events) > 1:
            del events[random.randrange(len(events))]

    def insert_event(self, events, random):
        events.insert(random.randint(0, len(events)), copy.deepcopy(random.choice(self._donors)))
