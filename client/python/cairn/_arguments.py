"""Checks the plain values that users pass, and spells them as an experiment file would."""

from __future__ import annotations

import numbers
import os
from typing import Any

from ._errors import UsageError


def text(value: str, where: str) -> str:
    try:
        value.encode()
    except UnicodeEncodeError:
        raise UsageError(f"{where}: {value!r} is not valid Unicode text") from None
    return str.__str__(value)


def scalar_text(value: object) -> str | None:
    """A number or boolean as it would be typed in YAML, so that both give one id."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, numbers.Integral):
        return str(int(value))
    return repr(float(value)) if isinstance(value, numbers.Real) else None


def label_text(value: object, where: str) -> str:
    if isinstance(value, str):
        return text(value, where)
    label = "null" if value is None else scalar_text(value)
    if label is None:
        raise UsageError(f"{where}: expected text or a number, not a {type(value).__name__}")
    return label


def whole(value: object, where: str, least: int, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise UsageError(f"{where}: expected a whole number, not {value!r}")
    if not least <= int(value) <= most:
        raise UsageError(f"{where}: must be from {least} to {most}, not {value}")
    return int(value)


def flag(value: object, where: str) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{where}: expected True or False, not {value!r}")
    return value


def listed(value: Any) -> list[Any]:
    """One name or path where several are expected is that one, not its letters."""
    return [value] if isinstance(value, str | os.PathLike) else list(value)
