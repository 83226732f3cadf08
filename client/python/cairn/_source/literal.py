"""Python literals that are spelt alike in every process, as they count in ids."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Callable, Mapping
from typing import Any

from .._errors import UsageError

_DEEPEST = 30


class NotLiteral(Exception):
    pass


def _refuse(value: object, place: str) -> None:
    raise NotLiteral


def literal(
    value: object,
    place: str = "",
    set_apart: Callable[[object, str], None] = _refuse,
    depth: int = 0,
) -> str:
    """Spells the value as Python source.

    A part that is no literal is spelt `...`, and is given to `set_apart` with its place, such as
    `a[0]`. By default that raises NotLiteral.
    """
    if depth > _DEEPEST:
        raise UsageError(f"{place}: is nested more than {_DEEPEST} levels deep")

    def inner(key: object, item: object) -> str:
        return literal(item, f"{place}[{literal(key)}]", set_apart, depth + 1)

    # A named tuple or an enum would arrive as something else.
    if value is None or type(value) in (bool, str, bytes):
        return ascii(value)
    if isinstance(value, numbers.Integral) and not isinstance(value, enum.Enum):
        return str(int(value))
    if isinstance(value, numbers.Real) and not isinstance(value, enum.Enum) and value == value:
        return repr(float(value)).replace("inf", "1e999")
    try:
        if type(value) is list or type(value) is tuple:
            items = "".join(f"{inner(i, item)}, " for i, item in enumerate(value))
            return f"[{items[:-2]}]" if type(value) is list else f"({items[:-1]})"
        if type(value) is dict:
            return "{" + ", ".join(f"{literal(k)}: {inner(k, v)}" for k, v in value.items()) + "}"
        if type(value) is set:
            return "{" + ", ".join(sorted(map(literal, value))) + "}" if value else "set()"
    except NotLiteral:
        pass
    set_apart(value, place)
    return "..."


def fill(value: Any, place: str, apart: Mapping[str, Any]) -> Any:
    """Puts back what `literal` set apart."""
    if value is Ellipsis:
        return apart.get(place, value)
    if isinstance(value, list | tuple):
        return type(value)(fill(item, f"{place}[{i}]", apart) for i, item in enumerate(value))
    if isinstance(value, dict):
        return {key: fill(item, f"{place}[{literal(key)}]", apart) for key, item in value.items()}
    return value
