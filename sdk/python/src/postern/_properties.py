"""Properties that keep their JMS types. A plain int is a long, and a plain float a double."""

from collections.abc import Callable, Mapping
from typing import Any

Property = str | bool | int | float


class Byte(int):
    """A property that JMS sees as a byte."""


class Short(int):
    """A property that JMS sees as a short."""


class Int(int):
    """A property that JMS sees as an int."""


class Float(float):
    """A property that JMS sees as a float."""


_NAMES: dict[type, str] = {Byte: "byte", Short: "short", Int: "int", Float: "float"}
_TYPES: dict[str, Callable[[Any], Property]] = {"long": int, "double": float}
_TYPES.update((name, kind) for kind, name in _NAMES.items())


def encode_properties(properties: Mapping[str, Property | None]) -> dict[str, object]:
    return {name: {_NAMES[type(v)]: v} if type(v) in _NAMES else v for name, v in properties.items()}


def decode_properties(properties: dict[str, Any]) -> dict[str, Property]:
    return {name: _typed_number(v) if isinstance(v, dict) else v for name, v in properties.items()}


def _typed_number(number: dict[str, Any]) -> Property:
    [(name, value)] = number.items()
    return _TYPES[name](value)
