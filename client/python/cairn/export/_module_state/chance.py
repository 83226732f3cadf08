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

from .._calling import running
from .._calling.axes import Inputs
from .._errors import CaptureError

_MOST_CALLS = 100
_GENERATORS = (
    random.Random,
    numpy.random.BitGenerator,
    numpy.random.Generator,
    numpy.random.RandomState,
)
# NumPy seeds a new generator through these too.
_ASKING_THE_SYSTEM = {
    getattr(random.SystemRandom, name).__code__ for name in ("random", "getrandbits", "randbytes")
}


@dataclass
class Watch:
    has_drawn: bool = False


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    if isinstance(generator, numpy.random.RandomState):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state


def _all_states(generators: list[Any]) -> bytes:
    shared = [random.getstate(), numpy.random.get_state(legacy=False)]
    return pickle.dumps([*shared, *map(_state_of, generators)])


@contextlib.contextmanager
def watching_draws(objects: Iterable[Any]) -> Iterator[Watch]:
    """Watches the generators among `objects`, the shared ones, and new ones that have no seed."""
    generators = [it for it in objects if issubclass(type(it), _GENERATORS)]
    watch, before, outer = Watch(), _all_states(generators), sys.gettrace()
    seeding = random.Random.seed.__code__

    def note(frame: FrameType, event: Any, argument: Any) -> Any:
        code = frame.f_code
        if code.co_filename == seeding.co_filename:
            has_no_seed = code is seeding and frame.f_locals["a"] is None
            watch.has_drawn |= has_no_seed or code in _ASKING_THE_SYSTEM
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
    """Raises CaptureError if a draw makes the module give other results than `first`.

    A draw alone is no reason to refuse an export: many encoders draw for LayerDrop in every call,
    and use the number only in training. `reached` has the objects that the module can reach.
    """
    comparison = running.Comparison(mod)
    for _ in range(_MOST_CALLS):
        with watching_draws(reached) as watch:
            again = running.run_module(mod, example)
        if not watch.has_drawn:
            return
        if comparison.fault_between_calls(example, first, again):
            raise CaptureError(
                f"{type(mod).__name__} gives different results in two calls, as it draws from "
                "Python's `random` or NumPy's. A graph would keep one draw for ever; draw only in "
                "training mode, or use torch.rand with torch.where"
            )
