"""`loss: {type: python}`: any losses from a user's own function."""

import collections
import json
import runpy
import signal

import plain_loop
import pytest
import torch
from by_hand import Attempts, Job, read_lines, read_scores, toy_speech, write_features
from harness import eventually

TRAIN, DEV = toy_speech(25, seed=1), toy_speech(5, seed=2)
JOINT = """\
import json, os
import cairn, torch
from torch import nn
from torch.nn import functional as F

class Net(nn.Module):
    def __init__(self, input_dim, num_outputs):
        super().__init__()
        self.encoder, self.ctc = nn.GRU(input_dim, 8, batch_first=True), nn.Linear(8, num_outputs)
        self.embed, self.query = nn.Embedding(num_outputs, 8), nn.Linear(8, 8)
        self.late, self.out = nn.Linear(8, 1), nn.Linear(8, num_outputs)

    def forward(self, x, lengths):
        encoded = self.encoder(x)[0]
        return self.ctc(encoded), lengths, encoded

def step(model, batch):
    if model.training and "RANK" in os.environ:
        with open("seen", "a") as seen:
            print(json.dumps([batch.step, batch.ids]), file=seen)
    logits, lengths, encoded = model(batch.inputs, batch.input_lengths)
    end, counts = logits.shape[2] - 1, batch.label_lengths
    by_time = logits.log_softmax(2).transpose(0, 1)
    ctc = F.ctc_loss(by_time, batch.labels, lengths, counts, end, "sum")
    is_frame = torch.arange(encoded.shape[1], device=lengths.device) < lengths[:, None]
    queries = model.query(model.embed(F.pad(batch.labels, (1, 0), value=end)))
    heard = F.scaled_dot_product_attention(queries, encoded, encoded, is_frame[:, None])
    place = torch.arange(queries.shape[1], device=lengths.device)
    wanted = F.pad(batch.labels, (0, 1)).where(place < counts[:, None], end)
    wanted = wanted.where(place <= counts[:, None], -100)
    scores = model.out(heard + queries)
    attention = F.cross_entropy(scores.mT, wanted, reduction="sum", label_smoothing=0.1)
    errors = (scores.argmax(2) != wanted) & (wanted >= 0)
    losses = {
        "errors": cairn.Loss(errors.sum(), (counts + 1).sum(), 0),
        "ctc": cairn.Loss(ctc, lengths.sum(), scale=0.7),
        "attention": cairn.Loss(attention, (counts + 1).sum(), scale=0.3 * min(1, batch.step / 4)),
    }
    long = lengths > 20
    if batch.step > 6 and long.any():
        losses["late"] = cairn.Loss(model.late(encoded[long, 0]).square().sum(), int(long.sum()))
    return losses
"""
OPTIONS = {
    "optimizer": {"type": "adamw", "epsilon": 1e-4},
    "learning_rate": 0.01,
    "max_gradient_norm": 0.5,
    "num_epochs": 4,
}


def capture(folder, source, model="Net", **more):
    """Gives the job, and the parameters of a training from it."""
    (folder / "net.py").write_text(source)
    shared = {
        "train": write_features(folder / "train", TRAIN),
        "dev": write_features(folder / "dev", DEV),
        "labels": {"type": "words"},
        "loss": {"type": "python", "step": f"{folder}/net.py:step"},
    }
    more |= {"model": {"python": f"{folder}/net.py:{model}"}} if model else {}
    job = Job(folder / "capture", "capture", **shared, **more)
    shared["loss"] = {"type": "python", "step": "net.py:step"}
    return job, shared | {"model": {"captured": job / "model"}}


@pytest.fixture(scope="module")
def joint(tmp_path_factory):
    job, params = capture(folder := tmp_path_factory.mktemp("joint"), JOINT)
    job.ok()
    return runpy.run_path(folder / "net.py"), params | OPTIONS


def updates_of(gang):
    updates = collections.defaultdict(list)
    for job in gang:
        for step, ids in read_lines(job / "seen"):
            updates[step].append(plain_loop.batch_of(TRAIN, ids, step))
    return [updates[step] for step in sorted(updates)]


# With batches of three, the last has one sequence, and one rank goes without.
@pytest.mark.parametrize(("ranks", "sequences", "accumulate"), [(1, 5, 1), (2, 3, 2)])
def test_twenty_updates_equal_a_plain_loop(joint, tmp_path, ranks, sequences, accumulate):
    code, params = joint
    more = {"batch": {"max_sequences": sequences}, "accumulate_batches": accumulate}
    attempts = Attempts(tmp_path, params | more, ranks)
    job = attempts.run()
    updates = updates_of(attempts.gang)
    assert len(updates) == 20
    torch.manual_seed(1)
    model = code["Net"](6, 5)
    adam = torch.optim.AdamW(model.parameters(), 0.01, eps=1e-4)
    plain_loop.assert_has_weights(job, plain_loop.train(model, code["step"], adam, updates, 0.5))

    scores = read_scores(job / "learning_rates")
    assert "train_loss_late" not in scores[1] and "train_loss_late" in scores[4]
    on_dev = code["step"](model.eval(), plain_loop.batch_of(DEV, DEV, 20))
    for name, loss in on_dev.items():
        assert scores[4][f"dev_loss_{name}"] == pytest.approx(
            (loss.total / loss.count).item(), 1e-4
        )
    points = job.events("update_metric")
    assert [it["step"] for it in points] == list(range(1, 21))
    assert {"loss_attention", "learning_rate", "gradient_norm"} < points[0]["values"].keys()


def test_a_long_evaluation_does_not_look_stalled(tmp_path):
    slow = """def step(model, batch):
    if not model.training and batch.step > 0:
        import time
        with open("events_so_far", "a") as sizes:
            print(os.path.getsize(os.environ["CAIRN_EVENTS"]), file=sizes)
        time.sleep(0.5)
"""
    job, params = capture(tmp_path, JOINT.replace("def step(model, batch):\n", slow))
    job.ok()
    job = Job(tmp_path / "a", "train", **params, num_epochs=1, batch={"max_sequences": 2}).ok()
    first, second, third = read_lines(job / "events_so_far")
    assert first < second < third


def test_it_resumes_with_a_schedule_and_averaged_ranks(joint, tmp_path):
    more = {"batch": {"max_sequences": 2}, "average_every": 3, "num_epochs": 6}
    params = joint[1] | more | {"schedule": {"type": "newbob", "threshold": -0.3}}
    whole = Attempts(tmp_path / "whole", params, ranks=2).run()
    parts = Attempts(tmp_path / "parts", params, ranks=2)
    first = parts.start()
    eventually(lambda: (first / "seen").exists() and len(read_lines(first / "seen")) > 16)
    first.process.terminate()
    assert parts.collect() == [-signal.SIGTERM] * 2
    resumed = parts.run()
    for name in ("checkpoint.pt", "learning_rates"):
        assert (resumed / name).read_bytes() == (whole / name).read_bytes()
    assert read_scores(whole / "learning_rates")[6]["rate"] < 0.01


BAD = """\
import cairn, torch
def Net(input_dim, num_outputs):
    return torch.nn.Linear(input_dim, num_outputs)

def step(model, batch):
    total = model(batch.inputs).square().sum()
    return {}
"""


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("None", "step (net.py:5) returns no loss"),
        ("{'a': cairn.Loss(total.detach(), 3)}", "step (net.py:5): the loss 'a' has no gradient"),
        ("{'a': cairn.Loss(total, 0)}", "step (net.py:5): the loss 'a' has a count of 0"),
        ("{'a': cairn.Loss(total, batch.label_lengths)}", "one number as its count"),
        ("{'a': cairn.Loss(total * torch.nn.PReLU()(total), 1)}", "not among the model's"),
        ("{'a': total.missing}", "no attribute 'missing'\nat net.py:7: return"),
        ("{\nimport", "SyntaxError: '{' was never closed\nat net.py:7"),
    ],
)
def test_a_bad_step_is_refused_with_its_line(tmp_path, result, message):
    job = capture(tmp_path, BAD.format(result))[0]
    job.error()
    assert message in job.events("error")[0]["message"]


def test_a_parameter_that_comes_later_is_refused(tmp_path):
    result = "batch.step == 2 and setattr(model, 'more', Net(1, 1)) or dict(a=cairn.Loss(total, 1))"
    job, params = capture(tmp_path, BAD.format(result))
    job.ok()
    message = Job(tmp_path / "t", "train", **params, num_epochs=3).error()
    assert "epoch 2, step 1 of 1: the parameter more.weight was made during" in message


def test_an_experiment_has_a_step_on_built_in_layers_and_an_optimiser_of_its_own(cairn):
    write_features(cairn.folder / "features", TRAIN)
    cairn.write("parts.py", plain_loop.__loader__.get_source("plain_loop"))
    source = """\
import cairn, parts, torch
def step(model, batch):
    size = sum(it.square().sum() for it in model.parameters())
    return parts.ctc_step(model, batch) | {"size": cairn.Loss(size, 1, 1e-5)}
"""
    cairn.write("step.py", source)
    cairn.write("opt.py", "import torch\nclass Mine(torch.optim.RMSprop): pass\n")
    train = {
        "train": "$data",
        "labels": {"type": "words"},
        "model": {"layers": [{"type": "lstm", "units": 16}]},
        "loss": {"type": "python", "step": "step.py:step"},
        "optimizer": {"type": "python", "factory": "opt.py:Mine", "args": {"alpha": 0.9}},
        "learning_rate": 0.02,
        "batch": {"max_sequences": 5},
        "num_epochs": 30,
    }
    jobs = {
        "train": {"kind": "train", "with": train},
        "heard": {
            "kind": "recognize",
            "with": {"checkpoint": "$train.checkpoint", "features": "$data"},
        },
        "score": {
            "kind": "score",
            "with": {"reference": "$data", "hypotheses": "$heard.hypotheses"},
        },
    }
    file = cairn.write("e.yaml", json.dumps({"inputs": {"data": "features"}, "jobs": jobs}))
    cairn("run", file)
    assert float(cairn.get("score.wer")) < 20
    assert "live" not in json.loads(torch.load(cairn.path("train.checkpoint"))["cairn_model"])
    assert "update/" not in cairn.says("table", "e/train") + cairn.says("plot", "train")
    assert "update/loss_size" in cairn.says("plot", "train", "--curve", "update/loss_size")
    cairn.write("parts.py", (cairn.folder / "parts.py").read_text() + "# Changed.\n")
    assert "parts.py was edited" in cairn.says("plan", file)
