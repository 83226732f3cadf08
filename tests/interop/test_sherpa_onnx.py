"""The real sherpa-onnx runs an exported transducer, on features that are really Kaldi's."""

import subprocess
import sys
import wave

import numpy as np
import pytest
import torch
from by_hand import Job, features_of, read_lines, write_lines, write_wav
from toy_audio import MEL, TRAINING, toy_corpus

sherpa_onnx = pytest.importorskip("sherpa_onnx")
kaldi = pytest.importorskip("torchaudio.compliance.kaldi")

FOR_SHERPA = MEL | {"convention": "kaldi", "min_frequency": 20, "max_frequency": 3600}
LOSS = {"type": "transducer", "predictor": {"units": 8}, "joiner": {"units": 24}}
FILES = ("encoder.onnx", "predictor.onnx", "joiner.onnx", "tokens.txt")


def samples_of(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2").astype("float32") / 32768


@pytest.mark.parametrize("rate", [8000, 16000, 22050])
def test_the_features_are_torchaudios(tmp_path, rate):
    noise = np.random.default_rng(rate).uniform(-0.2, 0.4, rate // 3)
    path = write_wav(tmp_path / "a.wav", np.concatenate([noise, np.zeros(999), noise]), rate)
    settings = FOR_SHERPA | {"sample_rate": rate, "num_mels": 40, "max_frequency": rate / 2 - 400}
    manifest = write_lines(tmp_path / "list", [{"audio": "a.wav"}])
    expected = kaldi.fbank(
        torch.from_numpy(samples_of(path)).double()[None],
        sample_frequency=rate,
        num_mel_bins=40,
        high_freq=-400,
        snip_edges=False,
    )
    found = features_of(tmp_path / "job", manifest, **settings)["a"]
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("stack", "more"),
    [
        # A frame of this model has a whole word, and the space after it.
        (16, {"labels": {"type": "characters"}}),
        (4, {"loss": LOSS | {"pruning": {"warmup_steps": 20}}}),
        (4, {"labels": {"type": "list", "labels": ["a", "|", "<pad>", "b", "c"]}}),
    ],
)
def test_it_finds_the_same_words(tmp_path, stack, more):
    corpus = toy_corpus(tmp_path / "audio", 16, seed=1)
    layers = [{"type": "stack", "frames": stack}, {"type": "layer_norm"}]
    params = TRAINING | {"model": {"layers": [*layers, {"type": "lstm", "units": 12}]}}
    params |= {"loss": LOSS, "num_epochs": 40, "save_interval": 40} | more
    front_end = {"type": "log_mel"} | FOR_SHERPA
    job = Job(tmp_path / "train", "train", **params, train=corpus, front_end=front_end).ok()
    checkpoint = job / "checkpoint.pt"
    export = Job(tmp_path / "export", "onnx_export", checkpoint=checkpoint, sherpa_onnx={}).ok()
    own = Job(tmp_path / "own", "recognize", model=export / "model.onnx", corpus=corpus).ok()
    texts = [line["text"] for line in read_lines(own / "hypotheses.jsonl")]
    rows = read_lines(tmp_path / "audio/list.jsonl")
    assert sum(text == row["text"] for text, row in zip(texts, rows, strict=True)) >= 10

    recognizer = sherpa_onnx.OfflineRecognizer.from_transducer(
        *(str(export / name) for name in FILES),
        **export.value("report")["sherpa_onnx"],
        model_type="",  # So that it goes by the metadata.
    )
    streams = [recognizer.create_stream() for _ in rows]
    for stream, row in zip(streams, rows, strict=True):
        stream.accept_waveform(8000, samples_of(tmp_path / "audio" / row["audio"]))
    recognizer.decode_streams(streams)
    assert [" ".join(stream.result.text.split()) for stream in streams] == texts


DECODE = """
import sys, sherpa_onnx
recognizer = sherpa_onnx.OfflineRecognizer.from_transducer(*sys.argv[1:], 1, 8000, 12)
stream = recognizer.create_stream()
stream.accept_waveform(8000, [0.1] * 8000)
recognizer.decode_stream(stream)
"""


@pytest.mark.parametrize(("is_stored", "says"), [(True, "vocab_size"), (False, "samples")])
def test_it_rejects_a_model_of_other_features(tmp_path, is_stored, says):
    data = {"train": toy_corpus(tmp_path / "audio", 4, seed=1)}
    if is_stored:
        data["train"] = (
            Job(tmp_path / "f", "features", corpus=data["train"], **MEL).ok() / "features"
        )
    else:
        data["front_end"] = {"type": "log_mel"} | MEL
    checkpoint = (
        Job(tmp_path / "train", "train", **TRAINING, **data, loss=LOSS).ok() / "checkpoint.pt"
    )
    export = Job(tmp_path / "export", "onnx_export", checkpoint=checkpoint).ok()
    assert "{convention: kaldi, max_frequency: 3600, min_frequency: 20}" in export.log
    files = [export / name for name in ("model.onnx", *FILES[1:])]
    done = subprocess.run([sys.executable, "-c", DECODE, *files], capture_output=True, text=True)
    assert done.returncode != 0 and says in done.stderr
