"""Finds sizes that a module takes and its programs do not, and captures it there too."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .._calling.axes import Sizes
from .._errors import ExportError
from .._limits.guards import Guard, declared_guards
from .._limits.sizes import SizeSpace, all_hold, unique
from .._pytorch.private_torch import unset_fake_temporarily
from .captured import Captured

_PROBES = 6  # If the module fails at this many sizes beyond a guard, it is taken to fail at all.


@dataclass(eq=False)
class _Edge:
    """A guard of one branch."""

    guard: Guard
    is_limiting: bool
    space: SizeSpace  # Around that branch's example.
    beyond: list[Sizes]  # Nearest first, and those with an axis of 0 or 1 last.


class BranchSearch:
    """Adds branches to `first.others`, and the guards beyond which none works to `first.frontier`.

    `capture_at` may raise ExportError.
    """

    def __init__(self, first: Captured, capture_at: Callable[[Sizes], Captured]) -> None:
        self._first, self._capture_at, self._prober = first, capture_at, first.prober
        self._declared = declared_guards(first.example)
        # Beyond these the module fails, so another axis must follow the one that changes.
        self._ties = [it for it in first.guards.needed if it not in first.guards.limiting]
        self._attempted: list[Sizes] = []
        self._edges: list[_Edge] = []

    def run(self) -> None:
        """Captures the sizes nearest to the example first, in case `max_branches` is reached.

        It may be run again after a branch has given up some of its sizes.
        """
        first, example = self._first, self._first.example.sizes()
        first.frontier.clear()
        self._edges = [it for branch in first.branches for it in self._edges_of(branch)]
        with unset_fake_temporarily():
            if self._is_open(example):
                self._add(example)
            while self._edges:
                edge = min(self._edges, key=self._distance)
                if not self._cross(edge):
                    self._edges.remove(edge)

    def _edges_of(self, branch: Captured) -> Iterator[_Edge]:
        space = self._first.space.fixing(branch.traced.sizes(), ())
        apart = (it for it in branch.guards.needed if it.is_branch and branch.space.parting(it))
        fixed = branch.shape_guards if branch is not self._first else []
        for guard in (*branch.guards.limiting, *apart, *fixed):
            found = [*space.excluded(guard), *space.parting(guard), *space.negatives()]
            found = [it for it in found if not guard.holds(it)]
            found.sort(key=lambda it: sum(2 - size for size in it.values() if size < 2))
            yield _Edge(guard, guard in branch.guards.limiting, space, found)
        # Axes that the user named apart are equal in a graph where one is broadcast to the other.
        for guard in branch.shape_guards:
            names = {self._first.example.axes[at].name for at in guard.places.values()}
            if len(names - {None}) == len(guard.places) == 2:
                ones = [self._with_one(branch, name) for name in sorted(map(str, names))]
                yield _Edge(guard, False, space, ones)
        # A module that needs a few frames may still take none, as x[:, -0:] has them all.
        for guard in branch.guards.needed:
            if guard not in branch.guards.limiting:
                empty = [it for it in space.excluded(guard) if 0 in it.values()]
                yield _Edge(guard, False, space, empty[:1])

    def _with_one(self, branch: Captured, name: str) -> Sizes:
        named = (at for at, axis in self._first.example.axes.items() if axis.name == name)
        return branch.traced.sizes() | dict.fromkeys(named, 1)

    def _distance(self, edge: _Edge) -> float:
        while edge.beyond and not self._is_open(edge.beyond[0]):
            del edge.beyond[0]
        example = self._first.example.sizes()
        pairs = ((size, example[at]) for it in edge.beyond[:1] for at, size in it.items())
        return sum(abs(math.log((abs(a) + 1) / (abs(b) + 1))) for a, b in pairs)

    def _is_open(self, sizes: Sizes) -> bool:
        """Whether the model's signature allows these sizes, and no branch takes them."""
        by_name = {axis.name: sizes[at] for at, axis in self._first.example.axes.items()}
        named = (at for at, axis in self._first.example.axes.items() if axis.name)
        return (
            all(sizes[at] == by_name[self._first.example.axes[at].name] for at in named)
            and all_hold(self._declared, sizes)
            and not any(all_hold(it.conditions, sizes) for it in self._first.branches)
        )

    def _candidates(self, edge: _Edge) -> list[Sizes]:
        found = [it for it in edge.beyond if self._is_open(it)]
        some = unique([*found[: _PROBES // 2], *found[:: len(found) // _PROBES + 1]])
        pairs = ((edge.space.mended(self._ties, it, edge.guard), it) for it in some)
        return unique(it for pair in pairs for it in pair if self._is_open(it))[:_PROBES]

    def _cross(self, edge: _Edge) -> bool:
        """Tries to add a branch beyond the guard, and tells whether it did.

        If the module works there and no branch does, the guard joins the frontier.
        """
        guard, is_limit = edge.guard, False
        for sizes in self._candidates(edge):
            if not self._first.space.is_affordable(sizes):
                is_limit |= edge.is_limiting
                continue
            if (probe := self._prober.at(sizes)).expected is None:
                continue
            # A branch is not spent on an empty batch, unless the module's code asks for it.
            if not guard.is_branch and not any(it.numel() for it in probe.expected):
                continue
            is_limit = True
            if self._prober.is_like_example(probe):
                if self._add(sizes):
                    return True
                break
        if is_limit:
            self._first.frontier.append(guard)
        return False

    def _add(self, sizes: Sizes) -> bool:
        if sizes in self._attempted or len(self._attempted) + 1 >= self._first.options.max_branches:
            return False
        self._attempted.append(sizes)
        try:
            branch = self._capture_at(sizes)
        except ExportError:
            if sizes == self._first.example.sizes():
                raise
            return False
        self._first.others.append(branch)
        self._edges += self._edges_of(branch)
        return True
