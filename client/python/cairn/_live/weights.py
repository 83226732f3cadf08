"""Keeps a module's weights in the trainer's memory, where one call updates them all."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._users_code.errors import UserError

_Place = tuple[dict[str, Any], str]  # A submodule's table of parameters or buffers, and a key.


@dataclass
class Weight:
    tensor: Tensor
    is_buffer: bool
    names: list[str] = field(default_factory=list)  # More than one if it is tied.
    places: list[_Place] = field(default_factory=list)
    memory: Tensor | None = None  # Its part of the trainer's.
    is_trained: bool = False


def _span(tensor: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def _lies_in(part: Tensor, whole: Tensor) -> bool:
    if part.dtype != whole.dtype or not whole.is_contiguous() or not part.numel():
        return False
    (first, end), (whole_first, whole_end) = _span(part), _span(whole)
    return whole_first <= first and end <= whole_end


def _viewer(part: Tensor, whole: Tensor) -> Callable[[Tensor], Tensor]:
    shape, strides, offset = (
        part.shape,
        part.stride(),
        part.storage_offset() - whole.storage_offset(),
    )
    return lambda it: it.as_strided(shape, strides, it.storage_offset() + offset)


def _tables(module: torch.nn.Module) -> Iterator[tuple[str, dict[str, Any], str, Tensor]]:
    """Each tensor that a submodule holds, with its name and its place."""
    for prefix, part in module.named_modules(remove_duplicate=False):
        # nn.Module has no public way to put a computed tensor in a parameter's place.
        for table in (part._parameters, part._buffers, vars(part)):
            for key, value in table.items():
                if isinstance(value, Tensor) and value.layout == torch.strided:
                    yield f"{prefix}.{key}".lstrip("."), table, key, value


class Weights:
    """The parameters, and the buffers of the state dict.

    The trainer's weights are float32 and do not overlap. A parameter of another type, or one that
    is a view of another, is therefore made from such a weight before each call.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        stored = {id(it) for it in module.state_dict(keep_vars=True).values()}
        stored |= set(map(id, module.parameters()))
        found: dict[int, Weight] = {}
        for name, table, key, tensor in _tables(module):
            weight = found.setdefault(
                id(tensor), Weight(tensor, not isinstance(tensor, torch.nn.Parameter))
            )
            is_attribute = "_parameters" in table
            weight.names += [] if is_attribute else [name]
            weight.places.append((table, key))
        self.all = [it for key, it in found.items() if key in stored and it.names]
        self.all.sort(key=lambda it: not it.is_buffer)
        self._made: list[tuple[Weight, Weight, Callable[[Tensor], Tensor]]] = []
        self._find_views(list(found.values()))
        for weight in self.all:
            weight.is_trained = weight.tensor.requires_grad and not weight.is_buffer
            if weight.is_trained and weight.tensor.dtype != torch.float32:
                self._give_master_copy(weight)

    def _find_views(self, tensors: list[Weight]) -> None:
        by_memory: dict[int, list[Weight]] = {}
        for it in sorted(
            self.all, key=lambda it: (-it.tensor.numel(), not it.tensor.requires_grad)
        ):
            by_memory.setdefault(it.tensor.untyped_storage().data_ptr(), []).append(it)
        for view in tensors:
            for whole in by_memory.get(view.tensor.untyped_storage().data_ptr(), ()):
                if _lies_in(view.tensor, whole.tensor):
                    if whole is not view:
                        self._made.append((view, whole, _viewer(view.tensor, whole.tensor)))
                    break
        views = {id(it[0]) for it in self._made}
        self.all = [it for it in self.all if id(it) not in views]

    def _give_master_copy(self, weight: Weight) -> None:
        own, dtype = weight.tensor, weight.tensor.dtype
        given = Weight(own, False, [], weight.places)
        weight.places = []
        if own.is_complex():
            weight.tensor = torch.view_as_real(own.detach()).float().requires_grad_()
            self._made.append((given, weight, lambda it: torch.view_as_complex(it).to(dtype)))
        else:
            weight.tensor = own.detach().float().requires_grad_()
            self._made.append((given, weight, lambda it: it.to(dtype)))

    def move_into(self, memory: list[Tensor]) -> list[Tensor]:
        """Makes each weight a view of its part of `memory`. Gives those that get gradients."""
        for weight, own in zip(self.all, memory, strict=True):
            weight.memory = own.detach().copy_(weight.tensor.detach())
        if memory and not memory[0].is_cpu:
            self._module.to(memory[0].device)
        for weight in self.all:
            assert weight.memory is not None
            if weight.places:  # Moving may have replaced it.
                weight.tensor = weight.places[0][0][weight.places[0][1]]
            if weight.tensor.device != weight.memory.device:
                weight.tensor = weight.memory.detach().requires_grad_(weight.is_trained)
            weight.tensor.data = weight.memory
            for table, key in weight.places:
                table[key] = weight.tensor
        self.settle()
        return [it.tensor for it in self.all]

    def prepare(self) -> None:
        """Before a call: makes the module's tensors that are views or copies of other weights."""
        for made, source, make in self._made:
            tensor = make(source.tensor)
            for table, key in made.places:
                table[key] = tensor if made.tensor.requires_grad else tensor.detach()

    def settle(self) -> None:
        """After a call and its backward pass: takes in what the module has replaced meanwhile."""
        for made, source, make in self._made:
            made.tensor.data = make(source.tensor.detach())
            for table, key in made.places:
                table[key] = made.tensor
        for weight in self.all:
            memory = weight.memory
            assert memory is not None
            for table, key in weight.places:
                now = table.get(key)
                if now is weight.tensor and now.data_ptr() == memory.data_ptr():
                    continue
                if isinstance(now, Tensor) and now.shape == memory.shape:
                    memory.copy_(now.detach())
                    weight.tensor.data, table[key] = memory, weight.tensor
                elif now is weight.tensor and weight.is_buffer:
                    # With another shape it is a part of the state that Python keeps.
                    weight.tensor.data, table[key] = memory, now.detach()
                elif not weight.is_buffer:
                    raise UserError(
                        f"the module changes the shape of its parameter {weight.names[0]}, which "
                        "an optimiser cannot follow; give it its final shape in __init__"
                    )
            if weight.tensor.requires_grad and not weight.is_trained and not weight.is_buffer:
                raise UserError(
                    f"{weight.names[0]} was built frozen and now asks for a gradient; leave it "
                    "trainable in __init__, and use `frozen_until` in optimizer.groups"
                )

    def refuse_new(self) -> None:
        known = set(map(id, self.tensors()))
        for name, parameter in torch.nn.Module.named_parameters(self._module):
            if id(parameter) not in known and parameter.requires_grad:
                raise UserError(
                    f"the parameter {name} was made during the training, so no optimiser has it; "
                    "make it in __init__"
                )

    def views(self) -> dict[str, Tensor]:
        """The entries of the state dict that are made from other weights."""
        return {name: it.tensor.detach() for it, _, _ in self._made for name in it.names}

    def tensors(self) -> list[Tensor]:
        return [it.tensor for it in [*self.all, *(made for made, _, _ in self._made)]]
