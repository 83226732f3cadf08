"""A recipe's settings, which `--set` overrides."""

from __future__ import annotations

import ast
import json
import os
from pathlib import Path
from typing import Any, TypeVar, cast

from ._errors import UsageError

T = TypeVar("T")

given: dict[str, str] = {}
declared: set[str] = set()


def setting(name: str, default: T) -> T:
    """The value that `cairn run recipe.py --set NAME=VALUE` gave, or else `default`.

    It is read as the type of `default`. A path given that way is relative to the current folder.
    """
    declared.add(name)
    return read_like(default, given[name], f"--set {name}") if name in given else default


def read_literal(text: str) -> Any:
    """A Python literal or JSON; anything else is the text itself."""
    for parse in (ast.literal_eval, json.loads):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            continue
    return text


def read_like(example: T, text: str, subject: str) -> T:
    if isinstance(example, str):
        return cast(T, text)
    if isinstance(example, Path):
        return cast(T, Path(os.path.abspath(os.path.expanduser(text))))
    value = read_literal(text)
    if example is None or type(value) is type(example):
        return cast(T, value)
    alike = {float: (int,), list: (tuple,), tuple: (list,)}.get(type(example), ())
    if type(value) in alike:
        return cast(T, cast(Any, type(example))(value))
    raise UsageError(f"{subject}: expected something like {example!r}, not '{text}'")
