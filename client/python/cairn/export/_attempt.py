"""One capture, with given options and aids, and the tests that find where its graph is right."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import ExportedProgram

from . import _guards, _recorded_sizes, _rnn, _running, _slicing, _unseen
from ._axes import Axis, Inputs, Place, Sizes, size_at
from ._captured import Captured
from ._errors import CaptureError, explain
from ._guards import Guard, Source
from ._judging import Judge, Verdict
from ._kept import keeping_whole
from ._options import ExportOptions
from ._outline import Outline, are_alike, outline_of
from ._probes import Prober
from ._sizes import SizeSpace, all_hold
from ._strategies import Tracer
from ._symbolic.aids import Aid, Aids
from ._trial_run import TrialRun


@dataclass
class Subject:
    """What all attempts at one module share."""

    prober: Prober
    trial: TrialRun
    has_converter: Callable[[str], bool] | None = None  # Other operators are decomposed.
    kept_kinds: tuple[type, ...] = ()
    verbose: int = 0
    can_branch: bool = False  # Then a guard costs no size, so other code is never taken on trust.


class Attempt:
    def __init__(self, subject: Subject, options: ExportOptions, traced: Inputs, aids: Aid) -> None:
        self._subject, self._options, self._traced = subject, options, traced
        self._mod = subject.prober.module
        self.aids = Aids(aids, subject.trial.scopes)
        self._retraced: dict[Any, tuple[list[Guard], Outline] | None] = {}

    def run(self) -> Captured:
        subject, traced, has_converter = self._subject, self._traced, self._subject.has_converter
        tracer = Tracer(self._options, self._mod, traced, subject.verbose, self.aids)
        with self._aided(), keeping_whole(self._mod, subject.kept_kinds) as kept:
            program = tracer.program(
                has_converter and (lambda name: name in kept or has_converter(name))
            )
        self._outline = tracer.outline
        shared = _varying_axes(program, traced)
        space = SizeSpace(traced, shared, _recorded_sizes.lightness(program, shared))
        guards = _guards.declared_guards(traced) + _heard_guards(tracer, program, traced)
        _guards.remove_guards(program)
        _recorded_sizes.settle_squeezes(program)
        verdict = self._judge_by_tests(program, space, guards)
        _guards.enforce(program, traced, verdict.needed)
        return Captured(
            subject.prober, traced, self._options, self.aids.chosen, program, space, verdict, kept
        )

    @contextlib.contextmanager
    def _aided(self) -> Iterator[None]:
        chosen, fresh = self.aids.chosen, self._subject.trial.fresh
        if Aid.FRESH in chosen and fresh is not None:
            fresh.put_back()
        with contextlib.ExitStack() as stack:
            if Aid.FULL_LENGTH in chosen:
                stack.enter_context(_rnn.longest_filling_time())
            if Aid.EXACT_SLICES in chosen:
                stack.enter_context(_slicing.all_exact())
            yield

    def _retrace(self, sizes: Sizes, fixed: set[Place]) -> tuple[list[Guard], Outline] | None:
        key = tuple(sizes.values()), frozenset(fixed)
        if key in self._retraced:
            return self._retraced[key]
        axes = {at: Axis(may_be_fixed=True) for at in self._traced.varying() if at not in fixed}
        given = replace(self._subject.prober.at(sizes).inputs, axes=axes)
        tracer, found = Tracer(self._options, self._mod, given, aids=self.aids), None
        with contextlib.suppress(Exception), self._aided():
            program = tracer.raw_program()
            found = _heard_guards(tracer, program, given), outline_of(program.graph_module)
        return self._retraced.setdefault(key, found)

    def _guards_at(self, sizes: Sizes, fixed: set[Place]) -> list[Guard] | None:
        found = self._retrace(sizes, fixed)
        return None if found is None else found[0]

    def _runs_other_code(self, sizes: Sizes, fixed: set[Place]) -> bool:
        expected = self._subject.prober.at(sizes).expected
        if not self._subject.can_branch or not any(it.numel() for it in expected or ()):
            return False
        found = self._retrace(sizes, fixed)
        return found is None or not are_alike(self._outline, found[1])

    def _judge_by_tests(
        self, program: ExportedProgram, space: SizeSpace, guards: list[Guard]
    ) -> Verdict:
        """Also forgets the recorded sizes that are wrong where the graph will be allowed to run."""
        mod, inputs, prober = self._mod, self._traced, self._subject.prober
        if not inputs.axes:
            return Verdict()
        if not _running.can_run(mod):
            assumed = (it for it in guards if it.source is not Source.BEND)
            return Verdict(
                [it for it in assumed if it.source is not Source.FOREGONE or space.excluded(it)]
            )
        branches = [it.condition for it in guards if it.is_branch]
        wrong_sizes: list[tuple[Sizes, set[_recorded_sizes.Spot]]] = []

        def fault(probed: Inputs, expected: list[torch.Tensor]) -> str | None:
            wrong: set[_recorded_sizes.Spot] = set()
            checker = functools.partial(_recorded_sizes.SizeChecker, wrong=wrong)
            given = inputs.with_leaves(probed.leaves)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    got = _running.run_program(program, given, checker)
            except Exception as error:
                return explain(error)
            wrong_sizes.append((given.sizes(), wrong))
            if not space.tiny_axes(given.sizes()) and _recorded_sizes.occur_in(wrong, branches):
                return "it branches on a size that capture got wrong"
            rerun = _running.with_fixed_draws(lambda: _running.run_program(program, given))
            return _running.Comparison(mod).fault(given, expected, got, rerun)

        def is_right(sizes: Sizes) -> bool | None:
            probe = prober.at(sizes)
            return None if probe.expected is None else fault(probe.inputs, probe.expected) is None

        # Or a guard would get the blame.
        if not inputs.are_fake() and (found := fault(inputs, prober.results(inputs))):
            raise CaptureError(f"its graph is wrong on the example: {found}")
        if not space.groups:
            return Verdict()
        verdict = Judge(space, guards, is_right, self._guards_at, self._runs_other_code).verdict()
        unseen = _unseen.guards(mod, space, verdict.needed, is_right, self.aids.has_rolled)
        verdict.needed += unseen
        verdict.limiting += unseen
        allowed = (wrong for sizes, wrong in wrong_sizes if all_hold(verdict.needed, sizes))
        _recorded_sizes.forget(program, set().union(*allowed))
        return verdict


def _heard_guards(tracer: Tracer, program: ExportedProgram, inputs: Inputs) -> list[Guard]:
    guards = tracer.log.guards(inputs)
    bends = tracer.log.bends(inputs, _recorded_sizes.expressions(program))
    return guards + [it for it in bends if it not in guards]


def _varying_axes(program: ExportedProgram, inputs: Inputs) -> dict[Place, str]:
    nodes = dict(zip(inputs.fed(), _guards.input_nodes(program), strict=True))
    sizes = {place: size_at(nodes[place[0]].meta["val"], place[1]) for place in inputs.varying()}
    return {
        place: str(size.node.expr)
        for place, size in sizes.items()
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    }
