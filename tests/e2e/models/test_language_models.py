"""Language models from plain text, beside plain PyTorch."""

import gzip
import math
import os

import numpy as np
import onnxruntime
import pytest
import torch
from by_hand import Job, read_scores, toy_speech, write_features, write_lines
from reference_attention import Model, assert_accelerator_equals_cpu, assert_updates_equal_pytorch

TRAIN = ["a b c", "é a", "c", "b b b a c é a a", "a c"]
DEV = ["c a b", "a", "é é b c c"]
EMBEDDING = {"type": "embedding", "units": 8}
LSTM = {"type": "lstm", "units": 8, "bidirectional": False}
TRANSFORMER = {"type": "transformer", "blocks": 2, "heads": 2, "causal": True, "dropout": 0}
MODELS = {
    "lstm": [EMBEDDING, LSTM, LSTM],
    "transformer": [EMBEDDING, TRANSFORMER],
    "mixed": [EMBEDDING, LSTM, TRANSFORMER | {"positions": "sinusoidal", "left_context": 2}],
}
MODULES = """
import random
import torch
from torch import nn

CALLS = [0]

class Honest(nn.Module):
    def __init__(self, num_outputs):
        super().__init__()
        self.embedding, self.output = nn.Embedding(num_outputs, 8), nn.Linear(8, num_outputs)
        self.lstm, self.dropout = nn.LSTM(8, 8, batch_first=True), nn.Dropout(0.3)
        self.gate, self.norm = nn.Parameter(torch.zeros(8)), nn.BatchNorm1d(8)

    def more(self, x, lengths):
        return x

    def forward(self, x, lengths):
        x = self.dropout(self.lstm(self.embedding(x[..., 0].long()))[0])
        return self.output(self.more(x, lengths)), lengths

class Live(Honest):
    def more(self, x, lengths):
        CALLS[0] += self.training
        return x * (1 + random.random() / CALLS[0]) if self.training else x

class LiveAndReversed(Live):
    def more(self, x, lengths):
        return super().more(x, lengths).flip(1)

class OpensLater(Honest):
    def more(self, x, lengths):
        return x + self.gate * x.roll(-1, 1)

class Normalizes(Honest):
    def more(self, x, lengths):
        return self.norm(x.mT).mT

class KnowsTheEnd(Honest):
    def more(self, x, lengths):
        return x + (torch.arange(x.shape[1]) + 1 == lengths[:, None])[..., None]
"""


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    for name, lines in (("train", TRAIN), ("dev", DEV)):
        (folder / name).write_text("".join(line + "\n" for line in lines))
    return {
        "train": folder / "train",
        "dev": folder / "dev",
        "loss": {"type": "language_model"},
        "model": {"layers": MODELS["lstm"]},
    }


@pytest.mark.parametrize(("name", "ranks"), [("lstm", 1), ("transformer", 2), ("mixed", 1)])
def test_updates_and_single_steps_equal_pytorch(tmp_path, setting, name, ranks):
    params = setting | {"model": {"layers": MODELS[name]}}
    train, dev = ([(None, line) for line in lines] for lines in (TRAIN, DEV))
    job = assert_updates_equal_pytorch(tmp_path, params, train, dev, ranks=ranks)
    scores = read_scores(job / "learning_rates")[3]
    for split in ("train", "dev"):
        assert scores[f"{split}_perplexity"] == pytest.approx(math.exp(scores[f"{split}_loss_lm"]))

    exported = Job(tmp_path / "export", "onnx_export", checkpoint=job / "checkpoint.pt").ok()
    step = onnxruntime.InferenceSession(exported / "label_step.onnx")
    names = [it.name for it in step.get_inputs()]
    states = [
        np.zeros([{"batch": 2, "past": 0}.get(size, size) for size in it.shape], "float32")
        for it in step.get_inputs()[2:]
    ]
    model = Model(job / "checkpoint.pt")
    labels = np.array([[model.end, 0, 3, 1, 1, 2, 0], [1, 2, model.end, 2, 2, 0, 3]])
    found = []
    for t in range(7):
        if t == 2:  # The second row starts afresh, beside a longer prefix.
            states = [np.stack([it[0], 0 * it[1]]) for it in states]
        positions = np.array([t, t - 2 if t >= 2 else t])
        given = dict(zip(names, [labels[:, t].copy(), positions, *states], strict=True))
        logits, *states = step.run(None, given)
        found.append(logits)
    for row, start in enumerate((0, 2)):
        expected = model.output(model.encode(torch.from_numpy(labels[row, start:]))[0]).detach()
        np.testing.assert_allclose(np.array(found)[start:, row], expected, atol=1e-5)


def test_the_accelerator_gives_the_cpus_results(tmp_path, setting):
    text = tmp_path / "text"
    text.write_text("".join(text + "\n" for _, text in toy_speech(37, seed=1).values()))
    params = setting | {"train": text, "dev": text, "model": {"layers": MODELS["mixed"]}}
    assert_accelerator_equals_cpu(tmp_path, params | {"batch": {"max_sequences": 20}})


def test_every_form_of_a_text_gives_the_same_training(tmp_path, setting):
    untidy = "\ufeff" + "\r\n \r\n".join(f" {line.replace(' ', '  ')}\t" for line in TRAIN)
    (tmp_path / "text.gz").write_bytes(gzip.compress(untidy.encode("utf-16-le")))
    entries = [{"id": str(i), "text": line} for i, line in enumerate(TRAIN)]
    features = {it["id"]: (np.zeros((1, 2)), it["text"]) for it in entries}
    forms = [
        setting["train"],
        tmp_path / "text.gz",
        write_lines(tmp_path / "text.jsonl", entries),
        write_features(tmp_path / "features", features),
    ]
    jobs = [
        Job(tmp_path / str(i), "train", **setting | {"train": it}) for i, it in enumerate(forms)
    ]
    assert len({(job.ok() / "checkpoint.pt").read_bytes() for job in jobs}) == 1
    assert not list(jobs[0].folder.glob(".*"))


def test_unknown_dev_words_are_counted_and_taken_out(tmp_path, setting):
    (tmp_path / "dev").write_text("\n".join(f"x {line} y" for line in DEV))
    params = setting | {"labels": {"type": "words"}}
    jobs = [Job(tmp_path / "a", "train", **params | {"dev": tmp_path / "dev"})]
    jobs.append(Job(tmp_path / "b", "train", **params))
    assert len({(job.ok() / "learning_rates").read_text() for job in jobs}) == 1
    assert "6 of the 15 characters or words of dev have no label" in jobs[0].log


def test_other_labels_need_a_fresh_embedding_too(tmp_path, setting):
    start = {"checkpoint": Job(tmp_path / "first", "train", **setting).ok() / "checkpoint.pt"}
    (tmp_path / "text").write_text("a b c d")
    params = setting | {"train": tmp_path / "text", "start_from": start}
    error = Job(tmp_path / "second", "train", **params).error()
    assert "other labels; add `except: [layers.0, output]`" in error


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n \n", "has no sentences"),
        (b"a\ncaf\xe9\n", ":2: this is not UTF-8"),
        (b"a\n" + b"b " * 40_000, ":2: this line has more than 65536 bytes"),
    ],
    ids=["empty", "latin", "long"],
)
def test_a_bad_text_is_refused(tmp_path, setting, content, message):
    (tmp_path / "text").write_bytes(content)
    assert message in Job(tmp_path, "train", **setting | {"train": tmp_path / "text"}).error()


def test_memory_does_not_hold_the_text(tmp_path, setting):
    def peak_bytes(lines):
        with gzip.open(tmp_path / "text.gz", "wt", compresslevel=1) as file:
            file.writelines([f"{'a' * 400} {'b' * 400}\n"] * lines)
        params = setting | {"train": tmp_path / "text.gz", "dev": None, "labels": {"type": "words"}}
        job = Job(tmp_path / str(lines), "train", **params, sub_epochs=lines // 10)
        _, status, usage = os.wait4(job.process.pid, 0)
        assert status == 0, job.log
        return usage.ru_maxrss * 1024

    assert peak_bytes(100_010) - peak_bytes(10) < 100_000 * 200


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Honest", None),
        ("Live", None),
        ("LiveAndReversed", "outputs change with later labels"),
        ("OpensLater", "in evaluation mode, its first 1 outputs change with later labels"),
        ("Normalizes", "in training mode, its first 1 outputs change with later labels"),
        ("KnowsTheEnd", "it would see where a sentence ends"),
    ],
)
def test_a_module_that_sees_the_future_is_refused(tmp_path, setting, name, message):
    (tmp_path / "net.py").write_text(MODULES)
    params = setting | {"model": {"python": f"{tmp_path}/net.py:{name}"}}
    params["model"] = {"captured": Job(tmp_path / "capture", "capture", **params).ok() / "model"}
    job = Job(tmp_path / "train", "train", **params, learning_rate=0.05, num_epochs=30)
    if message:
        assert message in job.error().splitlines()[-1]
    else:
        assert read_scores(job.ok() / "learning_rates")[30]["train_perplexity"] < 3
