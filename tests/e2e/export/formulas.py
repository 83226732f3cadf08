"""Exports many formulas as one model, and compares each with PyTorch by its name."""

import onnxruntime
import torch
from cairn.export import to_onnx
from torch.utils import _pytree as pytree

from .running import Lambda


class Formulas:
    """`function` returns a dict. `axes` has a word for each input, with a letter for each axis.

    An axis with a letter varies, and one with a dot does not.
    """

    def __init__(self, function, example, axes=None, **options):
        self.function = function
        named = axes and tuple(
            {i: letter for i, letter in enumerate(word) if letter != "."} for word in axes.split()
        )
        shapes = named and (named,)
        self.model = to_onnx(Lambda(function), example, dynamic_shapes=shapes, **options)
        quiet = onnxruntime.SessionOptions()
        quiet.log_severity_level, quiet.intra_op_num_threads = 4, 1
        self._session = onnxruntime.InferenceSession(self.model.SerializeToString(), quiet)
        self._structure = pytree.tree_structure(function(*example))

    def __call__(self, *inputs):
        names = [it.name for it in self._session.get_inputs()]
        feeds = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
        outputs = map(torch.from_numpy, self._session.run(None, feeds))
        return pytree.tree_unflatten(outputs, self._structure)

    def compare(self, *inputs, rtol=1e-4, atol=1e-4):
        got, faults = self(*inputs), []
        for name, wanted in self.function(*inputs).items():
            for a, b in zip(*map(pytree.tree_leaves, (got[name], wanted)), strict=True):
                slack = {"rtol": rtol, "atol": atol} if b.is_floating_point() else {}
                try:
                    torch.testing.assert_close(a, b, equal_nan=True, **slack)
                except AssertionError as error:
                    faults.append(f"{name}: {' '.join(str(error).split())}")
        assert not faults, "\n".join([f"at {[list(it.shape) for it in inputs]}", *faults])
