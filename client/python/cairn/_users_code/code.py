"""Finds what FILE:NAME stands for, and builds the user's module."""

import functools
import importlib
import importlib.util
import inspect
import json
import os
import random
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy
import torch

from .errors import UserError, place_of


@functools.cache
def _import_file(path: Path, name: str) -> ModuleType:
    if getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


def find(
    parameter: str, reference: str, folder: str | None = None, root: Path | None = None
) -> Callable[..., Any]:
    """Imports what FILE:NAME stands for. `parameter` names it in messages.

    A relative FILE is in `root`, by default the job's code. `folder` is searched for what it
    imports.
    """
    file, _, name = reference.rpartition(":")
    # Last, so that the copy of `code` goes first.
    others = [folder] if folder else []
    if file.endswith(".py"):
        path = Path(root or os.environ.get("CAIRN_CODE", ""), file).absolute()
        if not path.is_file():
            raise UserError(f"{parameter}: the job's `code` has no {file}")
        sys.path += [str(path.parent), *others]
        parts = [path.stem] if Path(file).is_absolute() else Path(file).with_suffix("").parts
        module = _import_file(path, ".".join(parts))
    else:
        sys.path += others
        module = importlib.import_module(file)
    found: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(found):
        raise UserError(f"{parameter}: {file} has no function or class '{name}'")
    return found


def read_arguments(texts: Mapping[str, str]) -> dict[str, Any]:
    """Reads each text as JSON, and keeps it as text if it is none."""

    def as_text(constant: str) -> None:
        raise ValueError(constant)

    def read(text: str) -> Any:
        try:
            return json.loads(text, parse_constant=as_text)
        except ValueError:
            return text

    return {key: read(text) for key, text in texts.items()}


def seed_all(seed: int) -> None:
    """Seeds Python's, NumPy's and PyTorch's generators."""
    for set_seed in (random.seed, numpy.random.seed, torch.manual_seed):
        set_seed(seed % 2**32)


def bind(
    owner: str,
    given: Mapping[str, Any],
    offered: Mapping[str, Any],
    positional: int = 0,
    root: Path | None = None,
) -> "functools.partial[Any]":
    """Finds the function of a job's parameter, such as `model`, and binds its arguments.

    These are the parameter's `args`, and those of `offered` that the function's signature names.
    The caller will add `positional` more.
    """
    function = find(f"{owner}.python", given["python"], given.get("folder"), root)
    signature = inspect.signature(function)
    arguments = {key: value for key, value in offered.items() if key in signature.parameters}
    arguments |= read_arguments(given["args"])
    try:
        signature.bind(*[None] * positional, **arguments)
    except TypeError as error:
        raise UserError(
            f"{owner}.args: {error}; the function is {place_of(function)}, which takes {signature}"
        ) from None
    return functools.partial(function, **arguments)


def build_module(
    model: Mapping[str, Any], facts: Mapping[str, Any], root: Path | None = None
) -> torch.nn.Module:
    """Calls the user's function. `facts` may have a seed, and sizes that it can ask for."""
    keys = {"input_dim": "input_dim", "input_classes": "input_classes", "num_outputs": "outputs"}
    offered = {name: facts[key] for name, key in keys.items() if key in facts}
    function = bind("model", model, offered, root=root)
    seed_all(facts.get("seed", 0))
    module = function()
    if not isinstance(module, torch.nn.Module):
        raise UserError(
            f"model.python: {place_of(function)} returns a {type(module).__name__}, not a Module"
        )
    return module
