"""Looks up the type that the models declare at each key path, so that the loader hard-codes no keys."""

from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

KeyPath = tuple[str | int, ...]
"""The keys and list indexes that lead to a value."""


def unwrap_annotation(annotation: Any) -> Any:
    """Strips `Annotated` and `| None` from `annotation`. For a union, prefers its list or mapping member."""
    if get_origin(annotation) is Annotated:
        return unwrap_annotation(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        choices = [unwrap_annotation(choice) for choice in get_args(annotation) if choice is not NoneType]
        return next((choice for choice in choices if is_list(choice) or is_mapping(choice)), choices[0])
    return annotation


def is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def is_mapping(kind: Any) -> bool:
    return is_section(kind) or get_origin(kind) is dict


def is_list(kind: Any) -> bool:
    return get_origin(kind) in (list, tuple)


def get_member_type(kind: Any, key: str | int) -> Any:
    """Returns the type that a section, mapping or list declares for `key`, or None if `key` is invalid."""
    if is_section(kind):
        fields = {field.alias or name: field for name, field in kind.model_fields.items()}
        return unwrap_annotation(fields[key].annotation) if key in fields else None
    if get_origin(kind) is dict:
        return unwrap_annotation(get_args(kind)[1])
    if is_list(kind) and isinstance(key, int):
        return unwrap_annotation(get_args(kind)[0])
    return None


def fill_null_sections(value: Any, kind: Any) -> Any:
    """Replaces each null section or list in `value` with an empty one, so that `admin:` enables the defaults."""
    if value is None:
        return {} if is_mapping(kind) else [] if is_list(kind) else None
    if isinstance(value, dict):
        return {key: fill_null_sections(item, get_member_type(kind, key)) for key, item in value.items()}
    return value
