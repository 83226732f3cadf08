"""Turns a module into a program that is right at every size that it accepts."""

import contextlib
import functools
import re
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from . import (
    _first_call,
    _guards,
    _probes,
    _python,
    _recorded_sizes,
    _rnn,
    _running,
    _slicing,
    _state,
    _strategies,
    _unseen,
)
from ._axes import VALUE, Axis, Inputs, Place, Sizes, size_at
from ._errors import CaptureError, explain
from ._judging import Judge, Verdict
from ._kept import keeping_whole
from ._options import ExportOptions
from ._private_torch import unset_fake_temporarily
from ._sizes import SizeSpace, all_hold
from ._snapshot import Snapshot


@dataclass
class Captured:
    module: torch.nn.Module
    example: Inputs
    options: ExportOptions  # Those that succeeded, if there was a fallback.
    program: ExportedProgram
    space: SizeSpace
    guards: Verdict  # The needed ones are assertions in the program.
    kept_modules: dict[str, torch.nn.Module]  # By the operators that stand for their calls.
    seconds: float = 0.0

    @property
    def input_names(self) -> list[str]:
        return [node.name for node in _guards.input_nodes(self.program)]

    @property
    def axis_names(self) -> list[dict[int, str]]:
        """For each input, the names of its axes that vary. Axes of one size have one name."""
        names: dict[int, dict[int, str]] = {leaf: {} for leaf in self.example.fed()}
        for group in self.space.groups:
            given = [name for place in group if (name := self.example.axes[place].name)]
            shared = given[0] if given else f"{self.example.names[group[0][0]]}_{group[0][1]}"
            for leaf, axis in group:
                if axis != VALUE:
                    names[leaf][axis] = self.example.axes[leaf, axis].name or shared
        return list(names.values())

    @property
    def fake_weights(self) -> list[str]:
        weights = _running.weights_of(self.program)
        return [
            spec.arg.name
            for spec in self.program.graph_signature.input_specs
            if spec.target in weights and _running.has_no_data(weights[spec.target])
        ]

    def exclude(self, sizes: Sizes, origin: str) -> None:
        """Adds a guard against the axes of size 0 or 1 among these."""
        guard = _guards.unless_at(self.space.tiny_axes(sizes), origin)
        _guards.enforce(self.program, self.example, [guard])
        self.guards.needed.append(guard)
        self.guards.limiting.append(guard)

    def save(self, path: str | Path) -> None:
        with unset_fake_temporarily():
            _strategies.save(self.program, path)


def capture(
    mod: torch.nn.Module,
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
    export_options: str | ExportOptions | None = None,
    *,
    has_converter: Callable[[str], bool] | None = None,
    keep_modules: Iterable[type] = (),
    verbose: int = 0,
) -> Captured:
    """Operators for which `has_converter` is false are decomposed. Raises CaptureError."""
    start = time.perf_counter()
    if not isinstance(mod, torch.nn.Module):
        raise TypeError(f"only a torch.nn.Module can be exported, not a {type(mod).__name__}")
    if not isinstance(export_options, ExportOptions):
        export_options = ExportOptions(strategy=export_options)
    _strategies.register_dataclasses((args, kwargs))
    example = Inputs.of(mod, args, kwargs, dynamic_shapes)
    kinds = tuple(keep_modules)

    def attempt(options: ExportOptions, traced: Inputs) -> Captured:
        tracer = _strategies.Tracer(options, mod, traced, verbose)
        with keeping_whole(mod, kinds) as kept:
            program = tracer.program(
                has_converter and (lambda name: name in kept or has_converter(name))
            )
        shared = _varying_axes(program, traced)
        space = SizeSpace(traced, shared, _recorded_sizes.lightness(program, shared))
        guards = _guards.declared_guards(traced) + _heard_guards(tracer, program, traced)
        _guards.remove_guards(program)
        _recorded_sizes.settle_squeezes(program)
        verdict = _judge_by_tests(mod, program, traced, space, guards, options)
        _guards.enforce(program, traced, verdict.needed)
        return Captured(mod, example, options, program, space, verdict, kept)

    def attempt_at_any_size(options: ExportOptions) -> Captured:
        if options.backed_size_oblivious == "auto" and (grown := _grown(mod, example)):
            # The module may take another path at these sizes than at the example's.
            with contextlib.suppress(Exception):
                captured = attempt(options, grown)
                if all_hold(captured.guards.needed, example.sizes()):
                    return captured
        return attempt(options, example)

    def attempt_with_help(options: ExportOptions) -> Captured:
        def helped() -> Captured:
            return _with_help(lambda: attempt_at_any_size(options), mod, options)

        captured = helped()
        if _is_limited_by_a_slice(captured):
            with contextlib.suppress(Exception), _slicing.all_exact():
                return min(captured, helped(), key=_limits)
        return captured

    with unset_fake_temporarily():
        _try_example(mod, example)
        captured = _strategies.first_success(export_options, mod, attempt_with_help, verbose)
    captured.seconds = time.perf_counter() - start
    if verbose:
        for guard in captured.guards.needed:
            print(f"the model will require {guard.describe(example)}")
    return captured


def _heard_guards(
    tracer: _strategies.Tracer, program: ExportedProgram, inputs: Inputs
) -> list[_guards.Guard]:
    guards = tracer.log.guards(inputs)
    bends = tracer.log.bends(inputs, _recorded_sizes.expressions(program))
    return guards + [it for it in bends if it not in guards]


def _is_limited_by_a_slice(captured: Captured) -> bool:
    """Not if the limit is too large to test, as that of a table of positions mostly is."""
    slices = (it for it in captured.guards.limiting if it.source is _guards.Source.SLICE)
    return any(map(captured.space.beyond, slices))


def _limits(captured: Captured) -> tuple[int, int]:
    """How many guards exclude more than a few sizes, and how many there are in all."""
    limiting = captured.guards.limiting
    return sum(not captured.space.excludes_few(it) for it in limiting), len(limiting)


def _with_help(
    attempt: Callable[[], Captured], mod: torch.nn.Module, options: ExportOptions
) -> Captured:
    """If the module as it is fails or is limited, tries again with more of it kept symbolic."""
    if options.strict or options.dynamo or options.jit or options.tracing:
        return attempt()

    def helped() -> Captured:
        with _python.symbolic_numbers(mod):
            try:
                return attempt()
            except GuardOnDataDependentSymNode:
                with _rnn.longest_filling_time():
                    return attempt()

    try:
        plain = attempt()
    except Exception:
        with contextlib.suppress(Exception):
            return helped()
        raise
    if any(re.search(r"\b(int|float)\(", guard.origin) for guard in plain.guards.limiting):
        with contextlib.suppress(Exception):
            return min(plain, helped(), key=lambda it: len(it.guards.limiting))
    return plain


def _try_example(mod: torch.nn.Module, example: Inputs) -> None:
    """Also gives lazy modules their weights, and refuses a module that remembers its calls."""
    if example.are_fake() or not _running.can_run(mod):
        return

    def call() -> Any:
        args, kwargs = example.copy().arguments()
        try:
            with (
                torch.no_grad(),
                _running.seeded(0),
                _running.restoring_buffers(mod),
                _running.without_fast_attention(),
            ):
                return mod(*args, **kwargs)
        except Exception as error:
            raise CaptureError(
                f"{type(mod).__name__} fails on the example: {explain(error)}"
            ) from error

    fresh = Snapshot(mod)
    if any(map(torch.nn.parameter.is_lazy, [*mod.parameters(), *mod.buffers()])):
        call()
    before = _state.State(mod)
    result = call()
    _strategies.register_dataclasses(result)
    _state.refuse_memory(mod, example, before, _running.flatten(result))
    _first_call.refuse_kept_inputs(mod, example, fresh)
    _state.refuse_own_seed(mod, example)


def _grown(mod: torch.nn.Module, example: Inputs) -> Inputs | None:
    """The example without varying sizes of 0 or 1, at which PyTorch takes special paths."""
    sizes = example.sizes()
    small = [place for place, size in sizes.items() if size < 2]
    if not small or example.are_fake() or not _running.can_run(mod):
        return None
    probe = _probes.probe(mod, example, sizes | dict.fromkeys(small, 2))
    return probe.inputs if probe.expected is not None else None


def _varying_axes(program: ExportedProgram, inputs: Inputs) -> dict[Place, str]:
    nodes = dict(zip(inputs.fed(), _guards.input_nodes(program), strict=True))
    sizes = {place: size_at(nodes[place[0]].meta["val"], place[1]) for place in inputs.axes}
    return {
        place: str(size.node.expr)
        for place, size in sizes.items()
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    }


def _judge_by_tests(
    mod: torch.nn.Module,
    program: ExportedProgram,
    inputs: Inputs,
    space: SizeSpace,
    guards: list[_guards.Guard],
    options: ExportOptions,
) -> Verdict:
    """Also forgets the recorded sizes that are wrong where the graph will be allowed to run."""
    if not space.groups:
        return Verdict()
    if not _running.can_run(mod):
        assumed = (it for it in guards if it.source is not _guards.Source.BEND)
        return Verdict(
            [it for it in assumed if it.source is not _guards.Source.FOREGONE or space.excluded(it)]
        )
    example = _probes.with_data(inputs)
    branches = [it.condition for it in guards if it.is_branch]
    wrong_sizes: list[tuple[Sizes, set[_recorded_sizes.Spot]]] = []

    def fault(inputs: Inputs, expected: list[torch.Tensor]) -> str | None:
        wrong: set[_recorded_sizes.Spot] = set()
        checker = functools.partial(_recorded_sizes.SizeChecker, wrong=wrong)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                got = _running.run_program(program, inputs, checker)
        except Exception as error:
            return explain(error)
        wrong_sizes.append((inputs.sizes(), wrong))
        if not space.tiny_axes(inputs.sizes()) and _recorded_sizes.occur_in(wrong, branches):
            return "it branches on a size that capture got wrong"
        rerun = _running.with_fixed_draws(lambda: _running.run_program(program, inputs))
        return _running.Comparison(mod).fault(inputs, expected, got, rerun)

    def is_right(sizes: Sizes) -> bool | None:
        probe = _probes.probe(mod, example, sizes)
        return None if probe.expected is None else fault(probe.inputs, probe.expected) is None

    def guards_at(sizes: Sizes, fixed: set[Place]) -> list[_guards.Guard] | None:
        axes = {at: Axis(may_be_fixed=True) for at in inputs.axes if at not in fixed}
        given = replace(_probes.probe(mod, example, sizes).inputs, axes=axes)
        tracer = _strategies.Tracer(options, mod, given)
        try:
            return _heard_guards(tracer, tracer.raw_program(), given)
        except Exception:
            return None

    # Or a guard would get the blame.
    if not inputs.are_fake() and (found := fault(example, _running.run_module(mod, example))):
        raise CaptureError(f"its graph is wrong on the example: {found}")
    verdict = Judge(space, guards, is_right, guards_at).verdict()
    unseen = _unseen.guards(mod, space, verdict.needed, is_right)
    verdict.needed += unseen
    verdict.limiting += unseen
    allowed = (wrong for sizes, wrong in wrong_sizes if all_hold(verdict.needed, sizes))
    _recorded_sizes.forget(program, set().union(*allowed))
    return verdict
