"""Finds what a module takes from its first call and keeps, or writes where no graph sees it.

Capture calls a module before it records it, so a graph would hold what the example left behind.
"""

import contextlib
import warnings
from collections.abc import Iterator

import torch
from torch import Tensor

from .._calling import probes, running
from .._calling.axes import VALUE, Inputs, Sizes
from .._errors import CaptureError
from .._pytorch.private_torch import buffer_table
from .snapshot import Snapshot, is_dense, is_same_memory
from .state import State


def _call(mod: torch.nn.Module, inputs: Inputs) -> tuple[list[Tensor], dict[str, Tensor]]:
    """The results, and what it wrote to its buffers.

    A graph follows those writes, so they are undone. It cannot follow a buffer that appears,
    changes its shape or gets other `.data`, so these stay.
    """
    before = [
        (f"{path}.{name}".lstrip("."), table, name, it, it.data, it.detach().clone())
        for path, module in mod.named_modules()
        for table in [buffer_table(module)]
        for name, it in table.items()
        if it is not None and is_dense(it)
    ]
    results = running.flatten(running.call_module(mod, inputs))
    written = {}
    for path, table, name, buffer, memory, values in before:
        now = table.get(name)
        if now is not None and now.shape == values.shape and is_same_memory(buffer, memory):
            written[path], table[name] = now.detach().clone(), buffer
            if not torch.equal(memory, values):
                memory.copy_(values)
    return results, written


def larger_sizes(example: Inputs) -> Sizes:
    return {at: size if at[1] in (0, VALUE) else size + 8 for at, size in example.sizes().items()}


def _others(mod: torch.nn.Module, example: Inputs, fresh: Snapshot) -> Iterator[Inputs]:
    """Inputs with other values, and with larger sizes too."""
    sizes, larger = example.sizes(), larger_sizes(example)
    for it in [sizes] if larger == sizes else [sizes, larger]:
        fresh.put_back()
        if (probe := probes.probe(mod, example, it, seed=1)).expected is not None:
            yield probe.inputs


def _what_changes(mod: torch.nn.Module, inputs: Inputs) -> str:
    before, buffers = State(mod), {name: it.data for name, it in mod.named_buffers()}
    _call(mod, inputs)
    after = State(mod)
    names = after.changes_since(before) + after.added_since(before)
    for name, it in mod.named_buffers():
        if name not in buffers or (is_dense(it) and not is_same_memory(it, buffers[name])):
            names.insert(0, f"self.{name}")
    return names[0] if names else "something"


def _depends_on(
    mod: torch.nn.Module, example: Inputs, other: Inputs, fresh: Snapshot, then_eval: bool
) -> bool:
    """Whether a call on `other` changes what the module then makes of the example."""

    def after(*earlier: Inputs) -> tuple[list[Tensor], dict[str, Tensor]]:
        fresh.put_back()
        for inputs in earlier:
            _call(mod, inputs)
        return _call(mod.eval() if then_eval else mod, example)

    try:
        wanted, wanted_buffers = after(example) if then_eval else after()
        got, got_buffers = after(other)
    except Exception:
        return False  # Such as a table that is made once, and fits only one size.
    for name in wanted_buffers.keys() & got_buffers.keys() if mod.training else ():
        if wanted_buffers[name].shape == got_buffers[name].shape:  # Or it is a table that grew.
            wanted.append(wanted_buffers[name])
            got.append(got_buffers[name])
    return running.Comparison(mod).fault_between_calls(example, wanted, got) is not None


@contextlib.contextmanager
def _leaving_no_trace(mod: torch.nn.Module, fresh: Snapshot) -> Iterator[None]:
    present = Snapshot(mod, fresh)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The first real call has given them.
            yield
    finally:
        present.put_back()


def refuse_kept_inputs(
    mod: torch.nn.Module, example: Inputs, fresh: Snapshot, then_eval: bool = False
) -> None:
    """Raises CaptureError if a result depends on which call was the first after `fresh`.

    With `then_eval` that result is one in evaluation mode. A table that follows from sizes and
    constants alone is the same whichever call made it.
    """
    with _leaving_no_trace(mod, fresh):
        for other in _others(mod, example, fresh):
            if _depends_on(mod, example, other, fresh, then_eval):
                fresh.put_back()
                raise CaptureError(
                    f"{type(mod).__name__} has a state: a call sets "
                    f"{_what_changes(mod, other)}, and later results depend on that. A "
                    "graph would keep one value for ever. Set it before the module is captured, "
                    "as in __init__; or write it to a buffer with copy_() in every call, choosing "
                    "with torch.where; or pass the state in and out"
                )


def refuse_assigned_data(mod: torch.nn.Module, example: Inputs, fresh: Snapshot) -> None:
    """Raises CaptureError if a call assigns to a weight's `.data`.

    In training that matters even if the values are the same for now, as with a clamp.
    """
    with _leaving_no_trace(mod, fresh):
        _call(mod, example)
        weights = [*mod.named_parameters(), *mod.named_buffers()]
        before = [(name, it, it.data) for name, it in weights if is_dense(it)]
        _call(mod, example)
        for name, weight, memory in before:
            if not is_same_memory(weight, memory):
                raise CaptureError(
                    f"it assigns to {name}.data, which a graph would lose; write "
                    f"{name}.copy_(...) under torch.no_grad()"
                )


def refuse_kept_weights(mod: torch.nn.Module, example: Inputs, fresh: Snapshot) -> None:
    """Raises CaptureError if the module caches its weights for evaluation.

    A graph would hold the untrained ones.
    """

    def after_a_step(is_warm: bool) -> list[Tensor]:
        fresh.put_back()
        _call(mod, example)
        mod.eval()
        if is_warm:
            _call(mod, example)
        with torch.no_grad(), running.seeded(0):
            for weight in mod.parameters():
                if weight.requires_grad:
                    weight.add_(torch.randn_like(weight), alpha=0.01)
        return _call(mod, example)[0]

    with _leaving_no_trace(mod, fresh):
        try:
            wanted, got = after_a_step(is_warm=False), after_a_step(is_warm=True)
        except Exception:
            return  # Capture says why it fails in this mode.
        if running.Comparison(mod).fault_between_calls(example, wanted, got):
            fresh.put_back()
            raise CaptureError(
                f"in evaluation mode it keeps {_what_changes(mod.eval(), example)}, which follows "
                "from its weights, and a graph would keep the untrained values for ever; compute "
                "it in every call"
            )
