"""Each converter against PyTorch, on random types, ranks and broadcasts.

CAIRN_EXPORT_SEED=N draws other arguments, and gives each operator another opset.
"""

import os
import warnings

import onnxruntime
import pytest
import torch
from cairn.export import supported_operators
from cairn.export._native import native
from torch.utils import _pytree as pytree

from .aten_samples import SAMPLES, Draw

SEED = int(os.environ.get("CAIRN_EXPORT_SEED", "0"))
DRAWS = 6
DYNAMIC_DRAWS = 2  # Capture takes much longer over sizes that vary.
UNDEFINED = {"rand", "randn", "empty.memory_format", "empty_strided"}
ONLY_FIXED_SIZES = {
    "resize",
    "fake_quantize_per_tensor_affine",
}  # Else PyTorch cannot capture them.
# Functionalisation turns these into `atan2` and `resize`, which are compared.
IN_PLACE = {"atan2.out", "resize_"}
# Of a float64 product, this one makes an operator that ONNX Runtime 1.23 has only for float32.
BROKEN_OPTIMIZERS = (
    {"MatmulTransposeFusion"} if onnxruntime.__version__.startswith("1.23.") else set()
)


def operator(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def core_operators():
    names = [it[6:] for it in torch._C._dispatch_get_all_op_names() if it.startswith("aten::")]
    return {name for name in names if torch.Tag.core in operator(name).tags}


def call(name, arguments):
    *args, kwargs = arguments if isinstance(arguments[-1], dict) else (*arguments, {})
    results = pytree.tree_leaves(operator(name)(*args, **kwargs))
    return results[:1] if name == "_embedding_bag" else results  # The rest serves its gradient.


def draw_calls(name, draw):
    """Yields arguments that PyTorch accepts, with its results."""
    for _ in range(100 * DRAWS):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                arguments = list(SAMPLES[name](draw))
                results = call(name, pytree.tree_map_only(torch.Tensor, torch.clone, arguments))
        except (RuntimeError, IndexError, TypeError, ValueError):
            continue
        yield arguments, results
    pytest.fail(f"PyTorch refuses nearly every draw for {name}")


class Calls(torch.nn.Module):
    def __init__(self, name, calls):
        super().__init__()
        self.arguments = lambda given: pytree.tree_map_only(
            torch.Tensor, lambda _: next(given), calls
        )
        self.name = name

    def forward(self, tensors, anchor):  # Capture needs at least one input.
        given = iter(pytree.tree_leaves(tensors))
        return [call(self.name, arguments) for arguments in self.arguments(given)]


def as_real(value):
    tensor = torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def test_every_core_operator_has_a_converter_and_samples():
    core = core_operators()
    assert len(core) > 180
    assert {f"aten::{name}" for name in core} <= set(supported_operators())
    assert core - IN_PLACE <= set(SAMPLES)


@pytest.mark.parametrize("name", SAMPLES)
def test_converter_equals_torch(name, tmp_path):
    draw = Draw(f"{SEED} {name}")
    drawn = draw_calls(name, draw)
    calls, expected = zip(*(next(drawn) for _ in range(DRAWS)), strict=True)
    tensors = [[it for it in pytree.tree_leaves(args) if torch.is_tensor(it)] for args in calls]
    dynamic = 0 if name in ONLY_FIXED_SIZES else DYNAMIC_DRAWS
    axes = [
        [[torch.export.Dim.AUTO if i < dynamic else None] * it.ndim for it in own]
        for i, own in enumerate(tensors)
    ]
    copies = pytree.tree_map(torch.clone, tensors)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        inputs = copies, torch.zeros(1)
        program = torch.export.export(Calls(name, calls), inputs, dynamic_shapes=(axes, None))
        torch.export.save(program, tmp_path / "model.pt2")
    # ONNX Runtime lacks the random operators of opset 22.
    opset = draw.randint(18, 21 if name.startswith("rand") else 23)
    # Sizes stay the example's here, so capture's guards have nothing to add.
    exported = native.convert(
        str(tmp_path / "model.pt2"), None, None, {"opset": opset, "guards": []}
    )
    session = onnxruntime.InferenceSession(
        exported.serialize(None)[0], disabled_optimizers=BROKEN_OPTIMIZERS
    )
    feeds = zip(session.get_inputs(), pytree.tree_leaves((tensors, inputs[1])), strict=True)
    outputs = iter(session.run(None, {it.name: as_real(x).numpy() for it, x in feeds}))

    for arguments, own, results in zip(calls, tensors, expected, strict=True):
        shown = pytree.tree_map_only(torch.Tensor, lambda it: f"{it.dtype}{[*it.shape]}", arguments)
        where = f"seed {SEED}, opset {opset}: {name}{shown}"
        for wanted in map(as_real, results):
            got = torch.from_numpy(next(outputs))
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), where
            if name == "randperm":
                got, wanted = got.sort()[0], wanted.sort()[0]
            if name not in UNDEFINED:
                halves = any(it.dtype == torch.float16 for it in (*own, got))
                slack = (2e-2 if halves else 1e-4) * got.is_floating_point()
                torch.testing.assert_close(
                    got,
                    wanted,
                    rtol=slack,
                    atol=slack,
                    equal_nan=True,
                    msg=lambda it, at=where: f"{at}\n{it}",
                )
