"""Turns the state that a module passes from one chunk to the next into named values, and back."""

import copy
import types
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._errors import CaptureError

Leaves = dict[str, Any]
_OPAQUE = (Tensor, type, torch.nn.Module, types.ModuleType, types.FunctionType, types.MethodType)
_PLAIN = (Tensor, int, float, str, torch.SymInt, torch.SymFloat)


def _parts(value: Any) -> dict[Any, Any]:
    """Cache classes are seldom known to PyTorch's pytrees, so any object's attributes count."""
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return dict(value)
    return {} if isinstance(value, _OPAQUE) else dict(getattr(value, "__dict__", {}))


def leaves_of(state: Any, name: str) -> Leaves:
    """Its tensors, numbers and texts, by paths such as "state.0.keys"."""

    def walk(value: Any, path: str, outer: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
        if isinstance(value, _PLAIN):
            yield path, value
        elif id(value) not in outer:
            for key, part in _parts(value).items():
                yield from walk(part, f"{path}.{key}", (*outer, id(value)))

    return dict(walk(state, name, ()))


def with_leaves(state: Any, name: str, leaves: Mapping[str, Any]) -> Any:
    """A copy with these in their places. Parts that hold none of them are shared."""
    if name in leaves:
        return leaves[name]
    inner = {path: it for path, it in leaves.items() if path.startswith(f"{name}.")}
    if not inner:
        return state
    parts = {key: with_leaves(it, f"{name}.{key}", inner) for key, it in _parts(state).items()}
    if isinstance(state, list | tuple):
        return getattr(state, "_make", type(state))(parts.values())
    made = copy.copy(state)
    (made if isinstance(made, dict) else vars(made)).update(parts)
    return made


def copied(state: Any) -> Any:
    """A step may change its state in place."""
    tensors = (it for it in leaves_of(state, "").values() if isinstance(it, Tensor))
    # Left to itself, deepcopy refuses a tensor that was computed from a parameter.
    return copy.deepcopy(state, {id(it): it.detach().clone() for it in tensors})


@dataclass
class Slot:
    """A tensor or an int of the state."""

    name: str
    example: Any
    batch_axis: int | None
    growing: dict[int, str]  # A name for each axis that changes from one chunk to the next.

    def axes(self, rows: int) -> Any:
        """As dynamic_shapes takes them."""
        if not isinstance(self.example, Tensor):
            return "value_of_" + self.name.replace(".", "_")
        if self.batch_axis is None:
            return self.growing
        factor = self.example.shape[self.batch_axis] // rows
        return self.growing | {self.batch_axis: "batch" if factor == 1 else f"batch_times_{factor}"}

    def zeros(self) -> Any:
        if not isinstance(self.example, Tensor):
            return 0
        sizes = enumerate(self.example.shape)
        return self.example.new_zeros([0 if axis in self.growing else it for axis, it in sizes])


def find_slots(history: Sequence[Leaves], example: Leaves, wider: Leaves | None) -> list[Slot]:
    """`history` has the states after many chunks, and `wider` is `example` for a larger batch."""
    if changing := sorted({path for it in history for path in it.keys() ^ example.keys()}):
        raise CaptureError(
            f"the state has {changing[0]} only after some chunks, but an ONNX model has fixed "
            "inputs; join what grows into one tensor"
        )
    slots = []
    names: dict[tuple[int, ...], str] = {}  # Axes that always have equal sizes share one.
    for path, leaf in example.items():
        seen = [it[path] for it in history]
        if not isinstance(leaf, Tensor):
            if any(it != leaf for it in seen):
                if any(type(it) is not int for it in seen):
                    raise CaptureError(
                        f"{path} changes from one chunk to the next, but is no tensor or int; "
                        "keep it in a tensor"
                    )
                slots.append(Slot(path, leaf, None, {}))
            continue
        if any(not isinstance(it, Tensor) or it.dim() != leaf.dim() for it in seen):
            raise CaptureError(f"{path} must be a tensor with the same axes after every chunk")
        growing = {}
        for axis in range(leaf.dim()):
            if len(set(sizes := tuple(it.shape[axis] for it in seen))) > 1:
                growing[axis] = names.setdefault(sizes, f"past_{len(names)}" if names else "past")
        widened = leaf.shape if wider is None else wider[path].shape
        by_batch = (axis for axis in range(leaf.dim()) if widened[axis] != leaf.shape[axis])
        slots.append(Slot(path, leaf, next(by_batch, None), growing))
    return slots


def describe(slot: Slot, first: Any, rows: int) -> dict[str, Any]:
    """For the metadata: how to make the first value, for one row if it has a batch axis."""
    value = torch.as_tensor(first).detach().cpu()
    if slot.batch_axis is not None:
        own = value.narrow(slot.batch_axis, 0, value.shape[slot.batch_axis] // rows)
        if not torch.equal(torch.cat([own] * rows, slot.batch_axis), value):
            raise ValueError(f"initial_state: {slot.name} must be the same for each row")
        value = own
    elements = set(value.flatten().tolist())
    return {
        "input": slot.name,
        "output": f"next_{slot.name}",
        "dtype": str(value.dtype).removeprefix("torch."),
        "shape": list(value.shape),
        "value": value.tolist() if len(elements) > 1 else next(iter(elements), 0),
        "batch_axis": slot.batch_axis,
    }
