"""Weights from elsewhere: safetensors, shards, and state dicts with more than tensors in them.

tests/interop/test_safetensors.py does the same with files that Hugging Face's libraries wrote.
"""

import json
import random
import shutil
import struct

import onnxruntime
import pytest
import torch
from by_hand import ROOT, Job
from toy_models import LAYERS, MODELS, toy_data

RELEASED = ROOT / "tests/data/released"
CODES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.bool: "BOOL",
    torch.float8_e5m2: "F8_E5M2",
}
EXTRAS = {
    "devices": [torch.device("cpu"), torch.device("cuda", 1)],
    "sizes": (torch.Size([2, 3]), torch.Size([])),
    "types": {"compute": torch.bfloat16, "stored": torch.float8_e4m3fn, "index": torch.long},
}


def save_safetensors(weights, path):
    header, body = {"__metadata__": {"format": "pt"}}, b""
    for name, tensor in weights.items():
        data = tensor.flatten().view(torch.uint8).numpy().tobytes()
        offsets = [len(body), len(body := body + data)]
        header[name] = {
            "dtype": CODES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header).encode() + b"  "
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)
    return path


def save_shards(weights, folder, name="model.safetensors", save=save_safetensors):
    folder.mkdir()
    file_of = {key: f"part-{i % 3}-{name}" for i, key in enumerate(weights)}
    for file in set(file_of.values()):
        save({key: weights[key] for key in weights if file_of[key] == file}, folder / file)
    (folder / f"{name}.index.json").write_text(json.dumps({"weight_map": file_of}))
    return folder


def save_torch(state, path):
    torch.save(state, path)
    return path


FORMS = {
    "safetensors": lambda weights, path: save_safetensors(weights, path),
    "folder": lambda weights, path: save_safetensors(weights, path / "model.safetensors").parent,
    "shards": save_shards,
    "torch_shards": lambda weights, path: save_shards(
        weights, path, "pytorch_model.bin", save_torch
    ),
    "bare": lambda weights, path: save_torch(weights | EXTRAS, path),
    "beside_settings": lambda weights, path: save_torch(
        {"model": EXTRAS, "state_dict": weights}, path
    ),
}


def average(folder, *files):
    return Job(folder / "job", "average_checkpoints", checkpoints=files)


def random_weights(seed):
    shapes = random.Random(0)
    torch.manual_seed(seed)
    return {
        f"größe.{dtype}.{rank}": (torch.randn([shapes.randint(0, 4) for _ in range(rank)]) * 9).to(
            dtype
        )
        for dtype in list(CODES)[:-1]
        for rank in range(4)
    }


@pytest.mark.parametrize("form", FORMS)
def test_averaging(tmp_path, form):
    first, second = random_weights(1), random_weights(2)
    files = FORMS[form](first, tmp_path / "first"), save_torch(second, tmp_path / "second.pt")
    found = torch.load(average(tmp_path, *files).ok() / "model/average")
    if form == "beside_settings":
        assert found["model"] == EXTRAS
        found = found["state_dict"]
    if form == "bare":
        assert {key: found.pop(key) for key in EXTRAS} == EXTRAS
    expected = {
        name: ((first[name].double() + x.double()) / 2).to(x.dtype) if x.is_floating_point() else x
        for name, x in second.items()
    }
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_picking(tmp_path):
    weights = random_weights(1)
    for epoch in (3, 4):
        save_safetensors(weights, tmp_path / f"models/epoch.00{epoch}.safetensors")
    scores = ROOT / "tests/data/returnn-files/torch/learning_rates"
    params = {"model_dir": tmp_path / "models", "learning_rates": scores, "key": "dev_loss_ce"}
    best = Job(tmp_path / "a", "best_checkpoint", **params).ok()
    assert (best / "model/best.safetensors").resolve().name == "epoch.003.safetensors"
    found = torch.load(average(tmp_path, best / "model/best").ok() / "model/average")
    torch.testing.assert_close(found, weights, rtol=0, atol=0)

    torch.save(weights, tmp_path / "models/epoch.003.pt")
    assert (Job(tmp_path / "b", "best_checkpoint", **params).ok() / "model/best.pt").exists()


@pytest.mark.parametrize(
    ("form", "dtype", "prefix"),
    [
        ("safetensors", torch.float16, ""),
        ("shards", torch.bfloat16, ""),
        ("beside_settings", torch.float32, "module._orig_mod."),
    ],
)
def test_start_from(tmp_path, form, dtype, prefix):
    weights = torch.load(RELEASED / "blstm/models/epoch.012.pt")["model"]
    stored = {prefix + name: x.to(dtype) for name, x in weights.items()}
    params = toy_data(tmp_path) | {"model": {"layers": LAYERS["blstm"]}, "learning_rate": 0}
    start = {"checkpoint": FORMS[form](stored, tmp_path / "weights")}
    job = Job(tmp_path / "job", "train", **params, start_from=start).ok()
    expected = {name: x.to(dtype).float() for name, x in weights.items()}
    torch.testing.assert_close(torch.load(job / "checkpoint.pt")["model"], expected, rtol=0, atol=0)


def test_start_from_takes_the_names_of_the_older_weight_norm(tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "from torch.nn.utils.parametrizations import weight_norm\n"
        "class Net(nn.Module):\n"
        "    def __init__(self, input_dim, num_outputs):\n"
        "        super().__init__()\n"
        "        self.out = weight_norm(nn.Linear(input_dim, num_outputs))\n"
        "    def forward(self, x, lengths):\n"
        "        return self.out(x), lengths\n"
    )
    data = {"train": toy_data(tmp_path)["train"]}
    capture = Job(
        tmp_path / "a", "capture", model={"python": f"{tmp_path}/net.py:Net"}, **data
    ).ok()
    stored = {
        "out.weight_g": torch.rand(5, 1),
        "out.weight_v": torch.rand(5, 6),
        "out.bias": torch.rand(5),
    }
    start = {"checkpoint": save_safetensors(stored, tmp_path / "model.safetensors")}
    model = {"captured": capture / "model"}
    job = Job(tmp_path / "b", "train", model=model, **data, start_from=start, learning_rate=0).ok()
    found = torch.load(job / "checkpoint.pt")["model"]
    assert torch.equal(found["out.parametrizations.weight.original0"], stored["out.weight_g"])
    assert torch.equal(found["out.parametrizations.weight.original1"], stored["out.weight_v"])


def test_export_of_a_module_with_a_weight_that_is_stored_once(tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "def build():\n"
        "    layer = nn.Linear(3, 3, bias=False)\n"
        "    return nn.Sequential(layer, nn.Tanh(), layer)\n"
    )
    weight, x = torch.randn(3, 3).bfloat16(), torch.randn(5, 3)
    job = Job(
        tmp_path / "job",
        "onnx_export",
        checkpoint=save_shards({"2.weight": weight}, tmp_path / "weights"),
        model={"python": f"{tmp_path}/net.py:build"},
        inputs=[{"name": "x", "shape": ["batch", "3"]}],
    ).ok()
    found = onnxruntime.InferenceSession(job / "model.onnx").run(None, {"x": x.numpy()})[0]
    expected = (x @ weight.float().T).tanh() @ weight.float().T
    torch.testing.assert_close(torch.from_numpy(found), expected)
    assert not (job / "weights.pt").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "'w': the file ends before it does"),
        (lambda data: data[:40], "cut short or damaged"),
        (lambda data: data.replace(b"[2, 3]", b"[3, 3]"), "do not fit float32[3, 3]"),
        (lambda data: data.replace(b'"shape"', b'"shapf"'), "cut short or damaged"),
        (lambda data: data.replace(b'"F32", ', b'"F4",  '), "its type F4"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, message):
    file = save_safetensors({"w": torch.ones(2, 3)}, tmp_path / "model.safetensors")
    file.write_bytes(damage(file.read_bytes()))
    error = average(tmp_path, file).error().partition("error:")[2]
    assert message in error and str(file) in error


def test_what_is_wrong_with_shards_is_named(tmp_path):
    folder = save_shards(random_weights(1), tmp_path / "model")
    index = folder / "model.safetensors.index.json"
    assert "give its folder" in average(tmp_path / "index", index).error()
    cases = {
        "absent.safetensors": "absent.safetensors",
        "part-0-model.safetensors": "but it is not",
        "../model/part-0-model.safetensors": "not a shard beside it",
    }
    for number, (shard, message) in enumerate(cases.items()):
        index.write_text(json.dumps({"weight_map": {"w": shard}}))
        assert message in average(tmp_path / str(number), folder).error()


def test_a_description_that_lacks_later_parameters_is_of_the_same_model(tmp_path):
    def changed(name, change):
        state = torch.load(RELEASED / "conformer/models/epoch.012.pt")
        description = json.loads(state["cairn_model"])
        change(description["model"]["layers"][1])
        return save_torch(state | {"cairn_model": json.dumps(description)}, tmp_path / name)

    whole = changed("whole", lambda layer: None)
    average(tmp_path / "a", whole, changed("earlier", lambda layer: layer.pop("expansion"))).ok()
    other = changed("other", lambda layer: layer.pop("heads"))
    assert "differ in their layers" in average(tmp_path / "b", whole, other).error()


@pytest.mark.parametrize("name", MODELS)
def test_an_epoch_of_the_first_release_is_averaged_with_the_next(tmp_path, name):
    folder = shutil.copytree(RELEASED / name, tmp_path / "training")
    model = {"layers": LAYERS[name]} if name in LAYERS else {"captured": RELEASED / "capture"}
    Job(folder, "train", supervised=False, **toy_data(tmp_path), model=model, num_epochs=13).ok()
    job = average(tmp_path, folder / "models/epoch.012.pt", folder / "models/epoch.013.pt").ok()
    assert torch.load(job / "model/average")["merged_epochs"] == [12, 13]
