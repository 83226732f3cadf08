"""A module's arguments, flattened, and which of their axes may vary."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import Dim

from .._pytorch.private_torch import DimHint, FakeTensor, IntWrapper, pytree

# An axis of an argument: the argument's place among the leaves, and the axis or VALUE.
Place = tuple[int, int]
Sizes = dict[Place, int]
VALUE = -1  # An integer argument is its own size.


@dataclass(frozen=True)
class Axis:
    """What `dynamic_shapes` says of one axis."""

    name: str | None = None
    least: int | None = None
    most: int | None = None
    may_be_fixed: bool = False
    is_fixed: bool = False  # In one branch of a model, in whose others it varies.


@dataclass(frozen=True)
class Inputs:
    """A module's arguments as a flat list of `leaves`, with their names and varying axes."""

    leaves: list[Any]
    names: list[str]
    structure: pytree.TreeSpec
    axes: dict[Place, Axis]

    @classmethod
    def of(cls, mod: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> "Inputs":
        if isinstance(args, Mapping):
            args, kwargs = (), {**args, **(kwargs or {})}
        args = (args,) if isinstance(args, torch.Tensor) else tuple(args or ())
        kwargs = dict(kwargs or {})
        try:
            bound = inspect.signature(mod.forward).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(mod).__name__}.forward cannot take these: {error}") from None
        if hasattr(dynamic_shapes, "dynamic_shapes"):  # ShapesCollection or AdditionalInputs.
            dynamic_shapes = dynamic_shapes.dynamic_shapes(mod, args, kwargs)
        positional = _positional_names(bound, len(args))
        specs = _specs_by_name(bound, positional, list(kwargs), dynamic_shapes)
        inputs = cls([], [], pytree.tree_structure((args, kwargs)), {})
        for name, value in [*zip(positional, args, strict=True), *kwargs.items()]:
            inputs._add(name, value, specs.get(name))
        inputs._check_names()
        return inputs

    def _add(self, name: str, value: Any, spec: Any) -> None:
        if not pytree.tree_is_leaf(value):
            children, _ = pytree.tree_flatten_with_path(value, lambda it: it is not value)
            keys = [_key_of(path[0]) for path, _ in children]
            for key, (_, child), inner in zip(
                keys, children, _align(name, keys, spec), strict=True
            ):
                self._add(f"{name}_{key}", child, inner)
            return
        place = len(self.leaves)
        self.leaves.append(value)
        self.names.append(re.sub(r"\W", "_", name))
        if not isinstance(value, torch.Tensor):
            if spec and (axis := _read_axis(name, spec)):
                if type(value) is not int:
                    raise ValueError(f"dynamic_shapes: {name} is no tensor or int, so it is fixed")
                self.axes[place, VALUE] = axis
            return
        if not isinstance(spec, Mapping | list | tuple | None):
            raise ValueError(f"dynamic_shapes: give {name} a dict such as {{0: 'batch'}}")
        for index, dim in spec.items() if isinstance(spec, Mapping) else enumerate(spec or ()):
            if not isinstance(index, int) or not -value.dim() <= index < value.dim():
                raise ValueError(
                    f"dynamic_shapes: {name} has {value.dim()} axes, none is {index!r}"
                )
            if type(dim) is int and dim != value.shape[index]:
                raise ValueError(f"dynamic_shapes: axis {index} of {name} is not of size {dim}")
            if axis := _read_axis(name, dim):
                self.axes[place, index % value.dim()] = axis

    def _check_names(self) -> None:
        sizes, first = self.sizes(), dict[str, Place]()
        for place, axis in self.axes.items():
            if axis.name and sizes[other := first.setdefault(axis.name, place)] != sizes[place]:
                raise ValueError(
                    f"dynamic_shapes: {self.spell(other)} and {self.spell(place)} are both named "
                    f"'{axis.name}', but are {sizes[other]} and {sizes[place]} in the example"
                )

    def sizes(self) -> Sizes:
        return {place: size_at(self.leaves[place[0]], place[1]) for place in self.axes}

    def spell(self, place: Place) -> str:
        return self.names[place[0]] + ("" if place[1] == VALUE else f".shape[{place[1]}]")

    def describe(self) -> str:
        return ", ".join(f"{name}: {shape}" for name, shape in self.shapes().items())

    def shapes(self) -> dict[str, Any]:
        fed = {self.names[i]: self.leaves[i] for i in self.fed()}
        return {name: it if type(it) is int else list(it.shape) for name, it in fed.items()}

    def fed(self) -> list[int]:
        """The leaves that are inputs of the graph; capture makes the others constants."""
        return [
            i
            for i, leaf in enumerate(self.leaves)
            if isinstance(leaf, torch.Tensor) or (i, VALUE) in self.varying()
        ]

    def varying(self) -> dict[Place, Axis]:
        return {place: axis for place, axis in self.axes.items() if not axis.is_fixed}

    def name_of(self, place: Place) -> str:
        """The user's name for the axis, or else what spell() gives."""
        return self.axes[place].name or self.spell(place)

    def are_fake(self) -> bool:
        return any(isinstance(leaf, FakeTensor) for leaf in self.leaves)

    def with_leaves(self, leaves: Sequence[Any]) -> "Inputs":
        return replace(self, leaves=list(leaves))

    def copy(self) -> "Inputs":
        """A copy with dense tensors that share no memory, which a module may write to."""
        return self.with_leaves(
            [
                leaf.detach().clone(memory_format=torch.contiguous_format)
                if isinstance(leaf, torch.Tensor)
                else leaf
                for leaf in self.leaves
            ]
        )

    def flat(self) -> "Inputs":
        """Only the inputs of the graph, as positional arguments."""
        fed = self.fed()
        leaves = [self.leaves[i] for i in fed]
        return Inputs(
            leaves,
            [self.names[i] for i in fed],
            pytree.tree_structure((tuple(leaves), {})),
            {(fed.index(leaf), index): axis for (leaf, index), axis in self.varying().items()},
        )

    def arguments(self, fed: Sequence[Any] | None = None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """args and kwargs, with `fed` in place of the graph's inputs if it is given."""
        others = {} if fed is None else dict(zip(self.fed(), fed, strict=True))
        leaves = [others.get(i, leaf) for i, leaf in enumerate(self.leaves)]
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        return args, kwargs

    def for_torch(self, mod: torch.nn.Module) -> Any:
        """dynamic_shapes as torch.export takes it. Ranges are left out: they become guards."""
        if not self.varying():
            return None
        marked = [IntWrapper(it) if type(it) is int else it for it in self.leaves]
        specs: dict[int, Any] = {}
        for (leaf, index), axis in self.varying().items():
            hint = Dim.AUTO if axis.may_be_fixed else Dim.DYNAMIC
            specs[leaf] = hint if index == VALUE else specs.get(leaf, {}) | {index: hint}
        collection = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
        for leaf, spec in specs.items():
            collection[marked[leaf]] = spec
        args, kwargs = self.with_leaves(marked).arguments()
        return collection.dynamic_shapes(mod, args, kwargs)  # type: ignore[no-untyped-call]


def size_at(leaf: Any, index: int) -> Any:
    return leaf if index == VALUE else leaf.shape[index]


def _key_of(entry: Any) -> Any:
    return next(getattr(entry, name) for name in ("key", "idx", "name") if hasattr(entry, name))


def _positional_names(bound: inspect.BoundArguments, count: int) -> list[str]:
    names = []
    for name, value in bound.arguments.items():
        gathers = bound.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}_{i}" for i in range(len(value))] if gathers else [name]
    return names[:count]


def _specs_by_name(
    bound: inspect.BoundArguments, positional: list[str], keywords: list[str], spec: Any
) -> dict[str, Any]:
    """Takes a spec for each argument or, as PyTorch does, one for all of *args or **kwargs."""
    gathered: dict[str, list[Any]] = {}
    in_order: list[str] = []
    for name, value in bound.arguments.items():
        if name in positional or name in keywords:
            in_order.append(name)
        else:
            gathered[name] = list(value if isinstance(value, dict) else range(len(value)))
            in_order += [key if isinstance(key, str) else f"{name}_{key}" for key in gathered[name]]
    if not isinstance(spec, Mapping):
        specs = spec if isinstance(spec, list | tuple) else ()
        as_bound = len(specs) == len(bound.arguments) and all(
            isinstance(inner, list | tuple) or (inner and all(isinstance(k, str) for k in inner))
            for name, inner in zip(bound.arguments, specs, strict=True)
            if name in gathered
        )
        names = list(bound.arguments) if as_bound else in_order
        spec = dict(zip(names, _align("the arguments", names, spec), strict=True))
    by_name = {}
    for name, inner in spec.items():
        if name in gathered:
            for key, it in zip(gathered[name], _align(name, gathered[name], inner), strict=True):
                by_name[key if isinstance(key, str) else f"{name}_{key}"] = it
        elif name in in_order:
            by_name[name] = inner
        else:
            raise ValueError(f"dynamic_shapes: {name!r} is not among the arguments {in_order}")
    return by_name


def _align(name: str, keys: list[Any], spec: Any) -> list[Any]:
    """A container's spec as one for each of its entries."""
    if spec is None:
        return [None] * len(keys)
    if isinstance(spec, Mapping) and set(spec) <= set(keys):
        return [spec.get(key) for key in keys]
    if isinstance(spec, list | tuple) and len(spec) == len(keys):
        return list(spec)
    raise ValueError(f"dynamic_shapes: {name} needs one entry for each of {keys}, not {spec!r}")


def _read_axis(name: str, dim: Any) -> Axis | None:
    if dim is None or type(dim) is int:
        return None
    if isinstance(dim, str):
        return Axis(dim)
    if isinstance(dim, DimHint):
        kind = dim.type.name
        return None if kind == "STATIC" else Axis(None, dim.min, dim.max, kind == "AUTO")
    if isinstance(dim, Dim):
        most = dim.max if isinstance(dim.max, int) else None
        return Axis(dim.__name__, dim.min, most)
    raise ValueError(f"dynamic_shapes: {dim!r}, for {name}, is no name, Dim or None")
