"""onnx_export with float16 and int8 weights."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from by_hand import Job, read_lines, toy_speech, write_features
from streams import stream
from toy_models import COMMON

DEV = toy_speech(12, seed=2)
LAYERS = [
    {"type": "stack", "frames": 3},
    {"type": "linear", "units": 192, "activation": "relu"},
    {"type": "linear", "units": 192, "activation": "relu"},
    {"type": "lstm", "units": 32, "bidirectional": False},
]
TRANSDUCER = {"type": "transducer", "predictor": {"units": 32}, "joiner": {"units": 32}}


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    return write_features(tmp_path_factory.mktemp("data") / "dev", DEV)


def train(folder, **more):
    params = COMMON | {"model": {"layers": LAYERS}, "num_epochs": 20, "save_interval": 20}
    params |= {"train": write_features(folder / "data", toy_speech(40, seed=1))}
    params |= {"labels": {"type": "characters"}, "learning_rate": 0.005}
    return Job(folder / "train", "train", **params | more).ok() / "checkpoint.pt"


@pytest.fixture(scope="module")
def ctc(tmp_path_factory):
    return train(tmp_path_factory.mktemp("ctc"))


def word_error_rate(folder, dev, **model):
    found = Job(folder / "recognize", "recognize", **model, features=dev).ok() / "hypotheses.jsonl"
    assert len(read_lines(found)) == len(DEV)
    return Job(folder / "score", "score", reference=dev, hypotheses=found).ok().value("wer")


@pytest.mark.parametrize(("weights", "share"), [("float16", 0.5), ("int8", 0.25)])
def test_both_rates_are_those_of_recognize(tmp_path, ctc, dev, weights, share):
    given = {"checkpoint": ctc, "weights": weights, "dev_features": dev, "streaming": True}
    job = Job(tmp_path / "export", "onnx_export", **given).ok()
    report = job.value("report")["weights"]
    assert report["full_wer"] == pytest.approx(word_error_rate(tmp_path / "a", dev, checkpoint=ctc))
    small = word_error_rate(tmp_path / "b", dev, model=job / "model.onnx")
    assert report["wer"] == pytest.approx(small) and small < 50
    weight_bytes = 4 * sum(it.numel() for it in torch.load(ctc)["model"].values())
    size = (job / "model.onnx").stat().st_size
    assert report["files"]["model.onnx"]["bytes"] == size < (share + 0.06) * weight_bytes
    model, streaming = (onnxruntime.InferenceSession(job / it) for it in report["files"])
    frames = DEV["toy-2-0"][0]
    expected = model.run(None, {"features": frames[None], "lengths": [len(frames)]})[0][0]
    np.testing.assert_allclose(np.concatenate(stream(streaming, frames, 2)), expected, atol=0.01)


def test_all_files_of_a_transducer_shrink_and_stay_together(tmp_path, dev):
    given = {"checkpoint": train(tmp_path, loss=TRANSDUCER), "weights": "int8", "dev_features": dev}
    job = Job(tmp_path / "export", "onnx_export", **given).ok()
    report = job.value("report")["weights"]
    assert sorted(report["files"]) == ["joiner.onnx", "model.onnx", "predictor.onnx"]
    assert all(it["bytes"] < it["full_bytes"] for it in report["files"].values())
    assert report["wer"] == pytest.approx(word_error_rate(tmp_path, dev, model=job / "model.onnx"))


def test_a_loss_of_words_fails_the_job(tmp_path, ctc, dev):
    # One unit is always off, and its huge weights leave int8 no room for those of the others.
    saved = torch.load(ctc)
    saved["model"]["layers.1.weight"][0], saved["model"]["layers.1.bias"][0] = 0, -1
    saved["model"]["layers.2.weight"][:, 0] = 1e5
    torch.save(saved, tmp_path / "fragile.pt")

    def export(name, **more):
        params = {"checkpoint": tmp_path / "fragile.pt", "weights": "int8"} | more
        return Job(tmp_path / name, "onnx_export", **params)

    assert "with int8, but `max_wer_increase` is 0.5" in export("a", dev_features=dev).error()
    report = export("b", dev_features=dev, max_wer_increase=1000).ok().value("report")["weights"]
    assert report["wer"] > report["full_wer"] + 30 and report["changed_utterances"] > 5
    assert "has a relative error of" in export("c", weights_tolerance=0.1).error()
    kept = export("d", dev_features=dev, keep_weights=["layers.2"]).ok()
    names = [it.name for it in onnx.load(kept / "model.onnx").graph.initializer]
    assert {it[:8] for it in names if it.endswith(".int8")} == {"layers.1", "layers.3"}
    assert (
        "no weight or layer 'layers.7'"
        in export("e", dev_features=dev, keep_weights=["layers.7"]).error()
    )
    half = export("f", weights="float16").ok()
    assert "too large for float16" in half.value("report")["weights"]["unfit"]["layers.2.weight"]
    assert "warning: the weight 'layers.2.weight' keeps its type" in half.log


def test_dev_data_that_could_show_no_loss_is_refused(tmp_path, ctc):
    other = write_features(
        tmp_path / "dev", {id: (it[0], "no such words") for id, it in DEV.items()}
    )
    job = Job(
        tmp_path / "export", "onnx_export", checkpoint=ctc, weights="int8", dev_features=other
    )
    assert "even the full model has a word error rate of 100.00%" in job.error()


def test_a_module_of_ones_own(tmp_path):
    (tmp_path / "net.py").write_text("import torch\ndef build(): return torch.nn.Linear(64, 64)")
    torch.save(torch.nn.Linear(64, 64).state_dict(), tmp_path / "weights.pt")
    job = Job(
        tmp_path / "export",
        "onnx_export",
        checkpoint=tmp_path / "weights.pt",
        model={"python": f"{tmp_path}/net.py:build"},
        inputs=[{"name": "x", "shape": ["batch", "64"]}],
        weights="int8",
    ).ok()
    assert 0 < job.value("report")["weights"]["relative_error"] < 0.01
    assert (job / "model.onnx").stat().st_size < 64 * 64 * 1.5


@pytest.mark.parametrize(
    ("params", "says"),
    [
        ({"weights": "int8"}, "int8 can cost words, so give `dev_corpus`"),
        ({"dev_features": "f"}, "dev_features: needs `weights"),
        ({"weights": "float16", "max_wer_increase": 1}, "needs `dev_corpus` or `dev_features`"),
        ({"sherpa_onnx": {"chunk_frames": 8}}, "needs `streaming: true`"),
        ({"sherpa_onnx": {"type": "ctc", "max_labels_per_frame": 2}}, "only for a transducer"),
        ({"streaming": True, "returnn_config": "c"}, "to_streaming_onnx"),
    ],
)
def test_what_would_be_unsafe_or_ignored_is_refused_ahead(cairn, params, says):
    cairn.write("file", "")
    given = {key: "$file" if it in ("f", "c") else it for key, it in params.items()}
    jobs = {"export": {"kind": "onnx_export", "with": {"checkpoint": "$file"} | given}}
    file = cairn.write("e.yaml", json.dumps({"inputs": {"file": {"path": "file"}}, "jobs": jobs}))
    assert says in cairn("plan", file, status=None).stderr
