"""Chooses the sizes to test at."""

import copy
import itertools
import random
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

import sympy

from .._calling.axes import VALUE, Inputs, Place, Sizes
from .guards import Guard, Source

Group = tuple[Place, ...]  # Axes that always have one size.
_DENSE_SIZES = 512  # Every size up to this is looked at.
_LARGEST_TESTED = 2048  # Or twice the example's: attention needs the square of it in memory.
_FEW = 4
_MOST_PAIRED = 4  # With more groups than this, there are too many pairs of them to test.


class SizeSpace:
    """The sizes that the inputs may have.

    `shared` maps the axes that vary to their symbols. `is_light` says whether the graph needs
    little memory at some sizes.
    """

    def __init__(
        self, inputs: Inputs, shared: dict[Place, str], is_light: Callable[[Sizes], bool]
    ) -> None:
        self._is_light = is_light
        self.example = inputs.sizes()
        self.fixed: set[Place] = set()
        self._spell = inputs.spell
        self.found_breaking: dict[Guard, list[Sizes]] = {}
        groups: list[set[Place]] = []
        for place, symbol in shared.items():
            name = inputs.axes[place].name
            group = {it for it in shared if shared[it] == symbol}
            group |= {it for it in shared if name and inputs.axes[it].name == name}
            related = [it for it in groups if it & group]
            groups = [it for it in groups if it not in related] + [group.union(*related)]
        self.groups: list[Group] = sorted(tuple(sorted(group)) for group in groups)

    def fixing(self, example: Sizes, places: Iterable[Place]) -> "SizeSpace":
        """The space around another example, in which the groups of these axes do not vary."""
        inner, places = copy.copy(self), set(places)
        inner.example, inner.found_breaking = example, {}
        inner.groups = [it for it in self.groups if places.isdisjoint(it)]
        inner.fixed = self.fixed.union(*(it for it in self.groups if it not in inner.groups))
        return inner

    def describe(self, sizes: Sizes) -> str:
        return ", ".join(f"{self._spell(at)} == {sizes[at]}" for at, *_ in self.groups)

    def changed_axes(self, sizes: Sizes) -> Sizes:
        """One for each group that is not as in the example."""
        return {at: sizes[at] for at, *_ in self.groups if sizes[at] != self.example[at]}

    def tiny_axes(self, sizes: Sizes) -> Sizes:
        return {at: size for at, size in self.changed_axes(sizes).items() if size < 2}

    def _with(self, sizes: Sizes, group: Group, value: int) -> Sizes:
        return sizes | dict.fromkeys(group, value)

    def _groups_of(self, guard: Guard) -> list[Group]:
        return [group for group in self.groups if set(group) & set(guard.places.values())]

    def can_test(self, sizes: Sizes) -> bool:
        return all(size <= max(_LARGEST_TESTED, 2 * self.example[at]) for at, size in sizes.items())

    def is_affordable(self, sizes: Sizes) -> bool:
        """Whether an optional test may have these sizes. A large batch needs a light graph."""
        is_usual = all(at[1] != 0 or size <= 2 * self.example[at] for at, size in sizes.items())
        return (is_usual and self.can_test(sizes)) or self._is_light(sizes)

    def _testable(self, guard: Guard) -> list[Sizes]:
        """Those of breaking() that are small, or else the nearest few if the graph is light."""
        found = self.breaking(guard)
        usual = [it for it in found if self.can_test(it)]
        if usual or guard.is_branch or guard.source is Source.TEST:
            return usual
        return [it for it in found[:8] if self._is_light(it)]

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

    def excluded(self, guard: Guard) -> list[Sizes]:
        """breaking(), and all the small sizes at which the guard is false, with 0."""
        tiny = self._tiny(self._groups_of(guard), range(_FEW + 1))
        return unique([*self.breaking(guard), *(it for it in tiny if not guard.holds(it))])

    def least_excluded(self, guard: Guard) -> list[Sizes]:
        """Those of excluded() in which no axis differs from the example without need."""
        changes = [self.changed_axes(it).items() for it in self.excluded(guard)]
        pairs = zip(self.excluded(guard), changes, strict=True)
        return [sizes for sizes, own in pairs if not any(other < own for other in changes)]

    def excludes_few(self, guard: Guard) -> bool:
        changes = [self.changed_axes(it) for it in self.excluded(guard)]
        if not changes or any(size > _FEW for it in changes for size in it.values()):
            return False
        # Such as batch * time > 30, for which each axis alone has to be tiny.
        groups = self._groups_of(guard)
        return guard.holds(self.example | {at: _FEW + 1 for group in groups for at in group})

    def steps_excluded(self, guard: Guard) -> list[list[Sizes]]:
        """For a branch on a subsampled length that excludes only its first few values.

        Gives the sizes that lead to each of those, or nothing if the guard is of another kind.
        """
        groups, sides = self._groups_of(guard), guard.condition.args
        varying = [it for it in sides if it.free_symbols]
        if len(groups) != 1 or len(varying) != 1 or not guard.condition.is_Relational:
            return []
        place = groups[0][0]
        found = sorted(self.breaking(guard), key=lambda it: it[place])
        if not found or found[-1][place] > self.example[place]:
            return []
        length = replace(guard, condition=varying[0]).evaluate
        if not all(isinstance(length(it), int) and length(it) <= _FEW for it in found):
            return []
        return [list(step) for _, step in itertools.groupby(found, length)]

    def grown(self, sizes: Sizes, places: Collection[Place]) -> list[Sizes]:
        """With each of these axes in turn larger: by many steps, as rounding may hide a fault."""
        groups = [it for it in self.groups if it[0] in places]
        return [self._with(sizes, it, sizes[it[0]] + step) for it in groups for step in range(1, 9)]

    def next_allowed(self, guards: Sequence[Guard], sizes: Sizes) -> list[Sizes]:
        """The same with one axis a little larger, if the guards then hold."""
        groups = [
            it for it in self.groups if sizes[it[0]] >= 2 and it[0] in self.changed_axes(sizes)
        ]
        larger = (
            self._with(sizes, it, sizes[it[0]] + step) for step in range(1, 17) for it in groups
        )
        return list(itertools.islice((it for it in larger if all_hold(guards, it)), 1))

    def with_an_empty_axis(self, guard: Guard, trials: Sequence[Sizes]) -> list[Sizes]:
        """The small trials of a guard on several axes, with each of those at 0 in turn.

        In x[:, -past:], a past of 0 gives all of x, and so changes what the guard is about.
        """
        groups = self._groups_of(guard)
        small = [it for it in trials if sum(it.values()) < sum(self.example.values())]
        return [self._with(it, group, 0) for it in small for group in groups if len(groups) > 1]

    def past_later_slices(
        self, guard: Guard, trials: Sequence[Sizes], guards: Sequence[Guard]
    ) -> list[Sizes]:
        """The last trial, with the axes that other slices compare it with larger still.

        Otherwise x[:, :past] could cut off the frames in which the graph is wrong.
        """
        own = self._groups_of(guard)
        slices = [self._groups_of(it) for it in guards if it.source in (Source.BEND, Source.SLICE)]
        others = {it for groups in slices if set(groups) & set(own) for it in groups} - set(own)
        found = [
            sizes | {at: 2 * max(sizes.values()) + 1 for group in others for at in group}
            for sizes in trials[-1:]
        ]
        return [it for it in found if others and self.is_affordable(it)]

    def breaking(self, guard: Guard) -> list[Sizes]:
        """Sizes from 1 on at which the guard is false, nearest to the example first."""
        if guard not in self.found_breaking:
            self.found_breaking[guard] = self._search(guard)
        return self.found_breaking[guard]

    def _search(self, guard: Guard) -> list[Sizes]:
        found = [
            (abs(value - self.example[group[0]]), sizes)
            for group in self._groups_of(guard)
            for value in self._values(group, guard)
            if not guard.holds(sizes := self.resized(group, value))
        ]
        groups = self._groups_of(guard)
        has_larger = any(sum(it.values()) > sum(self.example.values()) for _, it in found)
        if not has_larger and len(groups) > 1:  # Such as 3 <= min(time, past) <= 100.
            least = max(self.example[it[0]] for it in groups) if found else 0
            for value in self._values(groups[0], guard):
                sizes = self.example | {at: value for group in groups for at in group}
                found += [] if value <= least or guard.holds(sizes) else [(value, sizes)]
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
        found = self._testable(guard)
        below = [it for it in found if sum(it.values()) < sum(self.example.values())]
        above = [it for it in found if it not in below]
        # Half as far again as the first, so that a stride after a slice cannot hide the difference.
        far = [it for it in above if 2 * sum(it.values()) <= 3 * sum(above[0].values())]
        return unique([*below[:1], *below[1:][-1:], *above[:1], *above[1:8][-1:], *far[-1:]])

    def lets_through(self, others: Sequence[Guard], guard: Guard, found: list[Sizes]) -> bool:
        """Whether the others allow sizes that `guard` excludes, as it does those `found`.

        Another axis may have to change too: time <= past does not make time <= 20 needless.
        """
        if any(all_hold(others, it) for it in found):
            return True
        for sizes in [*found[:6], *found[6 :: len(found) // 8 + 1]]:
            near = {it + step for it in sizes.values() for step in (-1, 0, 1)}
            values = [it for it in {1, 2, 3, *near, 2 * sum(sizes.values())} if it > 0]
            moved = (self._with(sizes, group, it) for group in self.groups for it in values)
            for it in (self.mended(others, sizes), *moved):
                if not guard.holds(it) and all_hold(others, it):
                    return True
        return False

    def least(self, group: Group, guards: Sequence[Guard]) -> int:
        sizes = range(1, min(self.example[group[0]], _DENSE_SIZES) + 1)
        return next((it for it in sizes if all_hold(guards, self.resized(group, it))), 1)

    def mended(self, guards: Sequence[Guard], sizes: Sizes, tried: Guard | None = None) -> Sizes:
        """Lets another axis follow where a guard ties it to those that changed.

        A mask that covers the cache and the new frames must shrink with the cache, or the module
        fails, and the graph is never tested with a short one.
        """
        ties = [it for it in guards if _ties(it) and len(self._groups_of(it)) > 1 and it != tried]
        moved = [it for it in self.groups if it[0] in self.changed_axes(sizes)]
        return self._repaired(ties, sizes, moved) or sizes

    def within(self, guards: Sequence[Guard], outside: Sizes) -> Sizes:
        """The sizes nearest to `outside` that the guards allow, on the way from the example."""
        sizes = self.example
        for group in self.groups:
            start, goal = self.example[group[0]], outside[group[0]]
            step = 1 if goal < start else -1
            for value in range(goal, start, step)[:_DENSE_SIZES]:
                if allowed := self._repaired(guards, self._with(sizes, group, value), [group]):
                    sizes = allowed
                    break
        return sizes

    def _repaired(self, guards: Sequence[Guard], sizes: Sizes, moved: list[Group]) -> Sizes | None:
        """Lets one other axis follow, as labels must that are one shorter than the frames."""
        broken = next((guard for guard in guards if not guard.holds(sizes)), None)
        if broken is None:
            return sizes
        for group in self._groups_of(broken):
            if group in moved or not _ties(broken):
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

    def _tiny(self, groups: Sequence[Group], values: Sequence[int] = (1, 0)) -> list[Sizes]:
        chosen: list[tuple[Group, ...]] = [(it,) for it in groups]
        chosen += itertools.combinations(groups, 2) if len(groups) <= _MOST_PAIRED else []
        found = [
            self.example | {at: size for it, size in zip(some, sizes, strict=True) for at in it}
            for some in chosen
            for sizes in itertools.product(values, repeat=len(some))
        ]
        return unique([*found, self.example | {at: 1 for it in groups for at in it}])

    def corners(self, guards: Sequence[Guard]) -> list[Sizes]:
        """Sizes of 0 and 1. Capture takes for granted, without a guard, that none occurs."""
        tiny = self._tiny(self.groups)
        # It takes a sum of two sizes to be at least 4, which 1 + 2 is not.
        tiny += [it for it in self._tiny(self.groups, (2, 1, 0)) if self.tiny_axes(it)]
        return unique([*tiny, *(self.mended(guards, it) for it in tiny)])

    def tiny_beside(self, trials: Sequence[Sizes]) -> list[Sizes]:
        """The largest trial with each axis in turn at 1 and 0, which may matter only out there."""
        if not trials:
            return []
        far = max(trials, key=lambda it: sum(it.values()))
        groups = [it for it in self.groups if self.changed_axes(far).keys() - {it[0]}]
        return [self._with(far, group, size) for group in groups for size in (1, 0)]

    def negatives(self, values: Sequence[int] = (-1, -3)) -> list[Sizes]:
        """Negative integer arguments. Capture takes for granted that none occurs."""
        numbers = [it for it in self.groups if all(axis == VALUE for _, axis in it)]
        return [self.resized(group, value) for group in numbers for value in values]

    def excludes_negatives(self, guard: Guard) -> bool:
        return not all(map(guard.holds, self.negatives([*range(-_DENSE_SIZES, 0), -(2**40)])))

    def ones(self) -> list[Sizes]:
        single = [self.resized(group, 1) for group in self.groups]
        return unique([*single, self._each(lambda number, size: 1)])

    def spread(self) -> list[Sizes]:
        """Each axis alone at 0 and 1, one larger and much larger; and all much larger."""
        found = [
            self.resized(group, value)
            for group in self.groups
            for value in (1, 0, self.example[group[0]] + 1, 8 * self.example[group[0]] + 3)
        ]
        found.append(self._each(lambda number, size: 4 * size + 3 + number))
        return [it for it in found if self.can_test(it)]

    def ordinary(self, guards: Sequence[Guard]) -> list[Sizes]:
        """The example, and sizes within the guards that are larger and smaller, odd and even."""
        wanted = [
            self._each(lambda number, size: (size * 3 // 2 + 2 + 2 * number) | 1),
            self._each(lambda number, size: size + 1),
            self._each(lambda number, size: size * 2 // 3),
        ]
        allowed = [it if all_hold(guards, it) else self.within(guards, it) for it in wanted]
        return unique([self.example, *allowed, *self.ones()])


def _ties(guard: Guard) -> bool:
    """Whether its axes are likely to have to change together."""
    is_equation = isinstance(guard.condition, sympy.Eq) and guard.source is not Source.BEND
    return is_equation or guard.is_branch or guard.source is Source.SLICE


def all_hold(guards: Iterable[Guard], sizes: Sizes) -> bool:
    return all(guard.holds(sizes) for guard in guards)


def unique(all_sizes: Iterable[Sizes]) -> list[Sizes]:
    return list({tuple(sizes.items()): sizes for sizes in all_sizes}.values())
