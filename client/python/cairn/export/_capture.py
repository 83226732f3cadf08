"""Turns a module into a program that is right at every size that it accepts."""

import contextlib
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from . import _guards, _probes, _python, _rnn, _running, _strategies
from ._axes import VALUE, Inputs, Place, Sizes, size_at
from ._errors import CaptureError, explain
from ._kept import keeping_whole
from ._options import ExportOptions
from ._private_torch import unset_fake_temporarily
from ._sizes import SizeSpace, Verdict, all_hold, judge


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
        space = SizeSpace(traced, _varying_axes(program, traced))
        guards = _guards.declared_guards(traced) + tracer.log.guards(traced)
        _guards.remove_guards(program)
        verdict = _judge_by_tests(mod, program, traced, space, guards)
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
        return _with_help(lambda: attempt_at_any_size(options), mod, options)

    with unset_fake_temporarily():
        _try_example(mod, example)
        captured = _strategies.first_success(export_options, mod, attempt_with_help, verbose)
    captured.seconds = time.perf_counter() - start
    if verbose:
        for guard in captured.guards.needed:
            print(f"the model will require {guard.describe(example)}")
    return captured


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
    """Also gives lazy modules their weights."""
    if example.are_fake() or not _running.can_run(mod):
        return
    args, kwargs = example.copy().arguments()
    try:
        with torch.no_grad(), _running.seeded(0), _running.restoring_buffers(mod):
            result = mod(*args, **kwargs)
    except Exception as error:
        raise CaptureError(
            f"{type(mod).__name__} fails on the example: {explain(error)}"
        ) from error
    _strategies.register_dataclasses(result)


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
) -> Verdict:
    if not _running.can_run(mod) or not space.groups:
        return Verdict(needed=guards if space.groups else [])
    example = _probes.with_data(inputs)

    def fault(inputs: Inputs, expected: list[torch.Tensor]) -> str | None:
        try:
            got = _running.run_program(program, inputs)
        except Exception as error:
            return explain(error)
        return _running.Comparison(mod).fault(inputs, expected, got)

    def is_right(sizes: Sizes) -> bool | None:
        probe = _probes.probe(mod, example, sizes)
        return None if probe.expected is None else fault(probe.inputs, probe.expected) is None

    # Or a guard would get the blame.
    if not inputs.are_fake() and (found := fault(example, _running.run_module(mod, example))):
        raise CaptureError(f"its graph is wrong on the example: {found}")
    return judge(space, guards, is_right)
