"""Makes *probes*: inputs like the example at other sizes, with the module's results for them."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .axes import VALUE, Inputs, Sizes
from .lengths import speaks_of_lengths
from .running import has_no_data, run_module

_KEPT_BYTES = 1 << 29


@dataclass(frozen=True)
class Probe:
    inputs: Inputs
    expected: list[Tensor] | None  # None if the module itself fails at these sizes.


def probe(mod: torch.nn.Module, example: Inputs, sizes: Sizes, seed: int = 0) -> Probe:
    """Tries data that is ever closer to the example's, until the module gives numbers for some."""
    result = Probe(example, None)
    for inputs in _candidates(example, sizes, seed):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # They are about inputs that the user never gave.
                expected = run_module(mod, inputs)
        except Exception:
            result = result if result.expected else Probe(inputs, None)
            continue
        result = Probe(inputs, expected)
        if not any(output.isnan().any() for output in expected):
            break
    return result


class Prober:
    """Probes of one module. Each is made once, for as long as they fit into the memory for them."""

    def __init__(self, module: torch.nn.Module, example: Inputs) -> None:
        self.module, self.example = module, example
        self._probes: dict[tuple[int, ...], Probe] = {}
        self._results: dict[int, tuple[Inputs, list[Tensor]]] = {}
        self._room = _KEPT_BYTES

    def at(self, sizes: Sizes) -> Probe:
        key = tuple(sizes[it] for it in self.example.axes)
        if (found := self._probes.get(key)) is None:
            found = probe(self.module, with_data(self.example), sizes, seed=1 + sum(map(abs, key)))
            tensors = [*(found.expected or ()), *found.inputs.leaves]
            size = sum(it.nbytes for it in tensors if isinstance(it, Tensor))
            if size <= self._room:
                self._probes[key], self._room = found, self._room - size
        return found

    def results(self, inputs: Inputs) -> list[Tensor]:
        """The module's results on the example, or on the inputs of a probe."""
        for known in self._probes.values():
            if known.inputs.leaves is inputs.leaves and known.expected is not None:
                return known.expected
        if id(inputs.leaves) not in self._results:
            self.remember(inputs, run_module(self.module, inputs))
        return self._results[id(inputs.leaves)][1]

    def is_like_example(self, found: Probe) -> bool:
        """Whether it has outputs of the same types and ranks, which an ONNX model cannot vary."""
        first, second = (
            [(it.dtype, it.dim()) for it in outputs]
            for outputs in (self.results(self.example), found.expected or ())
        )
        return found.expected is not None and first == second

    def remember(self, inputs: Inputs, results: list[Tensor]) -> None:
        self._results[id(inputs.leaves)] = inputs, results


def inputs_like(example: Inputs, sizes: Sizes) -> Inputs:
    """Inputs of these sizes, with the data that a probe would try first."""
    return next(_candidates(example, sizes, seed=1))


def with_data(example: Inputs) -> Inputs:
    """Makes up values for fake tensors."""

    def fill(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor) or not has_no_data(leaf):
            return leaf
        shape = [size.node.hint if isinstance(size, torch.SymInt) else size for size in leaf.shape]
        return torch.ones(shape, dtype=leaf.dtype, device="cpu" if leaf.is_meta else leaf.device)

    return example.with_leaves([fill(leaf) for leaf in example.leaves])


def _candidates(example: Inputs, sizes: Sizes, seed: int) -> Iterator[Inputs]:
    for boldness in (2, 1, 0):
        yield _Resizer(example, sizes, seed, boldness).inputs()


class _Resizer:
    """Guesses from its values what each input is, and keeps what modules rely on.

    Lengths scale with their axis, masks stretch, and other values are drawn from the example's.
    Boldness 2 also flips signs and replaces constant tensors by noise; 0 takes no integers for
    lengths, and keeps them below every axis, as indices must be.
    """

    def __init__(self, example: Inputs, sizes: Sizes, seed: int, boldness: int) -> None:
        self._example, self._sizes, self._boldness = example, sizes, boldness
        self._old = example.sizes()
        self._flip = boldness == 2 and seed % 2 == 1
        self._generator = torch.Generator().manual_seed(seed)

    def inputs(self) -> Inputs:
        leaves = enumerate(self._example.leaves)
        return self._example.with_leaves([self._leaf(i, leaf) for i, leaf in leaves])

    def _leaf(self, place: int, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return self._sizes.get((place, VALUE), leaf)
        shape = [self._sizes.get((place, axis), size) for axis, size in enumerate(leaf.shape)]
        if leaf.numel() == 0 or 0 in shape:
            return leaf.new_ones(shape)
        values = leaf.detach().cpu()
        floating = values.is_floating_point() or values.is_complex()
        made = self._floats(values, shape) if floating else self._integers(place, values, shape)
        return made.to(leaf.device, leaf.dtype)

    def _stretch(self, values: Tensor, shape: list[int]) -> Tensor:
        for axis, size in enumerate(shape):
            values = values.index_select(axis, torch.arange(size) * values.shape[axis] // size)
        return values

    def _draw(self, values: Tensor, shape: list[int]) -> Tensor:
        """Each element comes from a random place along the axes that change."""
        for axis, size in enumerate(shape):
            if size != values.shape[axis]:
                drawn = [*values.shape[:axis], size, *values.shape[axis + 1 :]]
                index = torch.randint(values.shape[axis], drawn, generator=self._generator)
                values = values.gather(axis, index)
        return values

    def _floats(self, values: Tensor, shape: list[int]) -> Tensor:
        noise = torch.randn(shape, generator=self._generator)
        if values.is_complex():
            return self._draw(values, shape) * (1 + 0.1 * noise)
        distinct = len(torch.unique(values))
        if distinct == 1 and values.numel() > 1 and self._boldness == 2:
            return noise
        if (distinct <= 2 and values.numel() > 2) or not values.isfinite().all():
            return self._stretch(values, shape)
        drawn = self._draw(values, shape)
        if self._boldness == 0 or (values == values.round()).all():
            return drawn
        # Towards the mean, which keeps values in range and makes ties unlikely.
        drawn = torch.lerp(drawn.double(), values.double().mean(), 0.2 * noise.double().sigmoid())
        return -drawn if self._flip and values.min() < 0 else drawn

    def _integers(self, place: int, values: Tensor, shape: list[int]) -> Tensor:
        if values.dtype == torch.bool:
            return self._stretch(values, shape)
        axis = self._measured_axis(place, values) if self._boldness > 0 else None
        if axis is not None:
            stretched = self._stretch(values, shape).long()
            longest = max(int(stretched.max()), 1)
            return (stretched * self._sizes[axis] + longest - 1) // longest
        ordered = len(torch.unique(values)) <= 2 or values.dim() == 1
        made = self._stretch(values, shape) if ordered else self._draw(values, shape)
        if self._boldness == 0 and self._sizes:
            return made.clamp(max=max(min(self._sizes.values()) - 1, 0))
        return made

    def _measured_axis(self, place: int, values: Tensor) -> tuple[int, int] | None:
        """The axis of another input whose lengths these seem to be."""
        if values.dim() > 1 or values.min() < 0:
            return None
        longest = int(values.max())
        named = speaks_of_lengths(self._example.names[place])
        fitting = [
            axis
            for axis, size in self._old.items()
            if axis[0] != place and (size == longest or (named and size > longest))
        ]
        # A first axis is more likely the batch.
        return min(fitting, key=lambda it: (self._old[it], it[1] == 0), default=None)
