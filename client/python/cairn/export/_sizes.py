"""Chooses the sizes to test at, and finds by such tests which guards are needed."""

import functools
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import sympy

from ._axes import Inputs, Place, Sizes
from ._guards import Guard, guard_on

Group = tuple[Place, ...]  # Axes that always have one size.
_DENSE_SIZES = 512  # Every size up to this is looked at.
_LARGEST_TESTED = 2048  # Or twice the example's: attention needs the square of it in memory.
_FEW = 4


class SizeSpace:
    """The sizes that the inputs may have. `shared` maps the axes that vary to their symbols."""

    def __init__(self, inputs: Inputs, shared: dict[Place, str]) -> None:
        self.example = inputs.sizes()
        self._breaking: dict[Guard, list[Sizes]] = {}
        groups: list[set[Place]] = []
        for place, symbol in shared.items():
            name = inputs.axes[place].name
            group = {it for it in shared if shared[it] == symbol}
            group |= {it for it in shared if name and inputs.axes[it].name == name}
            related = [it for it in groups if it & group]
            groups = [it for it in groups if it not in related] + [group.union(*related)]
        self.groups: list[Group] = sorted(tuple(sorted(group)) for group in groups)

    def _with(self, sizes: Sizes, group: Group, value: int) -> Sizes:
        return sizes | dict.fromkeys(group, value)

    def _groups_of(self, guard: Guard) -> list[Group]:
        return [group for group in self.groups if set(group) & set(guard.places.values())]

    def can_test(self, sizes: Sizes) -> bool:
        return all(size <= max(_LARGEST_TESTED, 2 * self.example[at]) for at, size in sizes.items())

    def _values(self, group: Group, guard: Guard) -> list[int]:
        size = self.example[group[0]]
        bounds = [abs(int(it)) for it in guard.condition.atoms(sympy.Integer)]
        near = (it + step for it in [size, *bounds] for step in range(-32, 33))
        spread = (int(_DENSE_SIZES * 1.2**power) for power in range(50))
        return sorted(it for it in {*range(_DENSE_SIZES), *near, *spread} if it > 0)

    def resized(self, group: Group, value: int) -> Sizes:
        return self._with(self.example, group, value)

    def parting(self, guard: Guard) -> list[Sizes]:
        """Sizes at which the guard is false, and axes of one group differ."""
        shared = [at for group in self.groups if len(group) > 1 for at in group]
        places = [at for at in guard.places.values() if at in shared]
        apart = (self.example | {at: self.example[at] + 1} for at in places)
        return [sizes for sizes in apart if not guard.holds(sizes)]

    def excludes_few(self, guard: Guard) -> bool:
        changes = [it.items() - self.example.items() for it in self.breaking(guard)]
        return bool(changes) and all(size <= _FEW for it in changes for _, size in it)

    def breaking(self, guard: Guard) -> list[Sizes]:
        """Sizes at which the guard is false, nearest to the example first."""
        if guard not in self._breaking:
            self._breaking[guard] = self._search(guard)
        return self._breaking[guard]

    def _search(self, guard: Guard) -> list[Sizes]:
        found = [
            (abs(value - self.example[group[0]]), sizes)
            for group in self._groups_of(guard)
            for value in self._values(group, guard)
            if not guard.holds(sizes := self.resized(group, value))
        ]
        if found:
            return [sizes for _, sizes in sorted(found, key=lambda it: it[0])]
        dice = random.Random(0)
        samples = [dict(self.example) for _ in range(300)]
        for number, sizes in enumerate(samples):
            for group in self._groups_of(guard):
                sizes.update(dict.fromkeys(group, dice.randint(1, 1 + number // 8)))
        return unique(sizes for sizes in samples if not guard.holds(sizes))

    def beyond(self, guard: Guard) -> list[Sizes]:
        """A few of breaking(): just below and above the example, and further off."""
        found = [sizes for sizes in self.breaking(guard) if self.can_test(sizes)]
        below = [it for it in found if sum(it.values()) < sum(self.example.values())]
        above = [it for it in found if it not in below]
        return unique([*below[:1], *below[1:][-1:], *above[:1], *above[1:8][-1:]])

    def within(self, guards: Sequence[Guard], outside: Sizes) -> Sizes:
        """The sizes nearest to `outside` that the guards allow, on the way from the example."""
        sizes = self.example
        for group in self.groups:
            start, goal = self.example[group[0]], outside[group[0]]
            step = 1 if goal < start else -1
            for value in range(goal, start, step)[:_DENSE_SIZES]:
                if allowed := self._repaired(guards, self._with(sizes, group, value), group):
                    sizes = allowed
                    break
        return sizes

    def _repaired(self, guards: Sequence[Guard], sizes: Sizes, moved: Group) -> Sizes | None:
        """Lets one other axis follow, as labels must that are one shorter than the frames."""
        broken = next((guard for guard in guards if not guard.holds(sizes)), None)
        if broken is None:
            return sizes
        for group in self._groups_of(broken):
            if group == moved or not isinstance(broken.condition, sympy.Eq):
                continue
            trial = dict(sizes)
            for value in range(1, 4 * max(sizes.values()) + 64):
                trial.update(dict.fromkeys(group, value))
                if broken.holds(trial) and all(guard.holds(trial) for guard in guards):
                    return trial
        return None

    def _each(self, size: Callable[[int, int], int]) -> Sizes:
        sizes = self.example
        for number, group in enumerate(self.groups):
            sizes = self._with(sizes, group, max(size(number, self.example[group[0]]), 1))
        return sizes

    def ones(self) -> list[Sizes]:
        """Capture takes for granted, without a guard, that no varying size is 1."""
        single = [self.resized(group, 1) for group in self.groups]
        return unique([*single, self._each(lambda number, size: 1)])

    def ordinary(self, guards: Sequence[Guard]) -> list[Sizes]:
        """Larger and smaller, odd and even."""
        wishes = [
            self._each(lambda number, size: (size * 3 // 2 + 2 + 2 * number) | 1),
            self._each(lambda number, size: size + 1),
            self._each(lambda number, size: size * 2 // 3),
        ]
        allowed = [it if all_hold(guards, it) else self.within(guards, it) for it in wishes]
        return unique([self.example, *allowed, *self.ones()])


def all_hold(guards: Iterable[Guard], sizes: Sizes) -> bool:
    return all(guard.holds(sizes) for guard in guards)


def unique(all_sizes: Iterable[Sizes]) -> list[Sizes]:
    return list({tuple(sizes.items()): sizes for sizes in all_sizes}.values())


@dataclass
class Verdict:
    needed: list[Guard] = field(default_factory=list)
    needless: list[Guard] = field(default_factory=list)
    # Those of the needed ones that exclude sizes which the module itself may take.
    limiting: list[Guard] = field(default_factory=list)


def judge(
    space: SizeSpace, guards: Sequence[Guard], is_right: Callable[[Sizes], bool | None]
) -> Verdict:
    """`is_right` tests the graph without its guards; None means that the module itself fails.

    A shape rule's guard is dropped if the graph is right beyond it. Beyond a Python branch lies
    other code, about which a sample proves nothing, so its guard is dropped only if it excludes so
    few sizes that all are tested.
    """
    declared = [guard for guard in guards if guard.declared]
    doubtful, trials = [], space.ones()
    for guard in guards:
        if guard.origin and not guard.declared and space.excludes_few(guard):
            doubtful.append(guard)
            trials += space.breaking(guard)
        elif not guard.declared:
            doubtful += [] if guard.origin else [guard]
            trials += space.beyond(guard)
    needed = [guard for guard in guards if guard not in doubtful]
    outcomes = [(it, is_right(it)) for it in unique(trials) if all_hold(declared, it)]
    for sizes, outcome in outcomes:
        if outcome is not False or not all_hold(needed, sizes):
            continue
        if ones := [at for at, *_ in space.groups if sizes[at] == 1 != space.example[at]]:
            origin = "the module treats size 1 differently"
            needed.append(guard_on(ones, _not_all_one, origin, declared=False))
        else:
            needed += [guard for guard in doubtful if not guard.holds(sizes)]

    def beyond(guard: Guard) -> set[bool | None]:
        return {outcome for sizes, outcome in outcomes if not guard.holds(sizes)}

    verdict = Verdict(needed)
    for guard in [guard for guard in doubtful if guard not in needed]:
        is_moot = not any(all_hold(needed, sizes) for sizes in space.breaking(guard))
        is_moot = is_moot and not space.parting(guard)
        (verdict.needless if is_moot or True in beyond(guard) else needed).append(guard)
    verdict.limiting = [
        guard
        for guard in needed
        if not guard.declared and space.breaking(guard) and beyond(guard) != {None}
    ]
    verdict.needed = _shortened(space, needed, keep=[*declared, *verdict.limiting])
    return verdict


def _not_all_one(*sizes: sympy.Symbol) -> sympy.Basic:
    return sympy.Ne(sympy.Mul(*sizes), 1)


def _shortened(space: SizeSpace, guards: list[Guard], keep: list[Guard]) -> list[Guard]:
    """Fewer guards for the same sizes: each convolution, for one, leaves its own least length."""
    others = [guard for guard in guards if guard not in keep]
    result = list(keep)
    for group in space.groups:
        own = [guard for guard in others if set(guard.places.values()) <= set(group)]
        sizes = range(1, min(space.example[group[0]], _DENSE_SIZES) + 1)
        least = next((it for it in sizes if all_hold(own, space.resized(group, it))), 1)
        if least > 1:
            result.append(guard_on(group[:1], functools.partial(sympy.Le, least), "", False))
    for guard in sorted(others, key=lambda it: sympy.count_ops(it.condition)):
        excluded = [*space.breaking(guard), *space.parting(guard)]
        if not excluded or any(all_hold(result, sizes) for sizes in excluded):
            result.append(guard)
    return result
