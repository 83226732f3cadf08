"""Every model of the zoo in ONNX Runtime and in the trainer's interpreter, beside eager PyTorch."""

import subprocess
import sys

import onnxruntime
import pytest
import torch
import zoo
from by_hand import PROGRAMS
from cairn.export import ExportOptions, to_onnx
from cairn.export._capturing.capture import capture
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils._pytree import tree_leaves, tree_map_only


@pytest.mark.parametrize("name", zoo.ZOO)
def test_the_export_is_right_at_other_sizes(name):
    case = zoo.ZOO[name]()
    model = to_onnx(case.module, case.args, dynamic_shapes=case.dynamic_shapes)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for args in case.other_args:
        feeds = zip(session.get_inputs(), tree_leaves(args), strict=True)
        got = session.run(None, {declared.name: x.numpy() for declared, x in feeds})
        expected = [it.detach().numpy() for it in tree_leaves(case.module(*args))]
        torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)


def python_control_flow(monkeypatch):
    """PyTorch's own operators for these have other gradients than the loops they stand for."""

    def while_loop(more, step, state):
        while more(*state):
            state = step(*state)
        return state

    def scan(step, state, frames):
        outputs = []
        for frame in frames:
            state, output = step(state, frame)
            outputs.append(output)
        return state, torch.stack(outputs)

    monkeypatch.setattr(torch, "cond", lambda test, yes, no, args: (yes if test else no)(*args))
    monkeypatch.setattr(torch, "while_loop", while_loop)
    monkeypatch.setattr(sys.modules["torch._higher_order_ops.scan"], "scan", scan)


class Recurrent(nn.Module):
    """What the zoo's layers leave out: states, no biases, projections, and a frozen part."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(16, 6, 2, bias=False, bidirectional=True)
        self.gru, self.projected = nn.GRU(12, 6), nn.LSTM(16, 6, proj_size=3)
        self.start, self.frozen = nn.Parameter(torch.randn(2, 4, 1, 6)), nn.Linear(16, 16)

    def forward(self, x, lengths):
        with torch.no_grad():
            shift = self.frozen(x)
        packed = pack_padded_sequence(x + shift, lengths, batch_first=True, enforce_sorted=False)
        packed, state = self.lstm(packed, self.start.expand(-1, -1, x.shape[0], -1).unbind())
        packed, last = self.gru(packed)
        return pad_packed_sequence(packed)[0], state, last, self.projected(x)


TRAINED = zoo.ZOO | {"recurrent": zoo.case(Recurrent, zoo.features_and_lengths, (zoo.BT, zoo.B))}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", TRAINED)
def test_gradients_through_the_interpreter_are_pytorchs(name, tmp_path, monkeypatch):
    case = TRAINED[name]()
    module = case.module.train()
    for part in module.modules():  # Dropout draws other numbers in cairn.
        if isinstance(part, nn.Dropout | nn.LSTM | zoo.Decoder):
            part.training = False
    options = ExportOptions(remove_inplace=False)
    capture(module, case.args, None, case.dynamic_shapes, options).save(tmp_path / "model.pt2")
    args = case.other_args[0]
    torch.save({str(i): x for i, x in enumerate(tree_leaves(args))}, tmp_path / "inputs.pt")
    runner = PROGRAMS.parent / "tests/bin/run_graph"
    subprocess.run([runner, "model.pt2", "inputs.pt", "results.pt"], cwd=tmp_path, check=True)

    python_control_flow(monkeypatch)
    args = tree_map_only(torch.Tensor, lambda x: x.requires_grad_(x.is_floating_point()), args)
    outputs = tree_leaves(module(*args))
    sum(it.sin().sum() for it in outputs if it.requires_grad).backward()
    weights = dict(module.named_parameters()) | dict(module.named_buffers())
    expected = {f"output {i}": it for i, it in enumerate(outputs)}
    expected |= {f"weight {key}": it for key, it in weights.items()}
    for key, it in [*enumerate(tree_leaves(args)), *weights.items()]:
        if it.grad is not None:
            expected[f"gradient {key}"] = it.grad
    assert any(key.startswith("gradient") for key in expected)
    torch.testing.assert_close(torch.load(tmp_path / "results.pt"), expected, atol=1e-4, rtol=1e-4)
