"""Lets a user add converters, or replace the built-in ones."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ._builder import GraphBuilder, Name
from ._errors import ExportError
from ._native import native
from ._pytorch.private_torch import OpOverload, all_registered_names, registered_name

Converter = Callable[..., Any]
_METHOD = "aten_meth_"


def spellings(operator: str) -> list[str]:
    """The texts that name an operator, with those for its one overload first."""
    space, _, rest = operator.partition("::")
    name, _, overload = rest.partition(".")
    if not rest:
        return [operator]
    overload = overload or "default"
    exact = [f"{space}::{name}.{overload}", f"{space}.{name}.{overload}"]
    exact += [f"{space}_{name}_{overload}", f"{name}_{overload}"]
    return [*exact, f"{space}::{name}", f"{space}.{name}", f"{space}_{name}", name]


def _target(operator: str) -> Any:
    """PyTorch's object for an operator, or its name if there is none."""
    space, _, rest = operator.partition("::")
    name, _, overload = rest.partition(".")
    packet = getattr(getattr(torch.ops, space), name, None)
    return getattr(packet, overload or "default", operator)


class Dispatcher:
    """Converters of the user's own, which come before the built-in ones.

    A key is an operator (`torch.ops.aten.relu.default`, or a text such as "aten::relu",
    "aten::add.Tensor", "aten_relu" or "relu_default"), a tensor's method ("aten_meth_relu") or a
    module class, whose calls then stay whole.

    A converter is called as `f(g, sts, outputs, *args, **kwargs)`. `g` is a GraphBuilder, `outputs`
    the names for its results, and tensors among the operator's arguments are names. `sts` has the
    first result's `dtype` and `shape`, and for a module the `module`. It returns the names it made.
    """

    def __init__(self, registered_functions: Mapping[Any, Converter], verbose: int = 0) -> None:
        for key, function in registered_functions.items():
            if not callable(function):
                raise TypeError(f"the converter for {key!r} is not a function: {function!r}")
        self.registered_functions = dict(registered_functions)
        self.verbose = verbose

    def find_function(self, name: Any) -> Converter | None:
        """The user's converter for an operator or a module class."""
        table = self.registered_functions
        if isinstance(name, type):
            return next((table[kind] for kind in name.__mro__ if kind in table), None)
        by_text = {
            spellings(registered_name(key))[0]
            if isinstance(key, OpOverload)
            else registered_name(key): function
            for key, function in table.items()
        }
        return next((by_text[it] for it in spellings(registered_name(name)) if it in by_text), None)

    def find_method(self, name: Any) -> Converter | None:
        """The user's converter for a call written as a tensor's method, as in `x.relu()`."""
        method = getattr(name, "__name__", name).removeprefix(_METHOD)
        return self.registered_functions.get(_METHOD + method)

    def fallback(
        self,
        name: Any,
        fct: Converter | None,
        args: list[Any],
        kwargs: dict[str, Any],
        builder: GraphBuilder,
    ) -> Converter | None:
        """Chooses the converter for each call; override it to have the last word.

        `fct` is the converter found so far, or None.
        """
        return fct


def module_classes(dispatcher: Dispatcher) -> list[type]:
    return [key for key in dispatcher.registered_functions if isinstance(key, type)]


def converts(dispatcher: Dispatcher, operator: str) -> bool:
    method = operator.partition("::")[2].partition(".")[0]
    return bool(dispatcher.find_function(_target(operator)) or dispatcher.find_method(method))


def warn_of_unknown_keys(dispatcher: Dispatcher) -> None:
    if type(dispatcher).find_function is not Dispatcher.find_function:
        return
    operators = {*all_registered_names(), *native.OPERATORS}
    known = {text for operator in operators for text in spellings(operator)}
    known |= {_METHOD + method for method in dir(torch.Tensor)}
    for key in dispatcher.registered_functions:
        if not isinstance(key, type) and registered_name(key) not in known:
            warnings.warn(f"the dispatcher's key {key!r} names no operator", stacklevel=4)


def _named(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_named(item) for item in argument]
    return Name.of(argument) if isinstance(argument, native.Value) else argument


def _built_in(call: Any) -> Converter:
    """Wraps the built-in converter of a call so that it looks like one of the user's."""
    options = {it for it in (*call.arguments, *call.keywords.values()) if isinstance(it, str)}

    def convert(g: GraphBuilder, sts: Any, outputs: list[str], *args: Any, **kwargs: Any) -> Any:
        def resolve(it: Any) -> Any:
            if isinstance(it, list | tuple):
                return [resolve(item) for item in it]
            is_name = isinstance(it, Name) or (
                isinstance(it, str) and it not in options and g.has_name(it)
            )
            return g.value(it) if is_name else it

        keywords = {key: resolve(it) for key, it in kwargs.items()}
        results = _named(call.run_built_in(resolve(args), keywords))[: len(outputs)]
        return results[0] if len(results) == 1 else tuple(results)

    return convert


class Chooser:
    """Runs a dispatcher for the C++ converter, once for each call."""

    def __init__(self, dispatcher: Dispatcher, modules: Mapping[str, torch.nn.Module]) -> None:
        self._dispatcher, self._modules = dispatcher, modules
        self._builder: GraphBuilder | None = None

    def __call__(self, call: Any) -> list[Any] | str | None:
        """Gives the results, or why there are none, or None to use the built-in converter."""
        try:
            return self._convert(call)
        except NotImplementedError as refusal:
            return str(refusal)

    def _convert(self, call: Any) -> list[Any] | None:
        g = self._builder = self._builder or GraphBuilder(call.builder)
        dispatcher, module = self._dispatcher, self._modules.get(call.op)
        name = _target(call.op) if module is None else type(module)
        args = _named(call.arguments if module is None else call.arguments[0])
        kwargs = {key: _named(it) for key, it in call.keywords.items()}
        # A method may have been decomposed into other operators, which keep its name.
        is_method = call.op.partition(".")[0] == f"aten::{call.method}"
        built_in = _built_in(call) if call.op in native.OPERATORS else None
        found = dispatcher.find_method(call.method) if is_method else None
        found = found or dispatcher.find_function(name) or built_in
        chosen = dispatcher.fallback(name, found, args, kwargs, g)
        if chosen is None:
            raise NotImplementedError("it has no converter")
        if chosen is built_in:
            return None
        if dispatcher.verbose:
            print(f"[Dispatcher] {name} is converted by {getattr(chosen, '__name__', chosen)}")
        outputs = [result[0] for result in call.results]
        sts: dict[str, Any] = {} if module is None else {"module": module}
        if outputs:
            _, sts["dtype"], sts["shape"] = call.results[0]
        made = chosen(g, sts, outputs, *args, **kwargs)
        made = outputs if made is None else [made] if isinstance(made, str) else made
        try:
            return [it and g.value(it) for it in made]
        except (KeyError, TypeError) as error:
            raise ExportError(
                f"the converter for {name} must return the names of values that it made: {error}"
            ) from error
