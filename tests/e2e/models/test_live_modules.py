"""Modules that no graph can stand for, and so run in Python within the trainer's loop."""

import json
import re
import runpy
import signal

import onnxruntime
import plain_loop
import pytest
import torch
from by_hand import Attempts, Job, read_lines, toy_speech, write_features
from harness import eventually

TRAIN = toy_speech(12, seed=1)
# No result depends on padding, so that ranks can share a batch.
UNUSUAL = """\
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

class Halved(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / 2

class Net(nn.Module):
    def __init__(self, input_dim, num_outputs):
        super().__init__()
        self.first = nn.Linear(input_dim, 8)
        self.sometimes, self.again = nn.Linear(8, 8), nn.Linear(8, 8)
        self.again.weight = self.sometimes.weight
        self.first.bias.requires_grad = False
        self.out = nn.LazyLinear(num_outputs)
        self.register_buffer("gain", torch.ones(()))
        self.steps = 0

    def forward(self, x, lengths):
        x = Halved.apply(self.first(x)).tanh()
        if self.training and torch.is_grad_enabled():
            self.steps += 1
            self.gain = self.gain * 1.01
            if self.steps % 3 == 0:
                x = x + checkpoint(self.sometimes, x, use_reentrant=True) + self.again(x)
        return self.out(x) * self.gain * min(1, (self.steps + 1) / 10), lengths
"""
RESTLESS = """\
import collections, itertools, os, random, time
import numpy as np, torch
from cairn import ops
from torch import nn
import helper

CALLS = itertools.count()

class Net(nn.Module):
    made = 0

    def __init__(self, input_dim, num_outputs):
        super().__init__()
        self.lstm, self.norm = ops.LSTM(input_dim, 6, batch_first=True), nn.BatchNorm1d(6)
        self.down, self.up = nn.Linear(6, 3), nn.Linear(3, 6)
        self.up.weight = nn.Parameter(self.down.weight.t())
        self.out = nn.Linear(6, num_outputs).double()
        self.dice, self.recent = np.random.default_rng(3), collections.deque(maxlen=3)
        self.mean, self.log = None, {"steps": []}
        self.register_buffer("calls", torch.zeros(()))
        self.sums, self.bends = torch.zeros(4), [torch.relu, lambda x: x, nn.Identity()]
        self.part = self.sums[:2]

    def forward(self, x, lengths):
        time.sleep(float(os.environ.get("PAUSE", 0)))
        Net.made += 1
        self.calls += 1
        self.sums += 0.01
        if Net.made == 3:
            self.bends = [torch.tanh, lambda x: x * self.part[0].cos(), nn.LeakyReLU(0.5)]
            self.norm.eval()
        assert Net.made != 4 or not self.norm.training
        for bend in self.bends:
            x = bend(x)
        self.recent.append(x.mean().item())
        self.log["steps"].append(helper.count())
        self.mean = x.mean((0, 1)) if self.mean is None else 0.9 * self.mean + 0.1 * x.mean((0, 1))
        noise = random.random() + np.random.rand() + self.dice.random() + torch.rand(()).item()
        drift = next(CALLS) + Net.made + self.calls + sum(self.recent) + sum(self.log["steps"]) / 99
        x = self.norm(self.lstm(x - self.mean, lengths)[0].mT).mT + noise / 9 + drift / 999
        if x.shape[1] % 2 and random.random() < 0.5:
            x = x + self.up(self.down(x).tanh())
        return self.out(x.double()), lengths
"""
HELPER = "total = 0\ndef count():\n    global total\n    total += 1\n    return total\n"


def prepare(folder, source, sequences=TRAIN):
    (folder / "net.py").write_text(source)
    (folder / "helper.py").write_text(HELPER)
    data = {"train": write_features(folder / "train", sequences), "labels": {"type": "words"}}
    job = Job(folder / "capture", "capture", model={"python": f"{folder}/net.py:Net"}, **data).ok()
    (folder / "helper.py").unlink()  # The capture holds all that it needs.
    return data | {"model": {"captured": job / "model"}, "learning_rate": 0.02}


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def unusual(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unusual")
    params = prepare(folder, UNUSUAL) | {"optimizer": {"type": "adamw", "epsilon": 1e-4}}
    trained = Attempts(folder / "one", params).run(num_epochs=20)
    torch.manual_seed(1)
    model = runpy.run_path(folder / "net.py")["Net"](6, 5)
    batch = plain_loop.batch_of(TRAIN, TRAIN)
    with torch.no_grad():
        model(batch.inputs, batch.input_lengths)
    adam = torch.optim.AdamW([it for it in model.parameters() if it.requires_grad], 0.02, eps=1e-4)
    return params, trained, plain_loop.train(model, plain_loop.ctc_step, adam, [[batch]] * 20)


def test_twenty_updates_equal_a_plain_loop(unusual, tmp_path):
    params, trained, expected = unusual
    assert "Net (net.py:14) runs live in Python, not as a graph: " in trained.log
    plain_loop.assert_has_weights(trained, expected)
    plain_loop.assert_has_weights(Attempts(tmp_path, params, ranks=2).run(num_epochs=20), expected)
    assert not list(trained.folder.glob(".code*"))


def test_its_checkpoint_is_recognised_aligned_and_exported(unusual, tmp_path):
    params, trained, expected = unusual
    given = {"checkpoint": trained / "checkpoint.pt", "features": params["train"]}
    export = Job(tmp_path / "e", "onnx_export", checkpoint=given["checkpoint"]).ok()
    batch = plain_loop.batch_of(TRAIN, TRAIN)
    logits = expected.eval()(batch.inputs, batch.input_lengths)[0]
    feeds = {"features": batch.inputs.numpy(), "lengths": batch.input_lengths.numpy()}
    found = onnxruntime.InferenceSession(export / "model.onnx").run(None, feeds)[0]
    torch.testing.assert_close(torch.from_numpy(found), logits, atol=1e-3, rtol=0)

    # Without its prior, so little training would give only blanks.
    prior = {"features": params["train"], "prior_features": params["train"], "prior_scale": 1}
    sources = [{"checkpoint": given["checkpoint"]}, {"model": export / "model.onnx"}]
    jobs = [Job(tmp_path / str(i), "recognize", **it, **prior).ok() for i, it in enumerate(sources)]
    live, exported = (read_lines(it / "hypotheses.jsonl") for it in jobs)
    assert live == exported and any(it["text"] for it in live)

    stranger = {"XDG_CACHE_HOME": tmp_path / "other"}
    assert "trust_code: true" in Job(tmp_path / "a", "align", **given, env=stranger).error()
    aligned = Job(tmp_path / "a", "align", **given, trust_code=True, env=stranger).ok()
    assert aligned.value("left_out") == 0


def test_a_group_that_matches_nothing_names_the_module(unusual, tmp_path):
    optimizer = {"type": "sgd", "groups": [{"match": "^encoder", "weight_decay": 0}]}
    message = Job(tmp_path, "train", **unusual[0] | {"optimizer": optimizer}).error()
    assert "'^encoder' matches no trainable weight of Net (net.py:14)" in message


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_killed_training_resumes_with_all_that_python_kept(tmp_path, ranks):
    params = prepare(tmp_path, RESTLESS, toy_speech(150, seed=1))
    params |= {"dev": write_features(tmp_path / "dev", TRAIN), "batch": {"max_sequences": 3}}
    params |= {"num_epochs": 4, "save_minutes": 0.001, "moving_average": {"decay": 0.9}}
    whole = Attempts(tmp_path / "whole", params, ranks).run()
    # With the pause, saves fall within an epoch and the end is far off, however fast the machine.
    parts = Attempts(tmp_path / "parts", params, ranks, variables={"PAUSE": "0.03"})
    for ending in (signal.SIGKILL, signal.SIGTERM):
        job = parts.start()
        eventually(lambda job=job: (job / "events").exists() and len(job.events("resume")) > 1)
        job.process.send_signal(ending)
        assert parts.collect()[0] == -ending
    parts.variables.clear()
    resumed = parts.run()
    assert re.search(r"resuming after \d+ epochs and [1-9]\d* more steps", resumed.log)
    assert "warning" not in resumed.log
    for name in ("checkpoint.pt", "learning_rates"):
        assert (resumed / name).read_bytes() == (whole / name).read_bytes()
    weights = torch.load(whole / "checkpoint.pt")["model"]
    assert weights["up.weight"].equal(weights["down.weight"].T)


CACHING = """
import torch
class Net(torch.nn.Linear):
    def __init__(self, input_dim, num_outputs):
        super().__init__(input_dim, num_outputs)

    def forward(self, x):
        if self.training:
            self.kept = None
            return super().forward(x)
        if getattr(self, "kept", None) is None:
            self.kept = self.weight.clone()
        return torch.nn.functional.linear(x, self.kept, self.bias)
"""


def test_what_evaluation_has_cached_does_not_hide_an_average(tmp_path):
    params = prepare(tmp_path, CACHING) | {"dev": tmp_path / "train", "num_epochs": 2}
    models = Job(tmp_path / "t", "train", **params).ok() / "models"
    mean = Job(tmp_path / "a", "average_checkpoints", model_dir=models, epochs=[1, 2]).ok()
    export = Job(tmp_path / "e", "onnx_export", checkpoint=mean / "model/average").ok()
    weights, x = torch.load(mean / "model/average")["model"], torch.randn(1, 9, 6)
    feeds = {"features": x.numpy(), "lengths": [9]}
    found = onnxruntime.InferenceSession(export / "model.onnx").run(None, feeds)[0]
    torch.testing.assert_close(torch.from_numpy(found), torch.nn.functional.linear(x, **weights))


def test_an_experiment_needs_no_leave_for_its_own_code(cairn):
    write_features(cairn.folder / "features", TRAIN)
    cairn.write("net.py", UNUSUAL)
    train = {"train": "$data", "model": {"python": "net.py:Net"}, "num_epochs": 2}
    jobs = {
        "train": {"kind": "train", "with": train},
        "mean": {
            "kind": "average_checkpoints",
            "with": {"model_dir": "$train.model_dir", "epochs": [1, 2]},
        },
        "heard": {
            "kind": "recognize",
            "with": {"checkpoint": "$mean.checkpoint", "features": "$data"},
        },
    }
    file = cairn.write("e.yaml", json.dumps({"inputs": {"data": "features"}, "jobs": jobs}))
    cairn("run", file, env={"XDG_CACHE_HOME": "/dev/null"})
    assert set(cairn.json("plan", file)["counts"]) == {"done"}
    assert bytes(cairn.folder) not in cairn.path("train.checkpoint").read_bytes()
    mean, last = (torch.load(cairn.path(f"{it}.checkpoint")) for it in ("mean", "train"))
    assert mean["cairn_python_state"] == last["cairn_python_state"]
    cairn("doctor")


LINEAR = """\
import torch
class Net(torch.nn.Module):
    def __init__(self, input_dim, num_outputs):
        super().__init__()
        self.out = torch.nn.Linear(input_dim, num_outputs)
    def forward(self, x, lengths):
        return self.out(x), lengths
"""


def test_a_loss_needs_no_gradient_while_all_weights_wait_to_thaw(tmp_path):
    optimizer = {"type": "adam", "groups": [{"match": "out", "frozen_until": 2}]}
    params = prepare(tmp_path, LINEAR) | {"optimizer": optimizer, "num_epochs": 4}
    job = Job(tmp_path / "t", "train", **params).ok()
    losses = [event["values"]["train_loss_ctc"] for event in job.events("metric")]
    assert losses[2] == pytest.approx(losses[0]) and losses[3] < losses[0] - 0.01
