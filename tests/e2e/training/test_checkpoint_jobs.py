"""Picking and averaging, on files that RETURNN and torch wrote."""

import datetime
import json
import shutil

import pytest
import torch
from by_hand import ROOT, Job

FILES = ROOT / "tests/data/returnn-files"
EXPECTED = json.loads((FILES / "expected.json").read_text())


def training(folder):
    return {"model_dir": folder / "models", "learning_rates": folder / "learning_rates"}


def average(tmp_path, *states):
    files = [tmp_path / f"{i}.pt" for i in range(len(states))]
    for state, file in zip(states, files, strict=True):
        torch.save(state, file)
    return Job(tmp_path / "job", "average_checkpoints", checkpoints=files)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FILES / "torch", tmp_path / "copy")


@pytest.mark.parametrize("framework", ["torch", "tf"])
def test_best_epoch_agrees_with_the_original_job(tmp_path, framework):
    for key, expected in EXPECTED[framework]["best_epoch"].items():
        for index in (0, -1):
            folder = tmp_path / f"{key}{index}"
            job = Job(folder, "best_epoch", **training(FILES / framework), key=key, index=index)
            assert job.ok().value("epoch") == expected[f"index_{index}"]


def test_best_checkpoint_is_linked_and_outlives_the_training(tmp_path, copy):
    original = copy / "models/epoch.003.pt"
    original.chmod(0o444)
    job = Job(tmp_path / "job", "best_checkpoint", **training(copy), key="dev_loss_ce").ok()
    assert (job / "model/best").samefile(original)
    shutil.rmtree(copy)
    assert (
        torch.load(job / "model/best")["epoch"] == torch.load(job / "model/best.pt")["epoch"] == 3
    )


def test_best_tensorflow_checkpoint_keeps_its_epoch_in_its_names(tmp_path):
    job = Job(tmp_path, "best_checkpoint", **training(FILES / "tf"), key="dev_error").ok()
    for suffix in (".index", ".meta", ".data-00000-of-00001"):
        file = (job / f"model/best{suffix}").resolve()
        assert file.name == f"epoch.003{suffix}"
        assert file.read_bytes() == (FILES / "tf/models" / file.name).read_bytes()


def test_a_best_epoch_that_was_not_saved(tmp_path, copy):
    (copy / "models/epoch.003.pt").unlink()
    params = training(copy) | {"key": "dev_loss_ce"}
    assert "epoch 3 has no checkpoint" in Job(tmp_path / "a", "best_epoch", **params).error()
    assert Job(tmp_path / "b", "best_epoch", **params, only_saved=True).ok().value("epoch") == 2


@pytest.mark.parametrize(
    ("kind", "params", "message"),
    [
        (
            "best_checkpoint",
            {"key": "dev_loss"},
            "keys are: dev_loss_ce, dev_loss_fer, train_loss_ce",
        ),
        ("best_checkpoint", {"key": "dev_loss_ce", "index": 4}, "index 4 is out of range"),
        ("best_checkpoint", {"key": "dev_loss_ce", "index": -5}, "index -5 is out of range"),
        ("average_checkpoints", {"key": "dev_loss_ce", "best": 5}, "only 4 epochs"),
        ("average_checkpoints", {"learning_rates": None, "epochs": [4, 5]}, "epoch 5 has no"),
    ],
)
def test_bad_choice_leaves_no_output(tmp_path, kind, params, message):
    job = Job(tmp_path, kind, **training(FILES / "torch") | params)
    assert message in job.error()
    assert not (job / "model").exists()


@pytest.mark.parametrize(
    "choice",
    [
        {"model_dir": FILES / "torch/models", "epochs": [2, 3, 4]},
        {"checkpoints": [FILES / f"torch/models/epoch.00{n}.pt" for n in (2, 3, 4)]},
        training(FILES / "torch") | {"key": "train_loss_ce", "best": 3},
    ],
)
def test_average_agrees_with_returnn_but_for_integers(tmp_path, choice):
    found = torch.load(Job(tmp_path, "average_checkpoints", **choice).ok() / "model/average")
    expected = torch.load(FILES / "torch/average/average.pt")
    expected["model"]["norm.num_batches_tracked"] = torch.tensor(16)
    torch.testing.assert_close(found.pop("model"), dict(expected.pop("model")))
    assert found == expected


def test_tensorflow_average_agrees_with_returnn_but_for_the_step(tmp_path):
    job = Job(tmp_path, "average_checkpoints", model_dir=FILES / "tf/models", epochs=[1, 2, 3]).ok()
    found = (job / "model/average.data-00000-of-00001").read_bytes()
    expected = (FILES / "tf/average/epoch.003.data-00000-of-00001").read_bytes()
    assert found == (12).to_bytes(8, "little") + expected[8:]
    assert (job / "model/average.meta").resolve().name == "epoch.003.meta"


def test_average_keeps_types_and_reads_views(tmp_path):
    def state(seed):
        base = torch.randn(6, 8, generator=torch.Generator().manual_seed(seed))
        tensors = {"turned": base.T, "part": base[1::2, 3:], "empty": base[:0], "one": base[2, 2]}
        tensors |= {"parameter": torch.nn.Parameter(base), "spread": base[0].expand(2, 8)}
        tensors |= {"large": torch.full((2,), 60000.0).half(), "flag": torch.tensor(seed == 2)}
        types = (torch.half, torch.bfloat16, torch.double, torch.int8)
        return tensors | {str(dtype): (base * 9).to(dtype) for dtype in types}

    states = [state(seed) for seed in range(3)]
    found = torch.load(average(tmp_path, *states).ok() / "model/average.pt", mmap=True)
    assert list(found) == list(states[0])
    for name, last in states[-1].items():
        mean = (sum(each[name].double() for each in states) / 3).to(last.dtype)
        expected = mean if last.is_floating_point() else last
        torch.testing.assert_close(found[name], expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "layout",
    [
        lambda w: {"net": {"w": w}, "loss": torch.tensor(0.5)},
        lambda w: {"model": {"w": w}, "model_avg": {"w": 2 * w.double()}, "w": 3 * w},
        lambda w: {"model": {"encoder": {"w": w}, "b": -w}, "ema": {"shadow": [w, (4 * w,)]}},
        lambda w: {"model": {"units": 3}, "state": {0: {"ax": w}, 1: {"ax": 5 * w}}},
    ],
)
def test_weights_are_averaged_wherever_they_are_kept(tmp_path, layout):
    job = average(tmp_path, *(layout(torch.full((2,), value)) for value in (1.0, 3.0, 8.0)))
    found = torch.load(job.ok() / "model/average")
    torch.testing.assert_close(found, layout(torch.full((2,), 4.0)), rtol=0, atol=0)


def test_records_of_training_that_do_not_match_are_not_in_the_average(tmp_path):
    def state(n):
        records = {"wers": torch.ones(n), "callbacks": {f"{n}.ckpt": torch.tensor(0.5)}}
        return records | {"state_dict": {"w": torch.tensor(float(n))}}

    job = average(tmp_path, state(1), state(3)).ok()
    assert torch.load(job / "model/average") == {"state_dict": {"w": 2}}
    assert "has no 'callbacks'" in job.log


def test_a_view_with_another_sign_is_refused(tmp_path):
    state = {"w": torch.tensor([1j]).conj()}
    assert "conjugated" in average(tmp_path, state, state).error()


def test_quantised_weights_are_refused(tmp_path):
    states = [{"w": torch.tensor([n]).char(), "scale": torch.ones(1)} for n in (1, 3)]
    assert "integers have no mean" in average(tmp_path, *states).error()


@pytest.mark.parametrize(("key", "epoch"), [("dev_loss_ctc", 3), ("train_loss_ctc", 2)])
def test_a_dev_loss_is_not_the_best_for_what_it_leaves_out(tmp_path, copy, key, epoch):
    epochs = [
        f"{n}: EpochData(1, {{'{key}': {loss}, 'dev_left_out': {left_out}}})"
        for n, loss, left_out in [(1, 0.9, 1), (2, 0.1, 5), (3, 0.8, 1)]
    ]
    (copy / "learning_rates").write_text(f"{{{', '.join(epochs)}}}")
    assert (
        Job(tmp_path / "job", "best_epoch", **training(copy), key=key).ok().value("epoch") == epoch
    )


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"a": torch.ones(2), "b": torch.ones(1)}, "'b' is float32[1] in"),
        ({"a": torch.ones(3)}, "and float32[3] in"),
        ({"a": torch.ones(2).half()}, "and float16[2] in"),
        ({"a": torch.ones(2), "when": datetime.date(2000, 1, 1)}, "names datetime.date"),
        ({"model": {"a": torch.ones(2)}, "model_avg": {"a": torch.ones(2)}}, "'model_avg.a' is"),
        ({"epoch": 1}, "has no weights"),
        ([torch.ones(2)], "does not hold a dict"),
    ],
)
def test_average_refuses_other_models(tmp_path, other, message):
    job = average(tmp_path, {"a": torch.ones(2)}, other)
    assert message in job.error()
    assert not (job / "model").exists()


@pytest.mark.parametrize("kind", ["best_checkpoint", "average_checkpoints"])
@pytest.mark.parametrize("damage", ["cut", "flipped"])
@pytest.mark.parametrize("file", ["torch/epoch.003.pt", "tf/epoch.003.index", "tf/epoch.003.data*"])
def test_damage_is_named_and_leaves_no_output(tmp_path, kind, damage, file):
    framework, pattern = file.split("/")
    copy = shutil.copytree(FILES / framework, tmp_path / "copy")
    path = next((copy / "models").glob(pattern))
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(path.read_bytes()[:-9] if damage == "cut" else content)
    params = training(copy) | {"key": "dev_loss_ce" if framework == "torch" else "dev_error"}
    job = Job(tmp_path / "job", kind, **params | ({} if kind == "best_checkpoint" else {"best": 2}))
    assert path.name in job.error()
    assert not (job / "model").exists()


def test_the_client_library_tells_the_frameworks_apart(cairn):
    jobs = {
        name: {"kind": "average_checkpoints", "with": {"model_dir": f"${name}_in", "epochs": [3]}}
        for name in ("tf", "torch")
    }
    inputs = {f"{name}_in": str(FILES / name / "models") for name in jobs}
    cairn("run", cairn.experiment(jobs, inputs=inputs))
    cairn.server()
    assert cairn.typed("tensorflow", "tf.checkpoint") == [str(cairn.path("tf.checkpoint"))]
    assert cairn.typed("torch", "torch.checkpoint") == [f"{cairn.path('torch.checkpoint')}.pt"]
    assert "not a PyTorch checkpoint" in cairn.typed("torch", "tf.checkpoint")[0]
    assert "not a TensorFlow checkpoint" in cairn.typed("tensorflow", "torch.checkpoint")[0]
