"""Turns a module into a program that is right at every size that it accepts."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, free_unbacked_symbols

from .. import _rewrite
from .._calling import running
from .._calling.axes import Inputs, Sizes
from .._calling.probes import Prober
from .._errors import CaptureError, FixedAxisError, LoopError, is_known_obstacle
from .._limits.sizes import all_hold
from .._options import ExportOptions
from .._pytorch.private_torch import unset_fake_temporarily
from .._symbolic.aids import Aid
from .._tracing import strategies
from .attempt import Subject
from .captured import Captured
from .remedies import best_capture
from .trial_run import try_example

HasConverter = Callable[[str], bool]


def _reads_a_float(program: torch.export.ExportedProgram) -> bool:
    values = (it.meta.get("val") for it in _rewrite.calls(program.graph_module))
    return any(isinstance(it, torch.SymFloat) and free_unbacked_symbols(it) for it in values)


class Capturer:
    """Captures one module, as often as is needed. Each method raises CaptureError.

    `for_onnx` allows what only an ONNX model can hold: loops, checks of data, and a first program
    that is not for the example, to which other branches are added.
    """

    def __init__(
        self,
        mod: torch.nn.Module,
        args: Any = None,
        kwargs: dict[str, Any] | None = None,
        dynamic_shapes: Any = None,
        export_options: str | ExportOptions | None = None,
        *,
        keep_modules: Iterable[type] = (),
        verbose: int = 0,
        for_onnx: bool = False,
    ) -> None:
        if not isinstance(mod, torch.nn.Module):
            raise TypeError(f"only a torch.nn.Module can be exported, not a {type(mod).__name__}")
        if not isinstance(export_options, ExportOptions):
            export_options = ExportOptions(strategy=export_options)
        strategies.register_dataclasses((args, kwargs))
        self._mod, self._options, self._for_onnx = mod, export_options, for_onnx
        self._example = Inputs.of(mod, args, kwargs, dynamic_shapes)
        self._prober = Prober(mod, self._example)
        self.seconds = 0.0  # Spent on capturing so far.
        with self._working():
            trial = try_example(self._prober)
        self.can_branch = for_onnx and export_options.max_branches > 1 and trial.fresh is not None
        self._subject = Subject(
            self._prober, trial, None, tuple(keep_modules), verbose, self.can_branch
        )

    def first(self, has_converter: HasConverter | None = None) -> Captured:
        """Captures a program in which every axis varies that should.

        Operators for which `has_converter` is false are decomposed.
        """
        subject = replace(self._subject, has_converter=has_converter)

        def attempt(options: ExportOptions) -> Captured:
            captured = self._at_any_size(subject, options)
            is_unasked = options.strict and not (self._options.strict or self._options.fallback)
            if is_unasked and _reads_a_float(captured.program):
                raise CaptureError("strict capture may lose the bound in max(x.item(), 1.0)")
            return captured

        with self._working():
            return strategies.first_success(
                self._options, self._mod, attempt, subject.verbose, then=self._other_ways
            )

    def other(self, first: Captured, sizes: Sizes, has_converter: HasConverter) -> Captured:
        """A program for these sizes, and for as many around them as it is right at."""
        subject = replace(self._subject, has_converter=has_converter)
        varying = {at for group in first.space.groups for at in group}
        axes = {
            at: replace(axis, may_be_fixed=True, is_fixed=sizes[at] < 2 or at not in varying)
            for at, axis in self._example.axes.items()
        }
        options = first.options.clone(save_ep=None)

        def attempt(options: ExportOptions) -> Captured:
            traced = replace(self._prober.at(sizes).inputs, axes=axes)
            # The probe may have filled a cache for its size.
            try:
                return best_capture(
                    subject, options, traced, first.aids | Aid.FRESH, first.useless_aids
                )
            except Exception:
                if Aid.FRESH in first.aids or not subject.trial.fills_cache:
                    raise
            return best_capture(subject, options, traced, first.aids, first.useless_aids)

        with self._working():
            return strategies.first_success(options, self._mod, attempt, 0)

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            with unset_fake_temporarily():
                yield
        finally:
            self.seconds += time.perf_counter() - start

    def _other_ways(self, error: Exception) -> list[ExportOptions]:
        """The tracers to try after a failure.

        There are none if the user has chosen one, or for a branch on data or a loop over a size,
        which no tracer can follow.
        """
        options = self._options
        is_chosen = options.strict or options.dynamo or options.jit or options.tracing
        is_hopeless = isinstance(error, GuardOnDataDependentSymNode | LoopError)
        if not self._for_onnx or is_chosen or is_hopeless or "nostrict" in (options.strategy or ""):
            return []
        ways = ["strict"] if is_known_obstacle(error) else ["strict", "jit"]
        return [options.clone(**{way: True}) for way in ways]

    def _at_any_size(self, subject: Subject, options: ExportOptions) -> Captured:
        aids, sizes = Aid.FOR_ONNX if self._for_onnx else Aid.NONE, self._example.sizes()
        # At sizes 0 and 1 PyTorch takes special paths.
        small = [at for at, size in sizes.items() if size < 2]
        grown = self._resized(sizes | dict.fromkeys(small, 2)) if small else None
        if options.backed_size_oblivious == "auto" and grown:
            with contextlib.suppress(Exception):
                captured = best_capture(subject, options, grown, aids)
                # The module may take another path at these sizes than at the example's.
                if self.can_branch or all_hold(captured.guards.needed, sizes):
                    return captured
        try:
            return best_capture(subject, options, self._example, aids)
        except FixedAxisError:
            # Perhaps only the example's size has a path of its own, as through a cache.
            for factor, step in ((1, 2), (2, 0)) if self.can_branch else ():
                if neighbour := self._resized({at: factor * n + step for at, n in sizes.items()}):
                    with contextlib.suppress(Exception):
                        return best_capture(subject, options, neighbour, aids | Aid.FRESH)
                    break
            raise

    def _resized(self, sizes: Sizes) -> Inputs | None:
        """Inputs for which one model could give the outputs, and the example's too."""
        if self._example.are_fake() or not running.can_run(self._mod):
            return None
        probe = self._prober.at(sizes)
        return probe.inputs if self._prober.is_like_example(probe) else None


def capture(
    mod: torch.nn.Module,
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
    export_options: str | ExportOptions | None = None,
    *,
    has_converter: HasConverter | None = None,
    keep_modules: Iterable[type] = (),
) -> Captured:
    """One program, which the trainer can run too. Raises CaptureError."""
    capturer = Capturer(
        mod, args, kwargs, dynamic_shapes, export_options, keep_modules=keep_modules
    )
    return capturer.first(has_converter)
