"""One capture, with given options and aids, and the tests that find where its graph is right."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import ExportedProgram

from .._calling import running
from .._calling.axes import Axis, Inputs, Place, Sizes
from .._calling.probes import Prober
from .._errors import CaptureError, explain
from .._limits import recorded_sizes
from .._limits.guards import Guard, Source, declared_guards, enforce, remove_guards, varying_axes
from .._limits.judging import Judge, Verdict
from .._limits.sizes import SizeSpace, all_hold
from .._options import ExportOptions
from .._pytorch import rnn, slicing
from .._symbolic.aids import Aid, Aids
from .._tracing.outline import Outline, are_alike, outline_of
from .._tracing.strategies import Tracer
from .captured import Captured
from .kept import keeping_whole
from .trial_run import TrialRun
from .unseen import unseen_guards


@dataclass
class Subject:
    """What all attempts at one module share."""

    prober: Prober
    trial: TrialRun
    has_converter: Callable[[str], bool] | None = None  # Other operators are decomposed.
    kept_kinds: tuple[type, ...] = ()
    verbose: int = 0
    # Whether further branches may be captured. A guard then excludes no size from the model, so it
    # is kept wherever the module runs other code, even if tests find no difference.
    can_branch: bool = False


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
        shared = varying_axes(program, traced)
        space = SizeSpace(traced, shared, recorded_sizes.lightness(program, shared))
        guards = declared_guards(traced) + _heard_guards(tracer, program, traced)
        remove_guards(program)
        recorded_sizes.settle_squeezes(program)
        verdict = self._judge_by_tests(program, space, guards)
        enforce(program, traced, verdict.needed)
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
                stack.enter_context(rnn.longest_filling_time())
            if Aid.EXACT_SLICES in chosen:
                stack.enter_context(slicing.all_exact())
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
        """Finds the guards that the graph needs.

        It also forgets the recorded sizes that are wrong where the graph will be allowed to run.
        """
        mod, inputs, prober = self._mod, self._traced, self._subject.prober
        if not inputs.axes:
            return Verdict()
        if not running.can_run(mod):
            assumed = (it for it in guards if it.source is not Source.BEND)
            return Verdict(
                [it for it in assumed if it.source is not Source.FOREGONE or space.excluded(it)]
            )
        branches = [it.condition for it in guards if it.is_branch]
        wrong_sizes: list[tuple[Sizes, set[recorded_sizes.Spot]]] = []

        def fault(probed: Inputs, expected: list[torch.Tensor]) -> str | None:
            wrong: set[recorded_sizes.Spot] = set()
            checker = functools.partial(recorded_sizes.SizeChecker, wrong=wrong)
            given = inputs.with_leaves(probed.leaves)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    got = running.run_program(program, given, checker)
            except Exception as error:
                return explain(error)
            wrong_sizes.append((given.sizes(), wrong))
            if not space.tiny_axes(given.sizes()) and recorded_sizes.occur_in(wrong, branches):
                return "it branches on a size that capture got wrong"
            rerun = running.with_fixed_draws(lambda: running.run_program(program, given))
            return running.Comparison(mod).fault(given, expected, got, rerun)

        def is_right(sizes: Sizes) -> bool | None:
            probe = prober.at(sizes)
            return None if probe.expected is None else fault(probe.inputs, probe.expected) is None

        # A graph that is wrong on the example must fail here, or a guard would get the blame.
        if not inputs.are_fake() and (found := fault(inputs, prober.results(inputs))):
            raise CaptureError(f"its graph is wrong on the example: {found}")
        if not space.groups:
            return Verdict()
        verdict = Judge(space, guards, is_right, self._guards_at, self._runs_other_code).verdict()
        unseen = unseen_guards(mod, space, verdict.needed, is_right, self.aids.has_rolled)
        verdict.needed += unseen
        verdict.limiting += unseen
        allowed = (wrong for sizes, wrong in wrong_sizes if all_hold(verdict.needed, sizes))
        recorded_sizes.forget(program, set().union(*allowed))
        return verdict


def _heard_guards(tracer: Tracer, program: ExportedProgram, inputs: Inputs) -> list[Guard]:
    guards = tracer.log.guards(inputs)
    bends = tracer.log.bends(inputs, recorded_sizes.expressions(program))
    return guards + [it for it in bends if it not in guards]
