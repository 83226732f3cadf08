"""Rotary positions and limited attention in the Conformer and the Transformer, and CTC within."""

import numpy as np
import onnxruntime
import pytest
import torch
from by_hand import Job, toy_speech, write_features
from reference_attention import Model, assert_accelerator_equals_cpu, assert_updates_equal_pytorch

# Slow speech has several of the CPU kernel's bands of queries.
TRAIN = {id: (frames.repeat(4, 0), text) for id, (frames, text) in toy_speech(7, seed=1).items()}
DEV = toy_speech(4, seed=2)
FIRST = {"type": "conv_subsampling", "units": 8, "channels": 2, "convolutions": 1}
CONFORMER = {"type": "conformer", "heads": 2, "kernel_size": 5, "expansion": 1, "dropout": 0}
TRANSFORMER = {"type": "transformer", "heads": 2, "expansion": 2, "dropout": 0}
ROTARY = CONFORMER | {"positions": "rotary"}
# With how many input frames each takes at once.
MODELS = {
    "whole": (None, [ROTARY, TRANSFORMER, TRANSFORMER | {"positions": "sinusoidal"}]),
    "causal": (
        2,
        [
            CONFORMER | {"causal": True},
            ROTARY | {"causal": True, "left_context": 0},
            TRANSFORMER | {"causal": True},
            TRANSFORMER | {"causal": True, "left_context": 3},
        ],
    ),
    "chunked": (
        10,
        [
            CONFORMER | {"chunk_size": 5, "left_context": 7},
            ROTARY | {"chunk_size": 5},
            TRANSFORMER | {"chunk_size": 5, "left_context": 2},
        ],
    ),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return {
        "train": write_features(folder / "train", TRAIN),
        "dev": write_features(folder / "dev", DEV),
    }


@pytest.mark.parametrize("name", MODELS)
def test_updates_and_the_export_equal_pytorch_and_see_no_further(tmp_path, data, name):
    at_once, layers = MODELS[name]
    params = data | {"model": {"layers": [FIRST, *layers]}}
    job = assert_updates_equal_pytorch(tmp_path, params, TRAIN.values(), DEV.values())
    exported = Job(tmp_path / "export", "onnx_export", checkpoint=job / "checkpoint.pt").ok()
    session = onnxruntime.InferenceSession(exported / "model.onnx")
    model = Model(job / "checkpoint.pt")
    # The second row has other frames from the 30th on. The third ends there, and noise pads it.
    frames = np.random.default_rng(1).standard_normal((3, 70, 6), "float32")
    frames[:, :30] = frames[0, :30]
    logits = session.run(None, {"features": frames, "lengths": np.array([70, 70, 30])})[0]
    alone = model.output(model.encode(torch.from_numpy(frames[0, :30]))[0]).detach()
    np.testing.assert_allclose(logits[2, :15], alone, atol=1e-5)
    assert np.isfinite(logits).all()
    changes = np.abs(logits[0] - logits[1]).max(1) > 1e-6
    assert changes.argmax() == (15 if at_once else 0)
    if at_once:
        np.testing.assert_allclose(logits[0, :15], alone, atol=1e-5)
        frames[1, :34] = frames[0, :34]
        logits = session.run(None, {"features": frames, "lengths": np.array([70, 70, 70])})[0]
        changes = np.abs(logits[0] - logits[1]).max(1) > 1e-6
        assert changes.argmax() == 34 // at_once * at_once // 2


def test_the_accelerator_gives_the_cpus_results(tmp_path):
    layers = [FIRST, *(layer for _, layers in MODELS.values() for layer in layers)]
    # The second batch has 17 sequences, and so a row of padding.
    sequences = toy_speech(37, seed=1)
    params = {"train": write_features(tmp_path / "data", sequences), "model": {"layers": layers}}
    params["batch"] = {"max_sequences": 20, "sort_window": 37}
    assert_accelerator_equals_cpu(tmp_path, params)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (ROTARY | {"heads": 8}, "must be even in each of its 8 heads, for rotary positions"),
        (TRANSFORMER | {"heads": 3, "positions": "sinusoidal"}, "divisible by its 3 heads"),
    ],
)
def test_a_width_that_does_not_suit_the_heads_is_refused(tmp_path, data, layer, message):
    assert message in Job(tmp_path, "train", **data, model={"layers": [FIRST, layer]}).error()
