"""Notices draws from Python's and NumPy's generators, of which a graph would keep one for ever.

Comparing two results is not enough, since a draw may decide a branch that is seldom taken.
"""

import contextlib
import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._calling import running
from .._calling.axes import Inputs
from .._errors import CaptureError
from .._pytorch.private_torch import pytree

_MOST_CALLS = 100
_GENERATORS = (
    random.Random,
    numpy.random.BitGenerator,
    numpy.random.Generator,
    numpy.random.RandomState,
)
# NumPy's generators are compiled, so a new one shows only by a name in the code that makes it.
_NEW_SOURCES = frozenset(
    ("default_rng", "RandomState", "PCG64", "MT19937", "Philox", "SFC64", "spawn", "urandom")
)


@dataclass
class Watch:
    has_drawn: bool = False


class _Operations(TorchFunctionMode):
    """Lists the calls of PyTorch's functions, with the arguments that a graph would hold fixed."""

    def __init__(self) -> None:
        super().__init__()
        self.listed: list[Any] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.listed.append(getattr(func, "__name__", None))
        for it in pytree.tree_leaves((args, kwargs)):
            if isinstance(it, numpy.ndarray):
                self.listed.append(it.tobytes())
            elif isinstance(it, int | float | complex | str | slice | numpy.generic):
                self.listed.append(repr(it))
        return func(*args, **(kwargs or {}))


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        # Unlike Random's own method, this works for a subclass or a half-built object too.
        return super(random.Random, generator).getstate()
    if isinstance(generator, numpy.random.RandomState):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state


def _all_states(generators: list[Any]) -> bytes:
    shared = [random.getstate(), numpy.random.get_state(legacy=False)]
    return pickle.dumps([*shared, *map(_state_of, generators)])


@contextlib.contextmanager
def watching_draws(objects: Iterable[Any]) -> Iterator[Watch]:
    """Watches the generators among `objects` and the shared ones.

    Making a generator counts as a draw, since its seed may come from anywhere, such as the clock.
    """
    generators = [it for it in objects if issubclass(type(it), _GENERATORS)]
    watch, before, outer = Watch(), _all_states(generators), sys.gettrace()

    def note(frame: FrameType, event: Any, argument: Any) -> Any:
        if frame.f_globals is vars(random) or not _NEW_SOURCES.isdisjoint(frame.f_code.co_names):
            watch.has_drawn = True
        return outer and outer(frame, event, argument)

    sys.settrace(note)
    try:
        yield watch
    finally:
        sys.settrace(outer)
    watch.has_drawn |= _all_states(generators) != before


def refuse_draws_that_matter(
    mod: torch.nn.Module, example: Inputs, first: list[Tensor], reached: list[Any]
) -> None:
    """Raises CaptureError if a draw changes what the module computes.

    A draw alone is no reason to refuse an export: many encoders draw for LayerDrop in every call,
    and use the number only in training. `first` has the results of an earlier call on the example,
    and `reached` the objects that the module can reach.
    """
    comparison, earlier = running.Comparison(mod), None
    for _ in range(_MOST_CALLS):
        with running.restoring_buffers(mod), watching_draws(reached) as watch:
            with _Operations() as operations:
                result = running.call_module(mod, example)
            again = running.flatten(result)
        if not watch.has_drawn:
            return
        # A chunk size that is drawn changes no result while the example is shorter than a chunk.
        works_otherwise = earlier is not None and earlier != operations.listed
        if works_otherwise or comparison.fault_between_calls(example, first, again):
            raise CaptureError(
                f"{type(mod).__name__} may give different results in two calls, as it draws from "
                "Python's `random` or NumPy's. A graph would keep one draw for ever; draw only in "
                "training mode, or use torch.rand with torch.where"
            )
        earlier = operations.listed
