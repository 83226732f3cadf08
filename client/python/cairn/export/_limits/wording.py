"""Says in plain words which sizes a condition allows.

PyTorch's conditions are about inner lengths, as in `((-1) + (x.shape[1] // 10)) >= 3`. What they
mean for an input's axis is found by trying its sizes, so these words are only for messages.
"""

import functools
import itertools
import re
from collections.abc import Callable, Sequence

from .._calling.axes import Inputs, Place, Sizes

_DENSE = 2048  # Every size up to this is tried.
_SAMPLES = sorted({*range(1, _DENSE), *(int(_DENSE * 1.1**power) for power in range(140))})
_LONGEST_PERIOD = 512
_LONGEST_TEXT = 300


def _first_beyond(holds: Callable[[int], bool], low: int, high: int) -> int:
    """The first size after `low` at which the answer is that at `high`."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) == holds(high) else (middle, high)
    return high


def _as_remainder(answers: dict[int, bool]) -> tuple[str, str] | None:
    for is_equal in (True, False):
        first, second, *_ = [size for size, it in answers.items() if it == is_equal]
        period, rest = second - first, first % (second - first)
        if period <= _LONGEST_PERIOD and all(
            (size % period == rest) == (it == is_equal) for size, it in answers.items()
        ):
            if period == 2:
                return f"% 2 == {rest ^ (not is_equal)}", ("even", "odd")[rest ^ (not is_equal)]
            words = f"{f'{rest} more than ' * bool(rest)}a multiple of {period}"
            return f"% {period} {'==' if is_equal else '!='} {rest}", "not " * (
                not is_equal
            ) + words
    return None


def _of_one_axis(holds: Callable[[int], bool]) -> tuple[str, str] | None:
    """The condition in Python with {0} for the size, and in words."""
    answers = {size: holds(size) for size in _SAMPLES}
    pairs = itertools.pairwise(_SAMPLES)
    turns = [_first_beyond(holds, a, b) for a, b in pairs if answers[a] != answers[b]]
    if len(turns) > 3:
        found = _as_remainder(answers)
        return found and (f"{{0}} {found[0]}", found[1])
    match answers[1], turns:
        case True, [] if not holds(0):
            return "{0} != 0", "not 0"
        case True, [end]:
            return f"{{0}} <= {end - 1}", f"at most {end - 1}"
        case False, [2] if holds(0):
            return "{0} != 1", "not 1"
        case False, [start]:
            return f"{start} <= {{0}}", f"at least {start}"
        case False, [start, end] if end == start + 1:
            return f"{{0}} == {start}", f"exactly {start}"
        case False, [start, end]:
            return f"{start} <= {{0}} <= {end - 1}", f"from {start} to {end - 1}"
        case True, [start, end] if end == start + 1:
            return f"{{0}} != {start}", f"not {start}"
        case True, [start, end]:
            return f"not {start} <= {{0}} <= {end - 1}", f"below {start} or above {end - 1}"
    return None


def describe(
    text: str, holds: Callable[[Sizes], bool], places: Sequence[Place], inputs: Inputs, origin: str
) -> str:
    """As in "x.shape[1] % 4 == 0 (time is a multiple of 4; model.py:12: if rest == 0:)"."""
    example, words = inputs.sizes(), ""
    names = list(dict.fromkeys(map(inputs.name_of, places)))

    def holds_with(axes: list[Place], size: int) -> bool:
        return holds(example | dict.fromkeys(axes, size))

    for name in names:
        axes = [at for at in places if inputs.name_of(at) == name]
        found = _of_one_axis(functools.partial(holds_with, axes))
        if found is None:
            continue
        others = {inputs.name_of(at): example[at] for at in places if at not in axes}
        given = " and ".join(f"{other} is {size}" for other, size in others.items())
        words = f"{name} must be {found[1]}".replace(" be not ", " not be ") + (
            given and f" where {given}"
        )
        if not others and re.search(r"[(/]", text):
            text = found[0].format(inputs.spell(axes[0]))
        break
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT]}..."
    remarks = "; ".join(filter(None, (words, origin)))
    return f"{text} ({remarks})" if remarks else text
