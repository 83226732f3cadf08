"""The process of a `function` job."""

from __future__ import annotations

import importlib
import json
import linecache
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from . import job
from ._errors import UsageError
from ._function import Function
from ._settings import read_literal
from ._source.literal import fill
from ._source.snapshot import compile_statement
from ._traceback import describe, print_traceback


def _define(statements: list[str], origins: list[str]) -> ModuleType:
    module = sys.modules["cairn_function"] = ModuleType("cairn_function")
    files: dict[str, list[str]] = {}
    for i, statement in enumerate(statements):
        file, _, number = "".join(origins[i : i + 1]).rpartition(":")
        file, line = (file, int(number)) if file and number.isdigit() else (f"<statement {i}>", 1)
        # A traceback must show what ran, and not what the file has become.
        lines, own = files.setdefault(file, []), statement.splitlines(keepends=True)
        lines += ["\n"] * (line - 1 + len(own) - len(lines))
        lines[line - 1 : line - 1 + len(own)] = own
        linecache.cache[file] = (0, None, lines, file)
        exec(compile_statement(statement, file, line), vars(module))
    return module


def _load(params: Mapping[str, Any]) -> Callable[..., Any]:
    home, _, name = params["function"].rpartition(".")
    if statements := params["source"] or params["versioned_source"]:
        module = _define(statements, params["origins"] or [])
    elif home:
        module = importlib.import_module(home)
    else:
        raise UsageError(f"function: write it as MODULE.{name}, and list that module under `code`")
    found: Callable[..., Any] = getattr(module, name)
    return found.__wrapped__ if isinstance(found, Function) else found


def _arguments(params: Mapping[str, Any], function: Callable[..., Any]) -> dict[str, Any]:
    annotations = getattr(function, "__annotations__", {})

    def read_result(place: str, text: str) -> Any:
        try:
            return text if annotations.get(place) in (str, "str") else json.loads(text)
        except ValueError:
            return text

    apart = {place: Path(path) for place, path in params["files"].items()}
    apart |= {place: read_result(place, text) for place, text in params["results"].items()}
    arguments = {place: value for place, value in apart.items() if "[" not in place}
    for name, text in params["arguments"].items():
        value = fill(read_literal(text), name, apart)
        # Only a recipe says what type it means; an experiment file has the text as it was typed.
        is_typed = not params["origins"] and isinstance(value, int | float)
        arguments[name] = text if is_typed and annotations.get(name) in (str, "str") else value
    return arguments


def _report(returned: object, declared: list[str]) -> None:
    if declared == ["result"]:
        job.value("result", returned)
    elif isinstance(returned, Mapping):
        for name, value in returned.items():
            job.value(name, value)
    elif returned is not None:
        raise UsageError(
            f"it returned a {type(returned).__name__}; return a dict of what `values` declares"
        )


def main() -> int:
    params = job.info().params
    try:
        function = _load(params)
        _report(function(**_arguments(params, function)), params["values"])
    except Exception as error:
        print_traceback(error)
        job._emit({"event": "error", "message": describe(error)})
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
