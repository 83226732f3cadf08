"""Collects the source of a function and of all that it uses from its own file.

Only that counts in its jobs' ids, so the rest of a recipe can be edited freely. Variables are taken
by their values, since the statements that set them may give something else on a worker.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import dis
import functools
import importlib.util
import inspect
import linecache
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any

from .._errors import UsageError
from .._traceback import is_library
from . import pinning
from .literal import NotLiteral, literal
from .pinning import MISSING, Definition, FunctionNode, first_line, spelling


@dataclass
class Snapshot:
    """The statements that define a function on a worker, and the facts that its jobs need."""

    statements: list[str] = field(default_factory=list)
    origins: list[str] = field(default_factory=list)  # FILE:LINE, or empty.
    modules: list[str] = field(default_factory=list)  # Paths of the user's own that it imports.
    returns: bool = False
    passed: list[str] = field(default_factory=list)  # Parameters whose defaults are arguments.
    # For each thing that was looked up, whether it is still what it was.
    checks: list[Callable[[], bool]] = field(default_factory=list)


@dataclass(frozen=True)
class Decorator:
    """`cairn.function` and the class of what it returns. A snapshot leaves both out."""

    function: object
    returned: type


def take_snapshot(
    function: Callable[..., Any], decorator: Decorator, earlier: Snapshot | None
) -> Snapshot:
    """Gives the `earlier` one again if nothing that it rests on has changed."""
    if earlier is not None and all(holds() for holds in earlier.checks):
        return earlier
    return _Collector(function, decorator).snapshot()


def compile_statement(statement: str, file: str, line: int) -> CodeType:
    """With the line numbers that it had in its file. Annotations are not evaluated."""
    flags = __future__.annotations.compiler_flag
    code: CodeType = compile(_parse(statement, line), file, "exec", flags, dont_inherit=True)
    return code


def _parse(statement: str, line: int = 1) -> ast.Module:
    # Removing the indentation instead would change strings that span lines.
    indented = statement[:1].isspace()
    tree = ast.parse("if 1:\n" + statement if indented else statement)
    return ast.increment_lineno(tree, line - 1 - indented)


def _trim(statement: str) -> str:
    """Without the spaces at the ends of lines, which editors remove unasked, unless they matter."""
    trimmed = re.sub(r"[ \t]+\n", "\n", statement)
    try:
        return trimmed if ast.dump(_parse(trimmed)) == ast.dump(_parse(statement)) else statement
    except SyntaxError:
        return statement


@functools.lru_cache(maxsize=32)
def _parse_file(source: str) -> ast.Module:
    # A notebook's cell may await at its top level.
    flags = ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    tree: ast.Module = compile(source, "<recipe>", "exec", flags)
    return tree


def _global_names(code: CodeType) -> Iterator[tuple[str, bool]]:
    """The global names that the code reads.

    Each comes with whether it is read when the code is defined, as opposed to when it is called.
    """
    stored = set()  # In a class's body, or by the statement itself.
    for instruction in dis.get_instructions(code):
        if instruction.opname == "STORE_NAME":
            stored.add(instruction.argval)
        elif instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval, False
        elif instruction.opname == "LOAD_NAME" and instruction.argval not in stored:
            yield instruction.argval, True
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """What is inside it, without what is inside its functions and classes."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, Definition):
            yield from _own_nodes(child)


def _enclosing_variables(tree: ast.Module, node: Definition) -> set[str]:
    """The local variables of the functions within which the node stands."""
    names: set[str] = set()
    for outer in ast.walk(tree):
        if isinstance(outer, FunctionNode) and outer.lineno < node.lineno <= (
            outer.end_lineno or 0
        ):
            own = list(_own_nodes(outer))
            local = {n.id for n in own if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
            local |= {n.arg for n in own if isinstance(n, ast.arg)}
            local |= {n.name for n in own if isinstance(n, Definition)}
            names |= local.difference(*(n.names for n in own if isinstance(n, ast.Global)))
    return names


def _follow(value: Any, names: list[str]) -> Any:
    return functools.reduce(lambda owner, name: getattr(owner, name, MISSING), names, value)


def _is_users_own(value: Any) -> bool:
    """Whether it comes from the user's own files. Any instance counts, whatever its class."""
    if not (inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)):
        return True
    file = getattr(inspect.getmodule(value), "__file__", None)
    return file is not None and not is_library(file)


class _Collector:
    def __init__(self, function: Callable[..., Any], decorator: Decorator) -> None:
        self._decorator = decorator
        self._root = function
        self._plain = inspect.unwrap(function)
        self._globals: dict[str, Any] = self._plain.__globals__
        self._file: str = self._plain.__code__.co_filename
        self._result = Snapshot()
        self._bound: dict[str, Any] = {function.__name__: function}
        self._imports: set[str] = set()
        self._variables: set[str] = set()
        self._aliases: set[str] = set()
        self._definitions: dict[tuple[int, str], str] = {}
        self._attributes: dict[str, str] = {}  # Their literals, by dotted name.
        self._out_of_reach: dict[str, str] = {}  # Variables, and the definitions that read them.

    def snapshot(self) -> Snapshot:
        result = self._result
        node = self._define(self._root)
        for name in sorted(self._out_of_reach.keys() - self._bound.keys()):
            raise self._refuse(
                f"defining `{self._out_of_reach[name]}` reads `{name}`, which is gone with the "
                "function around it; pass it as an argument, or define it at the top of the file"
            )
        self._pin_assigned_attributes()
        result.returns = any(
            isinstance(inner, ast.Return) and inner.value is not None for inner in _own_nodes(node)
        )
        for statement in [*sorted(self._imports), *sorted(self._variables)]:
            result.statements.append(statement)
            result.origins.append("")
        for (line, file), statement in sorted(self._definitions.items()):
            result.statements.append(statement)
            result.origins.append(f"{file}:{line}")
        last = sorted(self._aliases)
        last += [f"{name} = {written}\n" for name, written in sorted(self._attributes.items())]
        result.statements += last
        result.origins += [""] * len(last)
        result.modules = _local_modules(map(_parse, result.statements), self._import_folders())
        return result

    def _refuse(self, problem: str) -> UsageError:
        return UsageError(f"{self._root.__name__}() cannot be a job: {problem}")

    def _tree(self, file: str) -> tuple[list[str], ast.Module]:
        lines = linecache.getlines(file, self._globals)
        return lines, _parse_file("".join(lines))

    def _locate(self, value: Any) -> tuple[str, list[str], Definition]:
        if inspect.isclass(value):
            methods = [inspect.unwrap(m) for m in vars(value).values() if inspect.isfunction(m)]
            codes = [
                m.__code__ for m in methods if getattr(m, "__globals__", None) is self._globals
            ]
            files = [*(code.co_filename for code in codes), self._file]
            lines = {code.co_firstlineno for code in codes}
        else:
            code = inspect.unwrap(value).__code__
            files, lines = [code.co_filename], {code.co_firstlineno}
        for file in files:
            text, tree = self._tree(file)
            named = [
                node
                for node in ast.walk(tree)
                if isinstance(node, Definition)
                and node.name == value.__name__
                and isinstance(node, ast.ClassDef) == inspect.isclass(value)
            ]
            around = [
                node
                for node in named
                if any(first_line(node) <= line <= (node.end_lineno or 0) for line in lines)
            ]
            if around or len(named) == 1:
                return file, text, (around or named)[-1]
        raise self._refuse(
            f"the source of `{value.__name__}` cannot be found; "
            "write it with `def` or `class`, in a file or a notebook"
        )

    def _define(self, value: Any) -> Definition:
        file, lines, node = self._locate(value)
        cells = self._cells_of(value)
        scope = _Scope(cells, self._globals)
        first = self._start_of(node, scope)
        texts, objects = self._pin_defaults(node, value)
        lines = pinning.replaced(lines, texts) if texts else lines
        statement = _trim("".join(lines[first - 1 : node.end_lineno]).rstrip() + "\n")
        if self._definitions.setdefault((first, file), statement) != statement:
            raise self._refuse(f"`{node.name}` means two things in what it uses; rename one")
        try:
            names = dict.fromkeys(_global_names(compile_statement(statement, file, first)))
        except SyntaxError as error:
            raise self._refuse(f"`{node.name}` cannot stand alone ({error.msg})") from None
        # A closure keeps only the variables that its body reads.
        gone = _enclosing_variables(self._tree(file)[1], node) - cells.keys()
        for name, defining in names:
            if name.startswith("__") and name != "__file__":
                continue
            if defining and name in objects:
                self._bind(name, objects, file)
            elif name in scope and not (defining and name in gone):
                self._bind(name, scope, file)
            elif defining and (name in gone or not hasattr(builtins, name)):
                self._out_of_reach[name] = node.name
        for inner, made, path in pinning.members(node, value, node.name):
            if inspect.isclass(made) or inspect.isfunction(made):
                self._pin_attributes(inner, made, path)
        return node

    def _start_of(self, node: Definition, scope: Mapping[str, Any]) -> int:
        """The first line that counts: that below our decorator, whose options are not in the id."""
        for i, decorator in enumerate(node.decorator_list):
            if not self._is_our_decorator(decorator, scope):
                continue
            if i > 0:
                raise self._refuse(
                    f"`@{ast.unparse(node.decorator_list[0])}` stands above @cairn.function on "
                    f"`{node.name}`, where it would not apply in the job; put it below"
                )
            return [*node.decorator_list, node][1].lineno
        return first_line(node)

    def _pin_defaults(
        self, node: Definition, value: Any
    ) -> tuple[dict[ast.expr, str], dict[str, Any]]:
        """Finds what the definition's defaults are now.

        Gives the literals that replace their expressions and, for defaults that are no literals,
        the objects that their names stood for.
        """
        texts, objects = {}, {}
        for inner, made, _ in pinning.members(node, value, node.name):
            for expression, field_value in pinning.fields(inner, made):
                if written := spelling(field_value):
                    texts[expression] = written
            for parameter, expression, default in pinning.defaults(inner, made):
                self._watch(functools.partial(_follow, default, []))
                if written := spelling(default):
                    texts[expression] = written
                elif made is self._root and pinning.refers_to_graph(default):
                    texts[expression] = "..."
                    self._result.passed.append(parameter)
                elif isinstance(expression, ast.Name) and (
                    default is not getattr(builtins, expression.id, MISSING)
                ):
                    objects[expression.id] = default
        return texts, objects

    def _pin_attributes(self, node: Definition, value: Any, path: str) -> None:
        self._watch(lambda: list(pinning.attributes(value)))
        assignments = pinning.assignments(node)
        for name, item in pinning.attributes(value).items():
            self._watch(functools.partial(vars(value).get, name, MISSING))
            expression = assignments.get(name)
            if written := spelling(item):
                if expression is None or ast.unparse(expression) != written:
                    self._attributes[f"{path}.{name}"] = written
            # An enum or a slot is what the class itself has made of a constant.
            elif (
                isinstance(expression, ast.Constant)
                and spelling(expression.value)
                and not (isinstance(item, value) or inspect.isdatadescriptor(item))
            ):
                raise self._refuse_attribute(f"{path}.{name}", item)

    def _pin_assigned_attributes(self) -> None:
        """Keeps what the rest of the file sets on those of the user's objects that it uses."""
        own = [
            range(line, line + statement.count("\n"))
            for (line, file), statement in self._definitions.items()
            if file == self._file
        ]
        for dotted, line in pinning.assigned_attributes(self._tree(self._file)[1]):
            name, *rest = dotted.split(".")
            if name not in self._bound or any(line in lines for lines in own):
                continue
            owner = self._bound[name]
            is_defined_here = getattr(owner, "__module__", MISSING) == self._globals.get("__name__")
            if spelling(owner) or not (is_defined_here or _is_users_own(owner)):
                continue
            item = self._watch(functools.partial(_follow, owner, rest))
            if not (written := spelling(item)) and item is not MISSING:
                raise self._refuse_attribute(dotted, item)
            if written and not (is_defined_here and inspect.isclass(owner)):  # Those are pinned.
                self._attributes[dotted] = written

    def _refuse_attribute(self, dotted: str, item: object) -> UsageError:
        return self._refuse(
            f"`{dotted}` has been set to a {type(item).__name__}, which cannot be copied; "
            "pass it as an argument, or set it inside the function"
        )

    def _watch(self, look: Callable[[], Any]) -> Any:
        """Calls `look`, and notes that the snapshot holds only while the result stays the same."""
        seen = look()
        written = spelling(seen)
        self._result.checks.append(
            lambda: spelling(look()) == written if written else look() is seen
        )
        return seen

    def _cells_of(self, value: Any) -> dict[str, Any]:
        members = list(vars(value).values()) if inspect.isclass(value) else [value]
        cells: dict[str, Any] = {}
        for member in members:
            plain = member.fget if isinstance(member, property) else member
            plain = inspect.unwrap(plain) if inspect.isroutine(plain) else plain
            if inspect.isfunction(plain) and plain.__globals__ is self._globals:
                cells.update(zip(plain.__code__.co_freevars, plain.__closure__ or (), strict=True))
        return cells

    def _is_our_decorator(self, decorator: ast.expr, scope: Mapping[str, Any]) -> bool:
        named = decorator.func if isinstance(decorator, ast.Call) else decorator
        first, *rest = ast.unparse(named).split(".")
        if first not in scope:  # Imported inside a function.
            return [first, *rest] == ["cairn", "function"]
        return _follow(scope[first], rest) is self._decorator.function

    def _bind(self, name: str, scope: Mapping[str, Any], file: str) -> None:
        value = self._watch(lambda: scope.get(name, MISSING))
        plain = vars(value)["__wrapped__"] if isinstance(value, self._decorator.returned) else value
        if name in self._bound:
            if self._bound[name] is not plain:
                raise self._refuse(f"`{name}` means two things in what it uses; rename one")
            return
        self._bound[name] = plain
        if name == "__file__":
            raise self._refuse("it runs apart from `__file__`; pass a pathlib.Path as an argument")
        try:
            written = literal(value, name)
        except NotLiteral:
            self._bind_object(name, value, plain, file)
        else:
            self._variables.add(f"{name} = {written}\n")

    def _bind_object(self, name: str, value: Any, plain: Any, file: str) -> None:
        is_definition = inspect.isclass(plain) or inspect.isfunction(inspect.unwrap(plain))
        if is_definition and plain.__module__ == self._globals.get("__name__"):
            self._define(plain)
            if plain.__name__ != name:
                self._aliases.add(f"{name} = {plain.__name__}\n")
            return
        imports = set(self._imports_of(name, value, file))
        if not imports:
            raise self._refuse(
                f"it uses the variable `{name}`, a {type(value).__name__}, which cannot be copied; "
                "pass it as an argument, or make it inside the function"
            )
        self._imports |= imports
        if value is not plain:
            self._variables.add(f"{name} = {name}.__wrapped__\n")

    def _imports_of(self, name: str, value: Any, file: str) -> Iterator[str]:
        """Only imports that gave this very value, of which there may be several in a `try`."""
        found = False
        for node in _own_nodes(self._tree(file)[1]):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if isinstance(node, ast.Import):
                    module = alias.name if alias.asname else alias.name.partition(".")[0]
                    gives = (alias.asname or module) == name and sys.modules.get(module) is value
                    gives = gives and alias.name in sys.modules
                    statement = f"import {ast.unparse(alias)}\n"
                else:
                    assert isinstance(node, ast.ImportFrom)
                    module = self._absolute_name(node)
                    member = name if alias.name == "*" else alias.name
                    gives = (alias.asname or member) == name
                    gives = gives and getattr(sys.modules.get(module), member, None) is value
                    statement = (
                        f"from {module} import {ast.unparse(ast.alias(member, alias.asname))}\n"
                    )
                if gives:
                    found = True
                    yield statement
        if found:
            return
        # Imported in another cell of a notebook, or inside an enclosing function.
        if inspect.ismodule(value):
            yield f"import {value.__name__} as {name}\n"
        home, member = getattr(value, "__module__", ""), getattr(value, "__name__", "")
        if home != self._globals.get("__name__") and (
            getattr(sys.modules.get(home), str(member), None) is value
        ):
            yield f"from {home} import {member} as {name}\n"

    def _absolute_name(self, node: ast.ImportFrom) -> str:
        if node.level == 0:
            return node.module or ""
        package = (self._globals.get("__package__") or "").rsplit(".", node.level - 1)[0]
        return ".".join(filter(None, [package, node.module]))

    def _import_folders(self) -> list[Path]:
        """Where the user's own modules are: beside the function's, and beside the recipe."""
        file = self._globals.get("__file__")
        package = self._globals.get("__package__") or ""
        depth = len(package.split(".")) if package else 0
        own = Path(os.path.abspath(file)).parents[depth] if file else Path.cwd()
        folders = dict.fromkeys([Path(os.path.abspath(sys.path[0])), own])
        return [folder for folder in folders if not is_library(f"{folder}/")]


class _Scope(Mapping[str, Any]):
    """The variables of enclosing functions and then of the module, as they are now."""

    def __init__(self, cells: Mapping[str, Any], module: Mapping[str, Any]) -> None:
        self._cells = cells
        self._module = module

    def __getitem__(self, name: str) -> Any:
        try:
            return self._cells[name].cell_contents if name in self._cells else self._module[name]
        except ValueError:  # Not assigned yet.
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return iter({**self._cells, **self._module})

    def __len__(self) -> int:
        return len({**self._cells, **self._module})


def _imported(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0 and node.module:
            yield node.module.partition(".")[0]


def _local_modules(trees: Iterable[ast.AST], folders: list[Path]) -> list[str]:
    """The modules and packages in `folders` that the trees import, directly or not."""
    waiting = [name for tree in trees for name in _imported(tree)]
    seen = {"cairn"}
    paths = []
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        if (path := _find_module(name, folders)) is None:
            continue
        paths.append(str(path))
        for file in path.rglob("*.py") if path.is_dir() else [path]:
            try:
                waiting += _imported(ast.parse(file.read_bytes()))
            except (SyntaxError, ValueError, OSError):
                continue  # The job says so, if it does import that file.
    return sorted(paths)


def _find_module(name: str, folders: list[Path]) -> Path | None:
    for folder in folders:
        if (folder / name / "__init__.py").is_file():
            return folder / name
        if (folder / f"{name}.py").is_file():
            return folder / f"{name}.py"
    # A folder without __init__.py is a package only if no other has its name.
    spec = None if name in sys.modules else importlib.util.find_spec(name)
    places = getattr(sys.modules.get(name), "__path__", spec and spec.submodule_search_locations)
    return next((f / name for f in folders if str(f / name) in list(places or ())), None)
