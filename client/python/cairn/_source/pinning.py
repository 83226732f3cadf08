"""Writes into a definition's source what its defaults and attributes are now.

A worker runs the `def` or `class` anew. By then the variables that it read may have other values
or be gone, and nothing that was assigned to it afterwards is there.
"""

from __future__ import annotations

import ast
import dataclasses
import inspect
import os
from collections.abc import Iterator
from typing import Any

from .._graph import Input, Job, Reference
from .literal import NotLiteral, literal

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
Definition = FunctionNode | ast.ClassDef

MISSING = object()


def first_line(node: Definition) -> int:
    return min(part.lineno for part in [node, *node.decorator_list])


def spelling(value: object) -> str | None:
    """The value as Python source, or None if it is no literal."""
    try:
        return literal(value)
    except NotLiteral:
        return None


def members(node: Definition, value: Any, path: str) -> Iterator[tuple[Definition, Any, str]]:
    """The definition, and those in a class's body, each with what it made and its dotted name."""
    yield node, value, path
    for child in node.body if isinstance(node, ast.ClassDef) else ():
        if isinstance(child, Definition) and child.name in vars(value):
            inner = vars(value)[child.name]
            if isinstance(child, ast.ClassDef) == inspect.isclass(inner):
                yield from members(child, inner, f"{path}.{child.name}")


def defaults(node: Definition, value: Any) -> Iterator[tuple[str, ast.expr, Any]]:
    """For a function's parameters whose defaults read names: the expression, and what it gave."""
    plain = inspect.unwrap(value)
    if isinstance(node, ast.ClassDef) or not inspect.isfunction(plain):
        return
    if plain.__code__.co_firstlineno != first_line(node):  # A decorator has put another there.
        return
    arguments, parameters = node.args, inspect.signature(plain).parameters
    positional = [*arguments.posonlyargs, *arguments.args]
    for argument, expression in [
        *zip(reversed(positional), reversed(arguments.defaults), strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]:
        if expression and _has(expression, ast.Name) and argument.arg in parameters:
            yield argument.arg, expression, parameters[argument.arg].default


def refers_to_graph(value: object) -> bool:
    """Whether it has paths, inputs or outputs, which reach a job only as its arguments."""
    apart: list[object] = []
    literal(value, "", lambda item, place: apart.append(item))
    return any(isinstance(item, Reference | Input | Job | os.PathLike) for item in apart)


def assignments(node: Definition) -> dict[str, ast.expr]:
    """What a class's body plainly assigns to each name, and only once."""
    found: dict[str, ast.expr] = {}
    stores = [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and _is_store(n)]
    for child in node.body if isinstance(node, ast.ClassDef) else ():
        if isinstance(child, ast.Assign | ast.AnnAssign) and child.value:
            target, *more = child.targets if isinstance(child, ast.Assign) else [child.target]
            if isinstance(target, ast.Name) and not more and stores.count(target.id) == 1:
                found[target.id] = child.value
    return found


def fields(node: Definition, value: Any) -> Iterator[tuple[ast.expr, Any]]:
    """A class's assignments that only read names, each with the value that it must give."""
    for name, expression in assignments(node).items():
        if _has(expression, ast.Name) and not _has(expression, ast.Call):
            # Instances of a dataclass or a named tuple keep the default that it was made with.
            made = vars(value).get("__dataclass_fields__", {}).get(name)
            kept = {**vars(value), **vars(value).get("_field_defaults", {})}.get(name, MISSING)
            yield expression, made.default if isinstance(made, dataclasses.Field) else kept


def attributes(value: Any) -> dict[str, Any]:
    """Those of a class or a function, without what Python's machinery keeps there."""
    return {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if name.isidentifier() and not (name.startswith("_") and name.endswith("_"))
        if not (name.startswith("_") and inspect.isclass(value) and issubclass(value, tuple))
    }


def assigned_attributes(tree: ast.AST) -> Iterator[tuple[str, int]]:
    """Each `a.b = ...` and `a.b[c] = ...`, as the dotted name and its line."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Subscript) and _is_store(node):
            dotted = ast.unparse(node).partition("[")[0]
            if "." in dotted and all(part.isidentifier() for part in dotted.split(".")):
                yield dotted, node.lineno


def replaced(lines: list[str], texts: dict[ast.expr, str]) -> list[str]:
    """With other texts for these expressions. Every line keeps its number."""
    result = [line.encode() for line in lines]  # Columns count bytes.
    for node in sorted(texts, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        text = texts[node] if first == last else "(" + texts[node] + "\n" * (last - first) + ")"
        whole = result[first][: node.col_offset] + text.encode()
        whole += result[last][node.end_col_offset :]
        result[first : last + 1] = whole.splitlines(keepends=True)
    return [line.decode() for line in result]


def _has(expression: ast.expr, kind: type[ast.AST]) -> bool:
    return any(isinstance(node, kind) for node in ast.walk(expression))


def _is_store(node: ast.Name | ast.Attribute | ast.Subscript) -> bool:
    return isinstance(node.ctx, ast.Store)
