"""A user's PyTorch module in the C++ trainer, and the job onnx_export."""

import base64
import contextlib
import io
import json
import re
import runpy
import zipfile
from unittest.mock import patch

import onnxruntime
import pytest
import torch
from by_hand import Attempts, Job, read_lines, read_scores, toy_speech, write_features
from cairn.export._job import training
from cairn.export._limits import recorded_sizes
from cairn.export._pytorch import slicing
from torch.nn.utils.rnn import pad_sequence

TRAIN = toy_speech(24, seed=1)
MODULE = """
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

class Net(nn.Module):
    def __init__(self, input_dim, num_outputs, sizes, name):
        super().__init__()
        assert name == "12"
        self.conv = nn.Conv1d(input_dim, sizes[0], 3, stride=2, padding=1)
        self.norm = nn.BatchNorm1d(sizes[0])
        self.lstm = nn.LSTM(sizes[0], sizes[1], 2, bidirectional=True)
        self.first, self.again = (nn.Linear(2 * sizes[1], 2 * sizes[1]) for _ in range(2))
        self.again.weight = self.first.weight
        self.first.bias.requires_grad = False
        self.out = nn.Linear(2 * sizes[1], num_outputs)
        self.register_buffer("gain", torch.tensor(1.5), persistent=False)

    def forward(self, x, lengths):
        x, lengths = self.norm(self.conv(x.mT)).relu_().permute(2, 0, 1), (lengths + 1) // 2
        packed = pack_padded_sequence(x, lengths, enforce_sorted=False)
        x = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]
        x = x + self.again(self.first(x).tanh()) * torch.tensor(0.5 if self.training else 0.25)
        return self.out(x) * self.gain, lengths.int()
"""
ARGS = {"sizes": "[8, 8]", "name": '"12"'}
NO_PYTHON = {"CAIRN_PYTHON": "/no/python"}
WORDS = {"labels": {"type": "words"}}


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("module")
    (folder / "net.py").write_text(MODULE)
    data = {"train": write_features(folder / "train", TRAIN)} | WORDS
    model = {"python": f"{folder}/net.py:Net", "args": ARGS}
    capture = Job(folder / "capture", "capture", model=model, **data).ok()
    return folder, data | {"model": {"captured": capture / "model"}, "learning_rate": 0.03}


@pytest.fixture(scope="module")
def trained(setting):
    folder, params = setting
    more = {"num_epochs": 40, "batch": {"max_sequences": 4}, "dev": params["train"]}
    return Job(folder / "trained", "train", env=NO_PYTHON, **params | more).ok()


def load(folder, checkpoint):
    module = runpy.run_path(folder / "net.py")["Net"](6, 5, [8, 8], "12")
    module.load_state_dict(torch.load(checkpoint)["model"])
    return module


def batch():
    frames = [torch.from_numpy(frames) for frames, _ in TRAIN.values()]
    return pad_sequence(frames, batch_first=True), torch.tensor([len(it) for it in frames])


def ctc_loss(module):
    targets = [[["ab", "ba", "c", "cab"].index(w) for w in t.split()] for _, t in TRAIN.values()]
    logits, lengths = module(*batch())
    flat, counts = torch.tensor([it for row in targets for it in row]), [len(it) for it in targets]
    scores = logits.log_softmax(2).transpose(0, 1)
    total = torch.nn.functional.ctc_loss(scores, flat, lengths.tolist(), counts, 4, "sum")
    return total / len(flat)


def test_a_step_equals_pytorch(setting, tmp_path):
    folder, params = setting
    params = params | {"optimizer": {"type": "adam", "epsilon": 1e-3}, "supervised": False}
    job = Job(tmp_path, "train", **params, num_epochs=1).ok()
    module, saved = load(folder, job / "checkpoint.pt"), torch.load(job / "models/epoch.001.opt.pt")
    adam = torch.optim.Adam([module.get_parameter(name) for name in saved["param_names"]])
    adam.load_state_dict(saved["optimizer"])
    loss = ctc_loss(module)
    loss.backward()
    adam.step()

    job = Job(tmp_path, "train", **params, num_epochs=2).ok()
    assert read_scores(job / "learning_rates")[2]["train_loss_ctc"] == pytest.approx(
        loss.item(), 1e-4
    )
    found = torch.load(job / "checkpoint.pt")["model"]
    torch.testing.assert_close(found, dict(module.state_dict()), atol=2e-5, rtol=1e-4)
    assert found["norm.num_batches_tracked"] == 2


def test_batch_norm_of_a_single_value_is_an_error_as_in_pytorch(setting, tmp_path):
    folder = setting[0]
    short = write_features(tmp_path / "data", TRAIN | {"short": (TRAIN["toy-1-0"][0][:2], "c")})
    data = {"train": short} | WORDS
    model = {"python": f"{folder}/net.py:Net", "args": ARGS}
    captured = {"captured": Job(tmp_path / "a", "capture", model=model, **data).ok() / "model"}
    job = Job(tmp_path / "b", "train", model=captured, batch={"max_sequences": 1}, **data)
    assert "needs more than one value for each channel" in job.error()


# Each operation in place changes a copy or the original, depending on a layout.
LAYOUTS = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, input_dim, num_outputs):
        super().__init__()
        self.conv, self.drop = nn.Conv1d(input_dim, 8, 1), nn.Dropout(1e-9)
        self.table = nn.Embedding(2, 4, sparse=True)
        self.out = nn.Linear(4, num_outputs)

    def forward(self, x, lengths):
        h = self.drop(self.conv(x.mT).mT)
        h.mT.view(h.size(0), -1).mul_(3)
        for step in (1, 2):
            h = self.drop(h[..., ::step])
            h = h + h.contiguous().relu_()
        return self.out(h + self.table((x[..., 0] > 0).long())), lengths
"""


def test_operations_in_place_meet_the_layouts_that_pytorch_gives(setting, tmp_path):
    (tmp_path / "net.py").write_text(LAYOUTS)
    data = {"train": setting[1]["train"]} | WORDS
    capture = Job(tmp_path / "a", "capture", model={"python": f"{tmp_path}/net.py:Net"}, **data)
    params = data | {"model": {"captured": capture.ok() / "model"}, "supervised": False}
    module = runpy.run_path(tmp_path / "net.py")["Net"](6, 5)
    job = Job(tmp_path / "b", "train", **params, num_epochs=1).ok()
    module.load_state_dict(torch.load(job / "checkpoint.pt")["model"])
    job = Job(tmp_path / "b", "train", **params, num_epochs=2).ok()
    found = read_scores(job / "learning_rates")[2]["train_loss_ctc"]
    assert found == pytest.approx(ctc_loss(module).item(), 1e-4)


WITH_OPS = """
import torch
from cairn import ops

class Net(torch.nn.Module):
    def __init__(self, input_dim, num_outputs):
        super().__init__()
        self.lstm = ops.LSTM(input_dim, 6, batch_first=True, bidirectional=True)
        self.cell = ops.NativeLstm2(n_hidden=3, step=-1)
        self.out = torch.nn.Linear(3, num_outputs)

    def forward(self, x, lengths):
        mask = torch.arange(x.shape[1])[:, None] < lengths
        x = self.cell(self.lstm(x, lengths)[0].transpose(0, 1), mask)[0]
        return self.out(x.transpose(0, 1)), lengths
"""


def test_a_module_with_native_ops_is_trained(setting, tmp_path):
    (tmp_path / "net.py").write_text(WITH_OPS)
    data = {"train": setting[1]["train"]} | WORDS
    model = {"python": f"{tmp_path}/net.py:Net"}
    capture = Job(tmp_path / "capture", "capture", model=model, **data).ok()
    params = data | {"model": {"captured": capture / "model"}, "supervised": False}
    job = Job(tmp_path / "train", "train", env=NO_PYTHON, **params, num_epochs=1).ok()
    module = runpy.run_path(str(tmp_path / "net.py"))["Net"](6, 5)
    module.load_state_dict(torch.load(job / "checkpoint.pt")["model"])

    job = Job(tmp_path / "train", "train", env=NO_PYTHON, **params, num_epochs=2).ok()
    found = read_scores(job / "learning_rates")[2]["train_loss_ctc"]
    assert found == pytest.approx(ctc_loss(module).item(), 1e-4)
    later = torch.load(job / "checkpoint.pt")["model"]
    assert [name for name, it in module.state_dict().items() if it.equal(later[name])] == []


def test_ranks_train_and_resume_it(setting, tmp_path):
    _, params = setting
    whole = Attempts(tmp_path / "whole", params, ranks=2).run(num_epochs=4)
    parts = Attempts(tmp_path / "parts", params, ranks=2)
    parts.run(num_epochs=2)
    resumed = parts.run(num_epochs=4)
    assert (resumed / "checkpoint.pt").read_bytes() == (whole / "checkpoint.pt").read_bytes()
    scores = read_scores(whole / "learning_rates")
    assert scores[4]["train_loss_ctc"] < 0.8 * scores[1]["train_loss_ctc"]


def test_a_checkpoint_names_no_folder_of_this_machine(setting, trained):
    content = (trained / "checkpoint.pt").read_bytes()
    graph = base64.b64decode(re.search(rb'"captured":"([^"]*)"', content)[1])
    with zipfile.ZipFile(io.BytesIO(graph)) as archive:
        content += b"".join(map(archive.read, archive.namelist()))
    assert b"net.py:Net" in content and b"self.norm(self.conv(" in content
    assert bytes(setting[0].parent) not in content and b"site-packages" not in content


def test_a_slice_in_a_capture_of_the_first_release_still_cuts(setting, tmp_path):
    class Cutting(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x - x[:, :600].amax(1, True))

    request = {"model": {}, "input_dim": 6, "input_classes": 0, "outputs": 5, "frames": [2, 99]}
    with (  # That release had none of these.
        patch.object(slicing, "slice_shape_rule", contextlib.nullcontext),
        patch.object(recorded_sizes, "forget"),
        patch.object(training, "_SIZES_CHECKED", "/extra/nothing"),
    ):
        training.capture_for_training(module := Cutting(6, 5), request, tmp_path / "old")
    params = setting[1] | {"model": {"captured": tmp_path / "old"}}
    checkpoint = Job(tmp_path / "train", "train", **params, num_epochs=1).ok() / "checkpoint.pt"
    model = Job(tmp_path / "export", "onnx_export", checkpoint=checkpoint).ok() / "model.onnx"
    module.load_state_dict(torch.load(checkpoint)["model"])
    x = torch.randn(1, 700, 6) + torch.arange(700)[:, None] / 10
    feeds = {"features": x.numpy(), "lengths": [700]}
    got = onnxruntime.InferenceSession(model).run(None, feeds)[0]
    torch.testing.assert_close(torch.from_numpy(got), module(x), atol=1e-3, rtol=1e-4)


def test_a_capture_for_other_labels_is_refused(setting, tmp_path):
    params = setting[1] | {"loss": {"type": "full_sum", "states_per_label": 2}}
    assert "same train, labels and loss" in Job(tmp_path, "train", **params).error()


def run_onnx(path, *inputs):
    session = onnxruntime.InferenceSession(path)
    feeds = zip(session.get_inputs(), inputs, strict=True)
    return [torch.from_numpy(it) for it in session.run(None, {d.name: x.numpy() for d, x in feeds})]


def test_its_average_is_exported_and_recognises_without_python(setting, trained, tmp_path):
    folder, params = setting
    average = Job(
        tmp_path / "a", "average_checkpoints", model_dir=trained / "models", epochs=[39, 40]
    )
    checkpoint = average.ok() / "model/average"
    export = Job(tmp_path / "e", "onnx_export", checkpoint=checkpoint, env=NO_PYTHON).ok()
    report = export.value("report")
    assert report["largest_difference"] < 1e-4 and len(report["sizes"]) > 5
    logits, lengths = load(folder, checkpoint).eval()(*batch())
    found = run_onnx(export / "model.onnx", *batch())
    torch.testing.assert_close(found, [logits, lengths.long()], atol=1e-4, rtol=1e-4)

    texts = []
    for source in ({"checkpoint": checkpoint}, {"model": export / "model.onnx"}):
        job = Job(tmp_path / str(len(texts)), "recognize", features=params["train"], **source).ok()
        texts.append([line["text"] for line in read_lines(job / "hypotheses.jsonl")])
    assert texts[0] == texts[1]
    assert sum(a == b for a, (_, b) in zip(texts[0], TRAIN.values(), strict=True)) > 12


def test_a_module_with_a_plain_state_dict_is_exported(setting, trained, tmp_path):
    folder, params = setting
    module = load(folder, trained / "checkpoint.pt").eval()
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    assert (
        "give `model`" in Job(tmp_path, "onnx_export", checkpoint=tmp_path / "weights.pt").error()
    )
    job = Job(
        tmp_path,
        "onnx_export",
        checkpoint=tmp_path / "weights.pt",
        model={
            "python": f"{folder}/net.py:Net",
            "args": ARGS | {"input_dim": "6", "num_outputs": "5"},
        },
        inputs=[
            {"name": "audio", "shape": ["batch", "time=31", "6"]},
            {"name": "frames", "shape": ["batch"], "lengths_of": "time"},
        ],
        output_names=["scores", "steps"],
        opset=18,
    ).ok()
    report = job.value("report")
    assert (report["inputs"], report["outputs"]) == (["audio", "frames"], ["scores", "steps"])
    assert report["sizes"][0] == {"x": [3, 31, 6], "lengths": [3]}
    found = run_onnx(job / "model.onnx", *batch())
    torch.testing.assert_close(found, list(module(*batch())), atol=1e-4, rtol=1e-4)
    refused = Job(tmp_path / "r", "recognize", model=job / "model.onnx", features=params["train"])
    assert "does not say what its outputs stand for" in refused.error()


def test_every_built_in_layer_is_exported(setting, tmp_path):
    conformer = {"type": "conformer", "heads": 2, "kernel_size": 5}
    layers = [
        *({"type": "normalize"}, {"type": "stack", "frames": 2}, {"type": "dropout", "rate": 0.1}),
        *({"type": "conv_subsampling", "units": 8, "convolutions": 2}, conformer),
        *(conformer | {"conv_norm": "batch"}, {"type": "lstm", "units": 5}, {"type": "batch_norm"}),
        *({"type": "linear", "units": 7, "activation": "gelu"}, {"type": "layer_norm"}),
    ]
    job = Job(tmp_path / "t", "train", **setting[1] | {"model": {"layers": layers}}).ok()
    params = {"checkpoint": job / "checkpoint.pt", "input_names": ["x", "n"]}
    report = Job(tmp_path / "e", "onnx_export", **params).ok().value("report")
    assert report["inputs"] == ["x", "n"] and len(report["sizes"]) == 7
    assert 0 < report["largest_difference"] < 1e-4
    assert "`tolerance` is 0" in Job(tmp_path / "f", "onnx_export", **params, tolerance=0).error()


def test_a_model_follows_the_modules_that_it_imports_from_beside_it(cairn):
    write_features(cairn.folder / "features", TRAIN)
    source = "import parts\ndef build(num_outputs):\n    return parts.make(num_outputs)\n"
    parts = "from torch import nn\ndef make(size):\n    return nn.Linear(6, size)\n"
    job = {"kind": "train", "with": {"train": "$data", "model": {"python": "net.py:build"}}}
    experiment = {"inputs": {"data": "../features"}, "jobs": {"train": job}}
    for folder in ("one", "two"):
        cairn.write(f"{folder}/net.py", source)
        cairn.write(f"{folder}/parts.py", parts)
        cairn.write(f"{folder}/e.yaml", json.dumps(experiment))
    cairn("run", "one/e.yaml")
    assert cairn.json("plan", "two/e.yaml")["counts"] == {"done": 2}
    for folder, verb in [("two", "differs from the file that ran"), ("one", "was edited")]:
        edited = cairn.write(f"{folder}/parts.py", parts + "# Changed.\n")
        details = [job["detail"] for job in cairn.json("plan", f"{folder}/e.yaml")["jobs"]]
        assert details == [f"{edited} {verb}", "it follows train_capture"]


def test_one_capture_serves_a_sweep_and_counts_by_content(cairn):
    write_features(cairn.folder / "features", TRAIN)
    source = "from torch import nn\ndef build(num_outputs, **options):\n"
    source += (
        "    assert options == {'sizes': [1, 2.0], 'a': '12', 'b': 'no', 'c': None, 'd': True}\n"
    )
    source += "    return nn.Linear(6, num_outputs)\n"

    def experiment(folder, python="net.py:build"):
        cairn.write(f"{folder}/net.py", source)
        return cairn.write(
            f"{folder}/e.yaml",
            f"""
            name: e
            inputs: {{data: {{path: ../features}}}}
            jobs:
              train:
                kind: train
                for: {{rate: [0.1, 0.2]}}
                with:
                  train: $data
                  learning_rate: $rate
                  model:
                    python: {python}
                    args: {{sizes: [1, 2.0], a: "12", b: no, c: null, d: true}}
            """,
        )

    cairn("run", experiment("one"))
    jobs = cairn.jobs()
    assert jobs["train_capture[rate=0.1]"]["id"] == jobs["train_capture[rate=0.2]"]["id"]
    saved = torch.load(cairn.path("train[rate=0.1].checkpoint"))
    assert set(saved["model"]) == {"weight", "bias"}
    assert json.loads(saved["cairn_model"])["model"]["python"] == "net.py:build"
    assert set(cairn.json("plan", experiment("two"))["counts"]) == {"done"}
    source += "# Changed.\n"
    assert set(cairn.json("plan", experiment("two"))["counts"]) == {"new"}
    recipe = """import cairn, pathlib
experiment = cairn.Experiment("recipe")
args = {"sizes": [1, 2.0], "a": "12", "b": "no", "c": None, "d": True}
model = {"python": "net.py:build", "args": args}
experiment.train("train", train=pathlib.Path("../features"), model=model, learning_rate=0.1)
"""
    assert cairn.json("plan", cairn.write("one/recipe.py", recipe))["counts"] == {"done": 2}
    assert "FILE:FUNCTION" in cairn.says("plan", experiment("two", "net.py"), status=2)
    assert "gone.py" in cairn.says("plan", experiment("two", "gone.py:build"), status=2)
