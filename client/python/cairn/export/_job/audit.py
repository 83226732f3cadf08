"""Finds what a captured graph would do differently in training, without any error to show it."""

import contextlib
import functools
import gc
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from .._calling import probes, randomness, running
from .._calling.axes import Inputs
from .._capturing.captured import Captured
from .._errors import CaptureError
from .._limits.sizes import all_hold
from .._module_state.chance import watching_draws
from .._module_state.state import State
from .._pytorch import private_torch
from . import tying

_GRADIENT_PRECISION = 1e-3


def _forward(mod: torch.nn.Module, inputs: Inputs) -> list[Tensor]:
    args, kwargs = inputs.copy().arguments()
    with running.seeded(0), running.without_fast_attention():
        return running.flatten(mod(*args, **kwargs))


def _custom_functions(outputs: list[Tensor]) -> Iterator[type]:
    seen, stack = set(), [output.grad_fn for output in outputs]
    while stack:
        node: Any = stack.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        stack += [source for source, _ in node.next_functions]
        if isinstance(node, BackwardCFunction):
            yield private_torch.function_of(node)


def _where(kind: type) -> str:
    try:
        return f" ({Path(inspect.getfile(kind)).name}:{inspect.getsourcelines(kind)[1]})"
    except (OSError, TypeError):
        return ""


def refuse_hidden_behaviour(mod: torch.nn.Module, example: Inputs) -> None:
    """Watches a call of the module, after one in which it may fill its caches."""
    with running.restoring_buffers(mod):
        first = _forward(mod, example)
    state = State(mod)
    with (
        running.restoring_buffers(mod),
        patch.object(Tensor, "register_hook", autospec=True) as register_hook,
        watching_draws(gc.get_objects()) as watch,
    ):
        outputs = _forward(mod, example)
    if watch.has_drawn:
        raise CaptureError(
            "it draws from Python's `random` or NumPy's, and a graph would keep one draw for ever; "
            "use torch.rand with torch.where"
        )
    if changed := State(mod).changes_since(state):
        raise CaptureError(
            f"{changed[0]} changes with each call, and a graph would keep one value for ever; keep "
            "it in a buffer (register_buffer)"
        )
    if register_hook.called or any(map(private_torch.has_gradient_hook, mod.parameters())):
        raise CaptureError("it has a hook on a gradient, which a graph would lose")
    for function in _custom_functions(outputs):
        if function.__name__ == "BackwardHookFunction":
            raise CaptureError("it has a backward hook, which a graph would lose")
        # The passes of cairn's operators belong to the operator, which a graph keeps.
        is_operator = function.__module__ == "cairn.ops._definitions"
        if not is_operator and not private_torch.is_control_flow(function):
            raise CaptureError(
                f"{function.__name__}{_where(function)} has a custom backward, which a graph would "
                "lose; write it with detach(), as in 2 * x.detach() - x for gradient reversal"
            )
    if running.Comparison(mod).fault_between_calls(example, first, outputs):
        raise CaptureError("two calls give different results, though PyTorch's seed is the same")


def _gradients(outputs: list[Tensor], weights: dict[str, Tensor]) -> dict[str, Tensor]:
    loss = torch.stack([it.float().sin().sum() for it in outputs if it.requires_grad]).sum()
    found = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    # An embedding may ask for sparse gradients. The trainer's are always dense.
    return {name: it.to_dense() for name, it in zip(weights, found, strict=True)}


def _refuse_other_training(captured: Captured, inputs: Inputs, is_random: bool) -> None:
    """Compares what one step leaves behind: the gradients and the buffers."""
    mod, where = captured.module, f"at {inputs.describe()}"
    trainable: dict[str, Tensor] = {
        name: it for name, it in mod.named_parameters() if it.requires_grad
    }
    for draw in randomness.DRAWS if is_random else [None]:
        buffers: dict[str, Tensor] = {}
        with randomness.FixedDraws(draw) if draw else contextlib.nullcontext():
            with running.seeded(0):
                got = running.call_program(captured.program, inputs, buffers)
            if not any(output.requires_grad for output in got):
                raise CaptureError("its result depends on no trainable parameter")
            with running.restoring_buffers(mod):
                wanted = _gradients(_forward(mod, inputs), trainable)
                left = {name: mod.get_buffer(name).detach().clone() for name in buffers}
        scale = max(running.largest(it.abs().nan_to_num(0, 0)) for it in wanted.values())
        for name, gradient in _gradients(got, trainable).items():
            gap = running.largest(running.differences(wanted[name], gradient))
            if gap > _GRADIENT_PRECISION * scale:
                raise CaptureError(f"its graph gives {name} another gradient {where}")
        for name, buffer in buffers.items():
            if running.Comparison(mod).fault_between_calls(inputs, [left[name]], [buffer]):
                raise CaptureError(f"its graph leaves other values in the buffer {name} {where}")


def refuse_differences(captured: Captured) -> None:
    """Compares outputs, gradients and buffers with the module's, at several sizes."""
    mod, program, verdict = captured.module, captured.program, captured.guards
    for seed, sizes in enumerate(captured.space.ordinary(verdict.needed)):
        probe = probes.probe(mod, captured.example, sizes, seed)
        if probe.expected is None or not all_hold(verdict.needed, sizes):
            continue
        comparison = running.Comparison(mod)
        run = functools.partial(running.run_program, program, probe.inputs)
        rerun = running.with_fixed_draws(run)
        if fault := comparison.fault(probe.inputs, probe.expected, run(), rerun):
            raise CaptureError(f"its graph is wrong at {probe.inputs.describe()}: {fault}")
        if seed == 0 and mod.training:
            _refuse_other_training(captured, probe.inputs, comparison.is_random(probe.inputs))


def refuse_partial_ties(captured: Captured) -> None:
    mod = captured.module
    weights: dict[str, Tensor] = dict(mod.named_parameters(remove_duplicate=False))
    changing = {name for name, it in weights.items() if it.requires_grad}
    buffers = dict(mod.named_buffers(remove_duplicate=False))
    before = {name: it.clone() for name, it in buffers.items()}
    with torch.no_grad(), running.restoring_buffers(mod):
        _forward(mod, captured.example)
        changing |= {name for name, it in buffers.items() if not torch.equal(it, before[name])}
    tying.refuse_partial_ties(weights | buffers, captured.program.constants, changing)
