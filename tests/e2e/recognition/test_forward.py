"""The kind `forward`, and recognition from what it stores."""

import re

import numpy as np
import pytest
import torch
from by_hand import Job, read_lines, write_lines
from corpora.test_audio import FORMATS, encode, speech
from hdf_files import read_sequences
from toy_audio import LOG_MEL, MEL, TRAINING, toy_corpus

FUNCTIONS = """
import numpy as np

def best(scores, labels):
    return scores.argmax(1) * (labels[-1] == "<blank>")

def summary(scores, id, factor):
    return np.array([len(scores) * factor, float(id), scores.exp().sum()])

def ragged(scores):
    return scores[:, 0]

def broken(scores):
    return 1 / 0

def nothing(scores):
    pass
"""


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    corpus = toy_corpus(folder / "data", 70, 1)
    job = Job(folder / "train", "train", **TRAINING, train=corpus, front_end=LOG_MEL, num_epochs=5)
    return {"checkpoint": job.ok() / "checkpoint.pt", "corpus": corpus}


def read_hdf(job):
    return read_sequences(job.ok() / "scores.hdf")


def transformed(folder, given, name, **args):
    folder.mkdir()
    (folder / "mine.py").write_text(FUNCTIONS)
    transform = {"python": f"{folder}/mine.py:{name}", "args": args}
    return Job(folder, "forward", **given, transform=transform)


def test_the_scores_are_the_models_log_probabilities_in_the_datas_order(tmp_path, given):
    features = Job(tmp_path / "mel", "features", corpus=given["corpus"], **MEL).ok() / "features"
    params = TRAINING | {"train": features, "model": {"layers": []}}
    checkpoint = Job(tmp_path / "train", "train", **params).ok() / "checkpoint.pt"
    onnx = Job(tmp_path / "export", "onnx_export", checkpoint=checkpoint).ok() / "model.onnx"
    layer = torch.load(checkpoint)["model"].values()
    frames = torch.from_numpy(np.load(features / "frames.npy"))
    expected = torch.nn.functional.linear(frames, *layer).log_softmax(1)
    entries = read_lines(features / "manifest.jsonl")
    for name, path in (("checkpoint", checkpoint), ("model", onnx)):
        found = read_hdf(Job(tmp_path / name, "forward", features=features, **{name: path}))
        assert [(id, len(it)) for id, it in found.items()] == [
            (it["id"], it["frames"]) for it in entries
        ]
        np.testing.assert_allclose(np.concatenate(list(found.values())), expected, atol=1e-4)


@pytest.mark.parametrize("search", [{"type": "greedy"}, {"type": "beam", "size": 3}])
def test_stored_scores_are_recognised_like_the_model(tmp_path, given, search):
    scores = Job(tmp_path / "forward", "forward", **given).ok() / "scores.hdf"
    found = []
    for scale in (0, 10):
        more = {"search": search, "prior_scale": scale}
        jobs = [
            Job(tmp_path / f"a{scale}", "recognize", **given, **more, prior_corpus=given["corpus"]),
            Job(tmp_path / f"b{scale}", "recognize", scores=scores, **more, prior_scores=scores),
        ]
        direct, stored = (read_lines(job.ok() / "hypotheses.jsonl") for job in jobs)
        assert stored == direct
        found.append(stored)
    assert found[0] != found[1]


def test_a_function_decides_what_is_stored(tmp_path, given):
    jobs = [
        Job(tmp_path / "plain", "forward", **given),
        transformed(tmp_path / "best", given, "best"),
        transformed(tmp_path / "summary", given, "summary", factor="2"),
    ]
    scores, best, summary = map(read_hdf, jobs)
    assert list(scores) == list(best) == list(summary)
    for id, own in scores.items():
        assert best[id].ndim == 1 and list(best[id]) == list(own.argmax(1))
        np.testing.assert_allclose(summary[id], [[2 * len(own), int(id), len(own)]], rtol=1e-5)
    refused = Job(tmp_path / "refused", "recognize", scores=jobs[2] / "scores.hdf")
    assert "does not say what its values stand for" in refused.error()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("broken", r"for '\d+'.*ZeroDivisionError(.|\n)*mine.py.*14"),
        ("ragged", "only the number of frames may vary"),
        ("nothing", "returns a NoneType"),
        ("absent", "has no function or class 'absent'"),
        ("summary", "missing a required argument: 'factor'"),
    ],
)
def test_a_functions_fault_is_named(tmp_path, given, name, message):
    job = transformed(tmp_path / "job", given, name)
    job.error()
    assert re.search(message, job.events("error")[0]["message"])
    assert not list(job.folder.glob("*scores*"))


def test_any_segment_of_any_recording_is_read_as_features_reads_it(tmp_path, given):
    random = np.random.default_rng(0)
    rows = []
    for ending in FORMATS:
        seconds = 40 if ending in ("ogg", "opus", "mp3") else 5
        content = encode(tmp_path / f"a.{ending}", speech(seconds), ending)
        names = {f"a.{ending}": seconds}
        if ending in ("ogg", "opus", "mp3", "flac"):
            stereo = np.stack([speech(6, seed=1), speech(6, seed=2)], 1)
            encode(tmp_path / f"stereo.{ending}", stereo, ending, rate=48000)
            (tmp_path / f"twice.{ending}").write_bytes(2 * content)
            rows.append({"audio": f"twice.{ending}", "start": seconds - 0.2, "duration": 0.5})
            rows.append({"audio": f"stereo.{ending}", "start": 1.2, "channel": 1})
            names[f"twice.{ending}"] = 2 * seconds
        for name, length in names.items():
            starts = [0, length - 0.3, *random.uniform(0, length - 0.3, 6)]
            rows += [{"audio": name, "start": start, "duration": 0.3} for start in starts]
    rows = [row | {"id": f"{row['audio']}@{row['start']}"} for row in rows]
    manifest = write_lines(tmp_path / "list.jsonl", rows)
    corpus = Job(tmp_path / "corpus", "corpus", manifest=manifest).ok() / "corpus"
    features = Job(tmp_path / "mel", "features", corpus=corpus, **MEL).ok() / "features"
    params = TRAINING | {"train": given["corpus"], "front_end": LOG_MEL, "model": {"layers": []}}
    checkpoint = Job(tmp_path / "train", "train", **params).ok() / "checkpoint.pt"
    expected = read_hdf(Job(tmp_path / "a", "forward", checkpoint=checkpoint, features=features))
    for name, source in (("b", corpus), ("c", manifest)):
        found = read_hdf(Job(tmp_path / name, "forward", checkpoint=checkpoint, corpus=source))
        assert len(found) == len(rows)
        for id, scores in expected.items():
            np.testing.assert_allclose(found[id], scores, atol=1e-4, err_msg=id)


@pytest.mark.parametrize("ending", ["ogg", "opus", "mp3", "flac"])
def test_a_late_segment_is_read_without_what_comes_before_it(tmp_path, given, ending):
    content = encode(tmp_path / "long", speech(40), ending)
    manifest = write_lines(tmp_path / "list.jsonl", [{"audio": "long", "start": 38}])
    corpus = Job(tmp_path / "corpus", "corpus", manifest=manifest).ok() / "corpus"
    expected = read_hdf(Job(tmp_path / "whole", "forward", **given | {"corpus": corpus}))
    with open(corpus / "audio.zip", "r+b") as archive:
        archive.seek(len(content) // 5)
        archive.write(bytes(len(content) // 5))
    found = read_hdf(Job(tmp_path / "damaged", "forward", **given | {"corpus": corpus}))
    np.testing.assert_equal(found, expected)


def test_an_experiment_finds_the_function_and_follows_its_edits(cairn, given):
    inputs = {name: {"path": str(path)} for name, path in given.items()}
    params = {name: f"${name}" for name in given}
    params["transform"] = {"python": "mine.py:summary", "args": {"factor": 0}}
    file = cairn.experiment({"forward": {"kind": "forward", "with": params}}, inputs=inputs)
    for edited, first in ((FUNCTIONS, 0), (FUNCTIONS.replace("* factor", "* factor + 7"), 7)):
        cairn.write("mine.py", edited)
        cairn("run", file)
        assert read_sequences(cairn.path("forward.scores"))["0"][0, 0] == first
