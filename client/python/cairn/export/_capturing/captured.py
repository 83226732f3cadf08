"""What capture gives: a program, and the sizes at which it is right."""

import functools
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch.export import ExportedProgram

from .._calling import running
from .._calling.axes import VALUE, Inputs, Sizes
from .._calling.probes import Prober
from .._limits import wording
from .._limits.guards import Guard, enforce, input_nodes, shape_guards, unless_at
from .._limits.judging import Verdict
from .._limits.sizes import Group, SizeSpace, all_hold
from .._options import ExportOptions
from .._pytorch.private_torch import unset_fake_temporarily
from .._symbolic.aids import Aid
from .._tracing import strategies


@dataclass(eq=False)
class Captured:
    prober: Prober  # It has the module and the user's example.
    traced: Inputs  # What this program was captured with.
    options: ExportOptions  # Those that succeeded, if there was a fallback.
    aids: Aid
    program: ExportedProgram
    space: SizeSpace
    guards: Verdict  # The needed ones are assertions in the program.
    kept_modules: dict[str, torch.nn.Module]  # By the operators that stand for their calls.
    useless_aids: Aid = Aid.NONE  # Those that were tried and made it no better.
    # Programs for sizes at which this one is not right, and the guards beyond which none is.
    others: list["Captured"] = field(default_factory=list)
    frontier: list[Guard] = field(default_factory=list)

    @property
    def module(self) -> torch.nn.Module:
        return self.prober.module

    @property
    def example(self) -> Inputs:
        return self.prober.example

    @property
    def branches(self) -> list["Captured"]:
        return [self, *self.others]

    @functools.cached_property
    def shape_guards(self) -> list[Guard]:
        return shape_guards(self.program, self.traced)

    @property
    def conditions(self) -> list[Guard]:
        """All that this program requires of the sizes."""
        return list({it.key: it for it in (*self.shape_guards, *self.guards.needed)}.values())

    def branch_for(self, sizes: Sizes) -> "Captured | None":
        if not self.others:
            return self if all_hold(self.guards.needed, sizes) else None
        return next((it for it in self.branches if all_hold(it.conditions, sizes)), None)

    def describe_branches(self) -> str:
        """The sizes that some branch takes."""
        guards = [it for branch in self.branches for it in branch.guards.needed]
        varying = {at for it in [*self.frontier, *guards] for at in it.places.values()}
        places = [at for it in self.frontier for at in it.places.values()] + sorted(varying)
        names = set(map(self.example.name_of, places))
        places += [at for at in self.example.axes if self.example.name_of(at) in names]
        origins = [it.origin for it in self.frontier if it.origin]
        return wording.describe(
            f"the sizes are those of one of its {len(self.branches)} branches",
            lambda sizes: self.branch_for(sizes) is not None,
            list(dict.fromkeys(places)),
            self.example,
            next(iter(origins), ""),
        )

    @property
    def input_names(self) -> list[str]:
        return [node.name for node in input_nodes(self.program)]

    @property
    def axis_names(self) -> list[dict[int, str]]:
        """For each input, the names of its axes that vary. Axes of one size have one name."""
        names: dict[int, dict[int, str]] = {leaf: {} for leaf in self.traced.fed()}
        traced = [it.traced.sizes() for it in self.branches]
        groups: list[Group] = []
        for group in self.space.groups:
            is_parted = any(len({sizes[at] for at in group}) > 1 for sizes in traced)
            groups += [(at,) for at in group] if is_parted else [group]
        for group in groups:
            given = [name for place in group if (name := self.example.axes[place].name)]
            shared = given[0] if given else f"{self.example.names[group[0][0]]}_{group[0][1]}"
            for leaf, axis in group:
                if axis != VALUE:
                    names[leaf][axis] = self.example.axes[leaf, axis].name or shared
        return list(names.values())

    @property
    def fake_weights(self) -> list[str]:
        weights = running.weights_of(self.program)
        return [
            spec.arg.name
            for spec in self.program.graph_signature.input_specs
            if spec.target in weights and running.has_no_data(weights[spec.target])
        ]

    def give_up(self, sizes: Sizes, origin: str) -> None:
        """Makes the model refuse these sizes.

        Their branch loses its sizes of 0 and 1 among them. If there are none, the branch is
        dropped.
        """
        branch = self.branch_for(sizes) or self
        if branch is not self and not branch.space.tiny_axes(sizes):
            self.others.remove(branch)
            return
        guard = unless_at(branch.space.tiny_axes(sizes), origin)
        enforce(branch.program, branch.traced, [guard])
        branch.guards.needed.append(guard)
        branch.guards.limiting.append(guard)

    def save(self, path: str | Path) -> None:
        with unset_fake_temporarily():
            strategies.save(self.program, path)
