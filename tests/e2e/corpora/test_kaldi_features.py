"""`convention: kaldi` gives the same frames everywhere. tests/interop has torchaudio check them."""

import numpy as np
import onnxruntime
import pytest
import torch
from by_hand import STAND_IN, Job, features_of, write_lines, write_wav
from toy_audio import MEL, TRAINING, toy_corpus

KALDI = MEL | {"convention": "kaldi"}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return toy_corpus(tmp_path_factory.mktemp("audio") / "train", 9, seed=1)


def weights_of(job):
    return torch.load(job.ok() / "checkpoint.pt")["model"]


def test_features_and_both_front_ends_train_alike(tmp_path, corpus):
    features = Job(tmp_path / "features", "features", corpus=corpus, **KALDI).ok() / "features"
    expected = weights_of(Job(tmp_path / "stored", "train", **TRAINING, train=features))
    params = TRAINING | {"train": corpus, "front_end": {"type": "log_mel"} | KALDI}
    on_cpu = weights_of(Job(tmp_path / "cpu", "train", **params))
    torch.testing.assert_close(on_cpu, expected, atol=0, rtol=0)
    variables = STAND_IN | {"XDG_CACHE_HOME": tmp_path}
    on_gpu = weights_of(Job(tmp_path / "gpu", "train", **params, gpu=1, env=variables))
    torch.testing.assert_close(on_gpu, expected, atol=2e-4, rtol=2e-4)


def test_the_onnx_model_mirrors_each_row_at_its_own_end(tmp_path, corpus):
    params = {"train": corpus, "front_end": {"type": "log_mel"} | KALDI, "model": {"layers": []}}
    job = Job(tmp_path / "train", "train", **TRAINING | params)
    layer = {name: it.numpy() for name, it in weights_of(job).items()}
    export = Job(tmp_path / "export", "onnx_export", checkpoint=job / "checkpoint.pt")
    samples = (np.random.default_rng(0).integers(-3000, 9000, (5, 900)) / 32768).astype("float32")
    lengths = np.array([839, 840, 7, 119, 120])
    own = [row[:length] for row, length in zip(samples, lengths, strict=True)]
    rows = [{"audio": str(write_wav(tmp_path / f"{i}.wav", it))} for i, it in enumerate(own)]
    frames = features_of(tmp_path / "mel", write_lines(tmp_path / "list", rows), **KALDI).values()
    session = onnxruntime.InferenceSession(export.ok() / "model.onnx")
    batch = session.run(None, {"samples": samples, "lengths": lengths})
    assert list(batch[1]) == [10, 11, 1, 1, 2]
    for row, expected in enumerate(frames):
        alone = session.run(None, {"samples": own[row][None], "lengths": lengths[row, None]})
        wanted = expected @ layer["output.weight"].T + layer["output.bias"]
        for logits in (batch[0][row], alone[0][0]):
            np.testing.assert_allclose(logits[: len(wanted)], wanted, atol=1e-4)


def test_a_model_refuses_features_of_the_other_convention(tmp_path, corpus):
    both = [
        Job(tmp_path / name, "features", corpus=corpus, **MEL, convention=name).ok() / "features"
        for name in ("plain", "kaldi")
    ]
    for i, (own, other) in enumerate([both, both[::-1]]):
        checkpoint = Job(tmp_path / f"{i}", "train", **TRAINING, train=own).ok() / "checkpoint.pt"
        job = Job(tmp_path / f"recognize{i}", "recognize", checkpoint=checkpoint, features=other)
        assert f'computed with convention "{other.parent.name}"' in job.error()
