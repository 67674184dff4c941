"""Dataclasses as JSON and back, for records and for what crosses between the controller and a host."""

import sys
from dataclasses import Field, fields, is_dataclass
from typing import Any, TypeVar

from .files import Json

T = TypeVar("T")


def stored_as(key: str) -> Json:
    """Return the metadata for a field that has another name in the files on hosts."""
    return {"key": key}


def _key(field: Field[Any]) -> str:
    return str(field.metadata.get("key", field.name))


def to_json(value: Any) -> Any:
    if is_dataclass(value):
        return {_key(field): to_json(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    return list(map(to_json, value)) if isinstance(value, list) else value


def from_json(kind: type[T], values: Json) -> T:
    """A missing key takes its field's default, and an unknown one, such as Ansible's `invocation`, is left out."""
    assert is_dataclass(kind)
    assert all(isinstance(field.type, str) for field in fields(kind)), "its file must import annotations"
    names = vars(sys.modules[kind.__module__])
    given = [field for field in fields(kind) if _key(field) in values]
    return kind(**{field.name: _convert(str(field.type), values[_key(field)], names) for field in given})


def _convert(annotation: str, value: Any, names: Json) -> Any:
    """Annotations are read as text, since Python 3.9 cannot evaluate `X | None`."""
    if value is None and annotation.endswith(" | None"):
        return None
    name = annotation.removesuffix(" | None")
    if isinstance(kind := names.get(name), type) and is_dataclass(kind):
        return from_json(kind, dict(value))
    if name.startswith("list[") and isinstance(value, list):
        return [_convert(name[5:-1], item, names) for item in value]
    return value
