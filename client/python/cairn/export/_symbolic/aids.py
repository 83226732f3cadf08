"""The *aids* of a capture: changes to Python and PyTorch that get it past some kind of code."""

import contextlib
import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest.mock import patch

import torch
from torch.export import ExportedProgram

from .._pytorch.private_torch import pytree
from . import builtins, scalars
from .arithmetic import whole_arithmetic
from .assertions import Assertions
from .calls import Replacements
from .loops import Growth, LearntGrowth, Loops


class Aid(enum.Flag):
    """Most aids can change what code sees or what a model accepts, so each is used only at need."""

    NONE = 0
    FOR_ONNX = enum.auto()  # Allows what the trainer cannot run: checks of data, and loops.
    FRESH = enum.auto()  # Starts from the module as it was before cairn first called it.
    NUMBERS = enum.auto()  # int(), float() and range() of a size stay symbolic.
    SCALARS = enum.auto()  # Tensors that are computed from sizes stay symbolic.
    FULL_LENGTH = enum.auto()  # See rnn.longest_filling_time.
    GUESSES = enum.auto()  # A shape rule may take a size from the data to be a typical one.
    TWO_PASSES = enum.auto()  # A loop's second pass runs as it is, like its first.
    UNROLLED = enum.auto()  # All of a loop's passes run as they are.
    EXACT_SLICES = enum.auto()  # See slicing.all_exact.


def _with_truths_as_tensors(result: Any) -> Any:
    """PyTorch cannot store a program that returns a symbolic bool."""
    if not any(isinstance(it, torch.SymBool) for it in pytree.tree_leaves(result)):
        return result
    as_tensor = functools.partial(torch.scalar_tensor, dtype=torch.bool)
    return pytree.tree_map_only(torch.SymBool, as_tensor, result)


def _forget_replaced_tables(program: ExportedProgram) -> None:
    """PyTorch copies a buffer's successor into it, which fails for a cache that has grown."""
    for copy in program.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        old, new = (
            getattr(getattr(it, "meta", {}).get("val"), "shape", ()) for it in copy.args[:2]
        )
        is_assignment = copy.args[0].op == "placeholder" and str(copy.meta["val"].shape) == str(new)
        if is_assignment and str(old) != str(new):
            program.graph.erase_node(copy)
            program.graph_module.recompile()


class Aids:
    """Puts the chosen aids around a module's forward, for one capture.

    Python's builtins are replaced in `scopes`, which are the globals of the user's files.
    """

    def __init__(self, chosen: Aid = Aid.NONE, scopes: Sequence[builtins.Scope] = ()) -> None:
        self.chosen, self._scopes = chosen, scopes
        self.assertions = Assertions(guessing=Aid.GUESSES in chosen)
        self.has_rolled = False
        self._growth: Growth = set()

    def around(
        self, mod: torch.nn.Module, export: Callable[[], ExportedProgram]
    ) -> ExportedProgram:
        buffers = scalars.constant_buffers(mod) if Aid.SCALARS in self.chosen else None
        scopes, forward = [*self._scopes, *builtins.scopes_of(mod)], mod.forward

        @functools.wraps(forward)
        def aided(*args: Any, **kwargs: Any) -> Any:
            with self._during_forward(mod, scopes, buffers) as loops:
                result = _with_truths_as_tensors(forward(*args, **kwargs))
                return loops.results(result) if loops else result

        while True:
            with contextlib.suppress(LearntGrowth), patch.object(mod, "forward", aided):
                program = export()
                self.assertions.reword(program)
                _forget_replaced_tables(program)
                return program

    @contextlib.contextmanager
    def _during_forward(
        self, mod: torch.nn.Module, scopes: list[builtins.Scope], buffers: dict[str, int] | None
    ) -> Iterator[Loops | None]:
        chosen, loops = self.chosen, None
        with contextlib.ExitStack() as stack:
            stack.enter_context(whole_arithmetic())
            if Aid.FOR_ONNX in chosen:
                stack.enter_context(self.assertions.answering())
                stack.enter_context(Replacements())
            if buffers is not None:
                stack.enter_context(scalars.Scalars(mod, buffers))
            if Aid.NUMBERS in chosen:
                stack.enter_context(builtins.symbolic_numbers(scopes))
            if Aid.NUMBERS | Aid.FOR_ONNX in chosen:
                passes = None if Aid.UNROLLED in chosen else 2 if Aid.TWO_PASSES in chosen else 1
                loops = stack.enter_context(Loops(passes, self._growth))
                stack.enter_context(builtins.symbolic_loops(scopes, loops))
            stack.enter_context(builtins.symbolic_len(scopes))
            try:
                yield loops
            finally:
                self.has_rolled |= loops is not None and loops.has_rolled
