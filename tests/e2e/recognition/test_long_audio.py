"""Sequences that are too long to run, or to align, in one piece."""

import json

import numpy as np
import pytest
import torch
from by_hand import Job, toy_speech, write_features, write_lines, write_wav
from hdf_files import read_sequences
from toy_models import toy_data

# It sees a few frames to each side, so windows must not change its outputs.
NEAR_SIGHTED = """
from torch import nn

class Net(nn.Module):
    def __init__(self, input_dim, num_outputs):
        super().__init__()
        self.conv = nn.Conv1d(input_dim, num_outputs, {kernel}, stride={stride})

    def forward(self, x, lengths):
        x = nn.functional.pad(x[:, None] if x.dim() == 2 else x.mT, (0, {kernel} - 1))
        return self.conv(x).mT, (lengths + {stride} - 1) // {stride}
"""


def near_sighted(folder, data, kernel, stride):
    (folder / "net.py").write_text(NEAR_SIGHTED.format(kernel=kernel, stride=stride))
    capture = Job(folder / "capture", "capture", model={"python": f"{folder}/net.py:Net"}, **data)
    job = Job(folder / "train", "train", model={"captured": capture.ok() / "model"}, **data).ok()
    weights = torch.load(job / "checkpoint.pt")["model"]

    def whole(frames):
        x = torch.nn.functional.pad(torch.tensor(frames).float().T, (0, kernel - 1))
        x = torch.conv1d(x, weights["conv.weight"], weights["conv.bias"], stride)
        return x.T.log_softmax(1).numpy()

    return job / "checkpoint.pt", whole


def scores_of(folder, **params):
    return read_sequences(Job(folder, "forward", **params).ok() / "scores.hdf")


def test_windows_join_without_a_seam(tmp_path):
    checkpoint, whole = near_sighted(tmp_path, {"train": toy_data(tmp_path)["train"]}, 31, 7)
    random = np.random.default_rng(0)
    frames = {str(n): random.normal(size=(n, 6)) for n in (6001, 7665, 7666, 50, 12345)}
    features = write_features(tmp_path / "long", {n: (it, "") for n, it in frames.items()})
    scores = scores_of(tmp_path / "forward", checkpoint=checkpoint, features=features)
    for name, expected in frames.items():
        np.testing.assert_allclose(scores[name], whole(expected), atol=1e-4)


def test_a_waveform_is_cut_into_windows_also_for_an_exported_model(tmp_path):
    samples = np.random.default_rng(0).integers(-9000, 9000, 130_001) / 32768
    lists = {}
    for name, count in (("short", 900), ("long", len(samples))):
        write_wav(tmp_path / f"{name}.wav", samples[:count], 2000)
        row = {"audio": f"{name}.wav", "text": "a"}
        lists[name] = write_lines(tmp_path / f"{name}.jsonl", [row])
    data = {"train": lists["short"], "front_end": {"type": "waveform", "sample_rate": 2000}}
    checkpoint, whole = near_sighted(tmp_path, data, 100, 80)
    onnx = Job(tmp_path / "export", "onnx_export", checkpoint=checkpoint).ok() / "model.onnx"
    for name, path in (("checkpoint", checkpoint), ("model", onnx)):
        scores = scores_of(tmp_path / name, corpus=lists["long"], **{name: path})
        np.testing.assert_allclose(scores["long"], whole(samples[:, None]), atol=1e-4)


def test_attention_ends_at_a_windows_edge(tmp_path):
    layers = [{"type": "stack", "frames": 8}, {"type": "transformer", "heads": 2, "blocks": 1}]
    job = Job(tmp_path / "train", "train", **toy_data(tmp_path), model={"layers": layers}).ok()
    frames = np.random.default_rng(0).normal(size=(6100, 6))
    cuts = {
        "long": frames,
        "first": frames[:3072],
        "second": frames[2304:5376],
        "whole": frames[:6000],
    }
    features = write_features(tmp_path / "long", {name: (it, "") for name, it in cuts.items()})
    scores = scores_of(tmp_path / "forward", checkpoint=job / "checkpoint.pt", features=features)
    joined = np.concatenate([scores["first"][:336], scores["second"][48:336]])
    np.testing.assert_allclose(scores["long"][:624], joined, atol=1e-4)
    assert scores["whole"][:624] != pytest.approx(joined, abs=1e-3)


def test_a_long_alignment_is_that_of_its_parts(tmp_path):
    data = toy_data(tmp_path) | {"labels": {"type": "characters"}, "model": {"layers": []}}
    checkpoint = Job(tmp_path / "train", "train", **data).ok() / "checkpoint.pt"
    # Each letter's frames lie along an axis of their own, and pauses along the next.
    saved = torch.load(checkpoint)
    assert json.loads(saved["cairn_model"])["labels"]["labels"] == list(" abc")
    saved["model"] |= {"output.weight": 3 * torch.eye(5, 6), "output.bias": torch.zeros(5)}
    torch.save(saved, tmp_path / "sure.pt")
    text = " ".join(text for _, text in toy_speech(3600, seed=3).values())
    path = np.repeat([" abc".index(it) for it in text], 3)
    path = np.insert(path, 3 * 5000, np.full(9000, 4))
    features = write_features(tmp_path / "long", {"long": (3 * np.eye(6)[path], text)})
    job = Job(tmp_path / "align", "align", checkpoint=tmp_path / "sure.pt", features=features).ok()
    assert "'long' is long: its path is the best of all that stay within" in job.log
    assert np.array_equal(read_sequences(job / "alignments.hdf")["long"], path)
    words = (job / "alignments.ctm").read_text().split()
    assert words[4::5] == text.split()
    assert float(words[-3]) + float(words[-2]) == pytest.approx(len(path) / 100)
    given = {"checkpoint": tmp_path / "sure.pt", "features": features, "exact": True}
    exact = Job(tmp_path / "exact", "align", **given).ok()
    assert "is long" not in exact.log
    assert (exact / "alignments.hdf").read_bytes() == (job / "alignments.hdf").read_bytes()


POOLING = """
from torch import nn

class Net(nn.Module):
    def __init__(self, input_dim, num_outputs):
        super().__init__()
        self.out = nn.Linear(input_dim, num_outputs)

    def forward(self, x, lengths):
        return self.out(x.sum(1, keepdim=True) / lengths[:, None, None]), lengths.clamp(max=1)
"""


def test_a_module_that_pools_sees_the_whole_sequence(tmp_path):
    (tmp_path / "net.py").write_text(POOLING)
    frames = np.linspace(0, 1, 7000)[:, None]
    data = write_features(tmp_path / "data", {"long": (frames, "a"), "b": (frames[:9], "b")})
    capture = Job(
        tmp_path / "capture", "capture", model={"python": f"{tmp_path}/net.py:Net"}, train=data
    )
    job = Job(tmp_path / "train", "train", model={"captured": capture.ok() / "model"}, train=data)
    weights = torch.load(job.ok() / "checkpoint.pt")["model"]
    scores = scores_of(tmp_path / "forward", checkpoint=job / "checkpoint.pt", features=data)
    expected = (weights["out.weight"].T / 2 + weights["out.bias"]).log_softmax(1)
    np.testing.assert_allclose(scores["long"], expected, atol=1e-5)
    assert "'long' is long, but is run in one piece" in (tmp_path / "forward/log").read_text()


def test_a_long_segment_gives_what_its_features_do_and_times_in_its_recording(tmp_path):
    rising = np.random.default_rng(0).normal(size=2000 * 70) * np.linspace(0.01, 0.2, 2000 * 70)
    write_wav(tmp_path / "talk.wav", rising, 2000)
    row = {"audio": "talk.wav", "start": 5, "end": 68, "text": "ab ba"}
    corpus = write_lines(tmp_path / "list.jsonl", [row])
    mel = {"sample_rate": 2000, "num_mels": 4, "normalize": "mean"}
    features = Job(tmp_path / "mel", "features", corpus=corpus, **mel).ok() / "features"
    layers = [{"type": "stack", "frames": 16}, {"type": "transformer", "heads": 2, "blocks": 1}]
    job = Job(tmp_path / "train", "train", train=features, model={"layers": layers}).ok()
    given = {"checkpoint": job / "checkpoint.pt"}
    [stored] = scores_of(tmp_path / "stored", features=features, **given).values()
    [computed] = scores_of(tmp_path / "computed", corpus=corpus, **given).values()
    assert np.array_equal(stored, computed)
    aligned = Job(tmp_path / "align", "align", features=features, **given).ok()
    [path] = read_sequences(aligned / "alignments.hdf").values()
    recording, _, start, _, word = (aligned / "alignments.ctm").read_text().split()[:5]
    assert (recording, word) == ("talk", "ab")
    assert float(start) == pytest.approx(5 + 0.16 * np.argmax(path != 3), abs=0.16)
