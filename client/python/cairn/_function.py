"""`@cairn.function`, which makes jobs of the calls of a Python function."""

from __future__ import annotations

import functools
import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

from ._arguments import listed
from ._encoding import refuse_job
from ._errors import UsageError, suggest
from ._graph import File, Input, Job, Options, Value
from ._source.literal import NotLiteral, literal
from ._source.snapshot import Decorator, Snapshot, take_snapshot

if TYPE_CHECKING:
    from typing_extensions import Unpack


_FIRST_ENVIRONMENT = dict(os.environ)


def _refuse_changed_variables(name: str, snapshot: Snapshot) -> None:
    """Refuses a function that reads an environment variable which the recipe has set.

    The job would read another value than the recipe's, and its id would not tell them apart.
    """
    for variable, value in os.environ.items():
        if _FIRST_ENVIRONMENT.get(variable) == value:
            continue
        reads = re.compile(
            rf"""(environ\[|environ\.get\(|getenv\()\s*['"]{re.escape(variable)}['"](?!\]\s*=[^=])"""
        )
        if any(map(reads.search, snapshot.statements)):
            raise UsageError(
                f"{name}() reads the environment variable {variable}, which the recipe has set, "
                "but a job does not get that; pass the value as an argument"
            )


class Function:
    """What `@cairn.function` makes. Calling it runs nothing, but gives a Call for `Experiment.add`.

    The function as it was written is `__wrapped__`.
    """

    def __init__(
        self, body: Callable[..., Any], declared: Mapping[str, Any], options: Options
    ) -> None:
        if not inspect.isfunction(body) or not body.__name__.isidentifier():
            raise UsageError("@cairn.function goes above a `def`, and takes keywords only")
        plain = inspect.unwrap(body)
        if inspect.iscoroutinefunction(plain) or inspect.isgeneratorfunction(plain):
            raise UsageError(f"{body.__name__}() must be neither `async` nor a generator")
        functools.update_wrapper(self, body)
        self.__wrapped__: Callable[..., Any] = body
        self._signature = inspect.signature(body)
        self._declared = declared
        self._options = options
        self._snapshot: Snapshot | None = None
        for parameter in self._signature.parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise UsageError(f"a job's arguments need names; make `{parameter}` a plain one")

    def __call__(self, *args: Any, **kwargs: Any) -> Call:
        name = self.__wrapped__.__name__
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise UsageError(f"{name}{self._signature}: {error}") from None
        # A module's variables may have changed since the last call.
        decorator = Decorator(function, Function)
        self._snapshot = take_snapshot(self.__wrapped__, decorator, self._snapshot)
        if any("environ" in text or "getenv" in text for text in self._snapshot.statements):
            _refuse_changed_variables(name, self._snapshot)
        params: dict[str, Any] = {"function": name, "arguments": {}, "files": {}, "results": {}}
        for key, value in bound.arguments.items():
            parameter = self._signature.parameters[key]
            if parameter.kind is parameter.VAR_KEYWORD:
                for extra in value:
                    _add_argument(params, extra, value[extra])
            elif not _is_default(value, parameter.default):
                _add_argument(params, key, value)
        for key in self._snapshot.passed:
            if key not in bound.arguments:
                _add_argument(params, key, self._signature.parameters[key].default)
        params |= self._declared
        if not params["values"] and self._snapshot.returns:
            params["values"] = ["result"]
        return Call(params, self._snapshot, self._options)


@dataclass(frozen=True)
class Call:
    """A function with its arguments, for `Experiment.add`."""

    _params: Mapping[str, Any]
    _snapshot: Snapshot
    _options: Options

    def _job(self, more: Options) -> tuple[Options, dict[str, Any]]:
        options: Options = {**self._options, **more}
        code = [path for given in (self._options, more) for path in listed(given.get("code") or ())]
        options["code"] = [*code, *self._snapshot.modules]
        options["needs"] = {**(self._options.get("needs") or {}), **(more.get("needs") or {})}
        source = "source" if options.get("version") is None else "versioned_source"
        snapshot = {source: self._snapshot.statements, "origins": self._snapshot.origins}
        return options, {**self._params, **snapshot}


def _is_default(value: object, default: object) -> bool:
    try:
        return literal(value) == literal(default)
    except NotLiteral:
        return False


def _add_argument(params: dict[str, Any], name: str, value: object) -> None:
    def set_apart(item: object, place: str) -> None:
        if isinstance(item, Job):
            raise refuse_job(item, place)
        if not isinstance(item, Value | File | Input | os.PathLike):
            raise UsageError(
                f"{place}: a job's argument cannot be a {type(item).__name__}; give literals, "
                "pathlib.Paths and jobs' outputs, also inside lists, tuples and dicts"
            )
        params["results" if isinstance(item, Value) else "files"][place] = item

    if (written := literal(value, name, set_apart)) != "...":
        params["arguments"][name] = written


@overload
def function(body: Callable[..., Any], /) -> Function: ...


@overload
def function(
    *,
    outputs: Mapping[str, str] | None = None,
    values: Sequence[str] = (),
    parts: Sequence[str] = (),
    **options: Unpack[Options],
) -> Callable[[Callable[..., Any]], Function]: ...


def function(
    body: Callable[..., Any] | None = None,
    /,
    *,
    outputs: Mapping[str, str] | None = None,
    values: Sequence[str] = (),
    parts: Sequence[str] = (),
    **options: Unpack[Options],
) -> Function | Callable[[Callable[..., Any]], Function]:
    """Lets a function run as a job: `experiment.add(count(words=Path("words.txt")))`.

    `outputs` names the files that it writes, and `parts` those it publishes one by one. What it
    returns is the output `result`; with `values`, it returns a dict of those instead.
    """
    declared = {"outputs": outputs, "values": listed(values), "parts": listed(parts)}
    for key in options:
        if key not in Options.__annotations__:
            advice = suggest(key, [*declared, *Options.__annotations__])
            raise UsageError(f"@cairn.function has no option '{key}'; {advice}")
    if body is None:
        return lambda later: Function(later, declared, options)
    return Function(body, declared, options)
