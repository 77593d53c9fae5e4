"""Accessors for parsed JSON. `get_*` rejects an unexpected type, so that a call cannot hide in one."""

from callgate.strict_json import Json, MalformedInputError, dump_json


def get_object(parent: Json, key: str) -> Json:
    """Returns the object at `key`, or {} if it is absent or null."""
    value = parent.get(key)
    if type(value) is dict:
        return value
    if value is None:
        return {}
    raise MalformedInputError(f"`{key}` that is not an object")


def get_objects(parent: Json, key: str) -> list[Json]:
    value = parent.get(key)
    if value is None:
        return []
    if type(value) is not list:
        raise MalformedInputError(f"`{key}` that is not a list")
    for entry in value:
        if type(entry) is not dict:
            raise MalformedInputError(f"`{key}` with an entry that is not an object")
    return value


def get_string(parent: Json, key: str) -> str:
    value = parent.get(key)
    if type(value) is str:
        return value
    if value is None:
        return ""
    raise MalformedInputError(f"`{key}` that is not a string")


def get_index(parent: Json, key: str) -> int | None:
    value = parent.get(key)
    if value is None or (type(value) is int and value >= 0):
        return value
    raise MalformedInputError(f"`{key}` that is not a non-negative integer")


# Lenient accessors, for data such as history and usage that does not determine whether a call is released.


def coerce_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def coerce_objects(value: object) -> list[Json]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def coerce_single_object(value: object) -> Json:
    """Returns the object in `value` if that is a list of exactly one, and otherwise {}."""
    return coerce_object(value[0]) if isinstance(value, list) and len(value) == 1 else {}


def coerce_string(value: object) -> str:
    return value if isinstance(value, str) else ""


def to_text(value: object) -> str:
    """Returns a string unchanged, "" for None, and any other value as JSON."""
    return value if isinstance(value, str) else "" if value is None else dump_json(value).decode()


def omit_keys(parent: Json, *keys: str) -> Json:
    return {key: value for key, value in parent.items() if key not in keys}


def has_value(parent: Json, *, besides: frozenset[str]) -> bool:
    """Returns whether any key outside `besides` has a truthy value."""
    for key, value in parent.items():  # noqa: SIM110 - hot path: `any` takes twice as long
        if value and key not in besides:
            return True
    return False
