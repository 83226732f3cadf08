"""Finds by tests at other sizes which guards a graph needs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import sympy

from .._calling.axes import Place, Sizes
from .._errors import CaptureError
from .guards import Guard, Source, either, guard_on, unless_at
from .sizes import SizeSpace, all_hold, unique


@dataclass
class Verdict:
    """Which guards the graph needs, and which it is right without."""

    needed: list[Guard] = field(default_factory=list)
    needless: list[Guard] = field(default_factory=list)
    # Those of the needed ones that exclude sizes which the module itself may take.
    limiting: list[Guard] = field(default_factory=list)


class Judge:
    """Decides on each guard, and adds those that PyTorch left out.

    A shape rule's guard is dropped if the graph is right beyond it. Beyond a Python branch lies
    other code, about which a sample proves nothing. So its guard is dropped only if it excludes so
    few sizes that all are tested, and the module is captured again at each of them to hear what
    that other code asks of the remaining axes. The guard of a slice counts as a branch, since the
    code after it saw another size.

    `is_right` tests the graph without its guards, and gives None if the module itself fails.
    `guards_at` captures the module at some sizes with the given axes fixed, or gives None.
    `runs_other_code` says for the same arguments whether a guard must stay, whatever tests say.
    """

    def __init__(
        self,
        space: SizeSpace,
        guards: Sequence[Guard],
        is_right: Callable[[Sizes], bool | None],
        guards_at: Callable[[Sizes, set[Place]], list[Guard] | None],
        runs_other_code: Callable[[Sizes, set[Place]], bool],
    ) -> None:
        self._runs_other_code = runs_other_code
        self._space, self._is_right, self._guards_at = space, is_right, guards_at
        self._guards = [it for it in guards if self._says_something(space, it)]
        self._known = {it.key for it in guards}
        self._declared = [it for it in guards if it.source is Source.DECLARED]
        self._doubtful = [it for it in self._guards if self._may_be_dropped(space, it)]
        self._needed = [it for it in self._guards if it not in self._doubtful]
        self._outcomes: dict[tuple[int, ...], tuple[Sizes, bool | None]] = {}
        self._looked_behind: set[frozenset[tuple[Place, int]]] = set()

    def verdict(self) -> Verdict:
        space = self._space
        by_guard = [(guard, self._trials(space, guard)) for guard in self._guards]
        trials = [it for _, own in by_guard for it in own]
        # Sizes of 0 and 1 come last, or they would get the blame for what is wrong elsewhere too.
        self._try([it for it in trials if not space.tiny_axes(it)])
        self._try(space.corners(self._guards) + trials + space.negatives())
        self._try(space.tiny_beside([it for it in trials if all_hold(self._needed, it)]))
        for guard, own in by_guard:
            self._try(space.with_an_empty_axis(guard, own))
        for guard in self._doubtful:
            if guard.is_branch:
                self._look_behind(space, guard, [])
        needless: list[Guard] = []
        for guard in [it for it in self._doubtful if it not in self._needed]:
            is_moot = self._is_moot(space, guard, self._needed) and not space.parting(guard)
            is_harmless = is_moot or guard.source is Source.BEND
            is_harmless = is_harmless or (
                True in self._beyond(guard, within=self._needed) and not self._hides_code(guard)
            )
            if guard not in self._needed:
                (needless if is_harmless else self._needed).append(guard)
        needless = [it for it in needless if it not in self._needed]
        limiting = [it for it in self._needed if self._is_limiting(it)]
        needed = _shortened(space, self._needed, keep=[*self._declared, *limiting])
        return Verdict(needed, needless, limiting)

    @staticmethod
    def _says_something(space: SizeSpace, guard: Guard) -> bool:
        if guard.source is not Source.FOREGONE:
            return True
        return bool(space.excluded(guard)) or space.excludes_negatives(guard)

    @staticmethod
    def _may_be_dropped(space: SizeSpace, guard: Guard) -> bool:
        if guard.is_branch and space.excludes_negatives(guard):
            return False
        if guard.source is Source.SLICE and not space.breaking(guard):
            return True
        if guard.is_branch or guard.source is Source.SLICE:
            return space.excludes_few(guard) or bool(space.steps_excluded(guard))
        return guard.source is not Source.DECLARED

    def _trials(self, space: SizeSpace, guard: Guard) -> list[Sizes]:
        if guard.source is Source.DECLARED:
            return []
        if guard.source in (Source.SHAPE_RULE, Source.BEND):
            found = space.beyond(guard)
            found += space.past_later_slices(guard, found, self._guards)
        elif space.excludes_few(guard):
            found = space.excluded(guard)
        else:
            steps = space.steps_excluded(guard)
            found = [it for step in steps for it in [*step[:: len(step) // 4 + 1], step[-1]]]
            found += space.beyond(guard)
        return found + [space.mended(self._guards, it, guard) for it in found]

    def _try(self, trials: Sequence[Sizes]) -> None:
        for sizes in unique(trials):
            key = tuple(sizes.values())
            if key not in self._outcomes and all_hold(self._declared, sizes):
                self._outcomes[key] = sizes, self._is_right(sizes)
                if self._outcomes[key][1] is not False:
                    continue
                if all_hold(self._needed, sizes):
                    self._exclude(sizes)
                else:
                    # A guard that has nothing to do with it, as on parity, must not hide a fault.
                    self._try(self._space.next_allowed(self._needed, sizes))

    def _exclude(self, sizes: Sizes) -> None:
        """Finds the guard to blame for a wrong result."""
        broken = [it for it in self._doubtful if not it.holds(sizes)]
        if negative := [at for at, size in sizes.items() if size < 0]:
            origin = "the module treats negative numbers differently"
            self._needed.append(guard_on(negative[:1], lambda it: it >= 0, Source.TEST, origin))
        elif tiny := self._space.tiny_axes(sizes):
            lines = [it.origin for it in broken if it.is_branch]
            origin = f"the module treats size {min(tiny.values())} differently"
            self._needed.append(unless_at(tiny, "; ".join([origin, *lines[:1]])))
            # What is wrong for 1 + 1 frames may also be for 2 + 0.
            self._try(self._space.grown(sizes, tiny) if len(tiny) > 1 else [])
        elif broken:
            self._needed += [it for it in broken if it.source is not Source.BEND] or broken
        else:
            raise CaptureError(f"its graph is wrong at {self._space.describe(sizes)}")

    def _look_behind(self, space: SizeSpace, branch: Guard, outer: list[Guard]) -> None:
        """Tests the code on the other side of a branch, and the guards which that code has.

        The module reaches this branch at sizes where none of the `outer` guards holds.
        """
        if space.excludes_few(branch):
            starts = space.least_excluded(branch)
            ways = [unless_at(space.changed_axes(it), "") for it in starts]
        else:
            starts = [step[-1] for step in space.steps_excluded(branch)]
            starts = [it for it in starts if self._outcome(it) is not None]
            ways = [branch] * len(starts)
        for sizes, way in zip(starts, ways, strict=True):
            start = space.mended(self._guards, sizes, branch)
            inner = space.fixing(start, space.changed_axes(sizes))
            fixed = frozenset((at, start[at]) for at in inner.fixed)
            if fixed in self._looked_behind:
                continue
            self._looked_behind.add(fixed)
            is_right = self._outcome(start)
            if not all_hold(self._needed, start):
                continue
            if is_right and self._runs_other_code(start, inner.fixed):
                self._needed.append(either([*outer, way], branch.origin))
                continue
            if not inner.groups:
                continue
            heard = self._guards_at(start, inner.fixed) if is_right else None
            if heard is None:
                self._needed.append(either([*outer, way], branch.origin))
                continue
            # The other code may also lack a slice that the graph has.
            bends = [it for it in self._guards if it.source is Source.BEND]
            keys = {it.key for it in heard}
            for guard in [*heard, *bends]:
                if guard.key not in self._known & keys:
                    self._judge_behind(inner, guard, [*outer, way], branch.origin)
                elif guard in bends:
                    self._try_behind(inner, guard)
            self._try([space.mended(self._guards, it, branch) for it in inner.spread()])

    def _judge_behind(
        self, inner: SizeSpace, guard: Guard, outer: list[Guard], origin: str
    ) -> None:
        if self._is_moot(inner, guard, self._needed):
            return
        is_few = guard.is_branch and self._may_be_dropped(inner, guard)
        if not is_few and (guard.is_branch or not inner.beyond(guard)):
            self._needed.append(either([*outer, guard], guard.origin or origin))
        self._try_behind(inner, guard)
        if is_few:
            self._look_behind(inner, guard, outer)

    def _try_behind(self, inner: SizeSpace, guard: Guard) -> None:
        """Tests beyond the guard. Sizes that a further branch excludes give way to nearby ones."""
        self._try(trials := self._trials(inner, guard))
        for sizes in trials:
            if not all_hold(self._needed, sizes):
                self._try(inner.next_allowed(self._needed, sizes))

    def _hides_code(self, guard: Guard) -> bool:
        """Whether the guard fixes a size, so that later branches and slices on it left no guard."""
        sides = guard.condition.args
        if not isinstance(guard.condition, sympy.Eq) or not any(it.is_Integer for it in sides):
            return False
        right = [it for it in self._space.beyond(guard) if self._outcome(it)]
        heard = self._guards_at(right[-1], set()) if right else None
        hidden = [it for it in heard or () if it.key not in self._known]
        for it in hidden:
            self._try(self._trials(self._space.fixing(right[-1], ()), it))
        return guard in self._needed or any(it.source is Source.BRANCH for it in hidden)

    def _outcome(self, sizes: Sizes) -> bool | None:
        self._try([sizes])
        return self._outcomes.get(tuple(sizes.values()), (sizes, None))[1]

    @staticmethod
    def _is_moot(space: SizeSpace, guard: Guard, others: Sequence[Guard]) -> bool:
        """Whether the other guards exclude all the sizes that this one does."""
        excluded = space.excluded(guard) if guard.is_branch else space.breaking(guard)
        return not space.lets_through(others, guard, excluded)

    def _beyond(self, guard: Guard, within: Sequence[Guard] = ()) -> set[bool | None]:
        # That an empty result is right says nothing about the other sizes that a guard excludes.
        has_others = bool(self._space.breaking(guard))
        return {
            outcome
            for sizes, outcome in self._outcomes.values()
            if not guard.holds(sizes)
            and all_hold(within, sizes)
            and not (has_others and 0 in sizes.values())
        }

    def _is_limiting(self, guard: Guard) -> bool:
        if guard.source is Source.DECLARED or self._beyond(guard) == {None}:
            return False
        if guard.source is Source.FOREGONE and self._space.excluded(guard):
            others = [it for it in self._needed if it.source is not Source.FOREGONE]
            return not self._is_moot(self._space, guard, others)
        if guard.source in (Source.TEST, Source.FOREGONE):
            broken = (it for sizes, it in self._outcomes.values() if not guard.holds(sizes))
            return set(broken) != {None}
        return bool(self._space.breaking(guard))


def _shortened(space: SizeSpace, guards: list[Guard], keep: list[Guard]) -> list[Guard]:
    """Fewer guards for the same sizes: each convolution, for one, leaves its own least length."""
    others = [guard for guard in guards if guard not in keep]
    result = list(keep)
    for group in space.groups:
        own = [guard for guard in others if set(guard.places.values()) <= set(group)]
        if (least := space.least(group, own)) > 1:
            result.append(guard_on(group[:1], functools.partial(sympy.Le, least), Source.TEST))
    for guard in sorted(others, key=lambda it: sympy.count_ops(it.condition)):
        excluded = [*space.excluded(guard), *space.parting(guard)]
        if not excluded or space.lets_through(result, guard, excluded):
            result.append(guard)
    return result
