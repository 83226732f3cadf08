"""Captures again with more aid, for as long as a failure or a limit suggests some."""

import re
from collections.abc import Iterator

from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from .._calling.axes import Inputs
from .._errors import FixedAxisError, LoopError, is_known_obstacle
from .._limits.guards import Source
from .._options import ExportOptions
from .._symbolic.aids import Aid, Aids
from .attempt import Attempt, Subject
from .captured import Captured

_FOR_ANY_WAY = Aid.FRESH | Aid.EXACT_SLICES  # The others need the module's Python to be run.
_ONLY_FOR_ONNX = Aid.SCALARS | Aid.GUESSES


def _for_failure(error: Exception, aids: Aids, subject: Subject) -> Iterator[Aid]:
    if subject.trial.fills_cache and isinstance(error, FixedAxisError):
        yield Aid.FRESH
    yield Aid.NUMBERS
    if isinstance(error, GuardOnDataDependentSymNode):
        yield from (Aid.FULL_LENGTH, Aid.SCALARS, Aid.GUESSES)
    elif aids.has_rolled:
        yield Aid.TWO_PASSES
    if aids.has_rolled:
        yield Aid.UNROLLED


def _for_limits(captured: Captured, aids: Aids, subject: Subject) -> Iterator[Aid]:
    limiting, space = captured.guards.limiting, captured.space
    wide = [it for it in limiting if not space.excludes_few(it)]
    if subject.trial.fills_cache and wide:
        yield Aid.FRESH
    counts_parts = any(it.source is Source.SHAPE_RULE and it.fixes_a_length for it in wide)
    if (counts_parts and Aid.FOR_ONNX in aids.chosen) or any(
        re.search(r"\b(int|float|range)\(", it.origin) for it in limiting
    ):
        yield Aid.NUMBERS
    if aids.has_rolled and any(it.source is Source.TEST for it in wide):
        yield Aid.TWO_PASSES
    # Not if the limit is too large to test, as that of a table of positions mostly is.
    if any(space.beyond(it) for it in limiting if it.source is Source.SLICE):
        yield Aid.EXACT_SLICES


def _limits(captured: Captured) -> tuple[int, int]:
    """How many guards exclude more than a few sizes, and how many there are in all."""
    limiting = captured.guards.limiting
    wide = [it for it in limiting if not captured.space.excludes_few(it)]
    return sum(1 + it.fixes_a_length for it in wide), len(limiting)


def best_capture(
    subject: Subject, options: ExportOptions, traced: Inputs, aids: Aid, useless: Aid = Aid.NONE
) -> Captured:
    """Starts with these aids. An aid that does not improve on a graph is left out again.

    The `useless` ones are tried only against a failure.
    """
    is_run = not (options.strict or options.dynamo or options.jit or options.tracing)
    tried = aids | (Aid.NONE if is_run else ~_FOR_ANY_WAY)
    tried |= Aid.NONE if Aid.FOR_ONNX in aids else _ONLY_FOR_ONNX
    best: Captured | None = None
    errors: list[Exception] = []
    while True:
        attempt = Attempt(subject, options, traced, aids)
        try:
            captured = attempt.run()
        except Exception as error:
            errors.append(error)
            if best is None or attempt.aids.has_rolled:
                remedies = list(_for_failure(error, attempt.aids, subject))
            else:
                aids = best.aids
        else:
            if best is None or _limits(captured) < _limits(best):
                best = captured
                remedies = [
                    it for it in _for_limits(best, attempt.aids, subject) if it not in useless
                ]
            aids = best.aids
        if (remedy := next((it for it in remedies if it not in tried), None)) is None:
            break
        aids, tried = aids | remedy, tried | remedy
    if best is None:
        raise _most_telling(errors)
    best.useless_aids = tried & ~best.aids
    return best


def _most_telling(errors: list[Exception]) -> Exception:
    """The error to show. Later ones are preferred, as they got past what aids can remove."""
    loops = [it for it in errors if isinstance(it, LoopError)]
    known = [it for it in errors if is_known_obstacle(it)]
    placed = [it for it in known if not isinstance(it, FixedAxisError) or it.line]
    return (loops or placed or known or errors[:1])[-1]
