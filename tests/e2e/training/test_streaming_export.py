"""onnx_export with `streaming`. The job checks itself; these tests use its file as a user would."""

import numpy as np
import onnxruntime
import pytest
from by_hand import Job, toy_speech, write_features
from streams import first_states, stream
from toy_audio import LOG_MEL, toy_corpus
from toy_models import COMMON

LSTM = {"type": "lstm", "units": 6, "bidirectional": False}
LINEAR = {"type": "linear", "units": 8, "activation": "tanh"}
CONFORMER = {"type": "conformer", "heads": 2, "kernel_size": 5}
TRANSFORMER = {"type": "transformer", "heads": 2}
# The layers, and how many input frames they work on together.
MODELS = {
    "recurrent": ([{"type": "normalize"}, {"type": "stack", "frames": 3}, LSTM, LSTM], 3),
    "chunked": (
        [
            {"type": "conv_subsampling", "units": 8, "channels": 3, "convolutions": 1},
            CONFORMER | {"blocks": 2, "chunk_size": 2, "left_context": 5, "conv_norm": "batch"},
            TRANSFORMER | {"chunk_size": 3, "left_context": 0},
            {"type": "batch_norm"},
        ],
        12,
    ),
    "causal": (
        [
            LINEAR,
            CONFORMER | {"causal": True, "positions": "rotary", "left_context": 4},
            TRANSFORMER | {"causal": True, "positions": "sinusoidal"},
            {"type": "stack", "frames": 2},
            CONFORMER | {"causal": True, "kernel_size": 1, "left_context": 2000},
            TRANSFORMER | {"causal": True, "left_context": 3},
        ],
        2,
    ),
}


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    return write_features(tmp_path_factory.mktemp("data") / "train", toy_speech(8, seed=1))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return toy_corpus(tmp_path_factory.mktemp("data") / "audio", 4, seed=1)


def export(folder, layers, **params):
    job = Job(folder / "train", "train", **COMMON, model={"layers": layers}, **params).ok()
    return Job(folder / "export", "onnx_export", checkpoint=job / "checkpoint.pt", streaming=True)


def sessions(job):
    return (onnxruntime.InferenceSession(job / f"{it}.onnx") for it in ("model", "streaming"))


def whole(session, items):
    return session.run(None, {session.get_inputs()[0].name: items[None], "lengths": [len(items)]})[
        0
    ]


@pytest.mark.parametrize("name", MODELS)
def test_any_chunks_give_what_the_whole_does(tmp_path, features, name):
    layers, block = MODELS[name]
    job = export(tmp_path, layers, train=features).ok()
    assert job.value("report")["streaming"]["block"] == block
    model, streaming = sessions(job)
    random = np.random.default_rng(0)
    for length, size in [(1, 1), (block, block), (29, 1), (61, 7), (300, 64)]:
        frames = random.normal(1, 1, (length, 6)).astype("float32")
        outputs = stream(streaming, frames, size)
        np.testing.assert_allclose(np.concatenate(outputs), whole(model, frames)[0], atol=1e-4)
    # Nothing is kept back longer than the layers need.
    counts = [len(it) for it in stream(streaming, frames[: 2 * block + 1], 1)]
    assert [i + 1 for i, count in enumerate(counts) if count] == [block, 2 * block, 2 * block + 1]
    given = {"features": frames[None, :4], "lengths": [5], "last": [False]}
    with pytest.raises(Exception, match="requires lengths within the chunk"):
        streaming.run(None, given | first_states(streaming))


@pytest.mark.parametrize(
    ("front_end", "stack", "more"),
    [
        (LOG_MEL, 2, {}),
        (LOG_MEL | {"convention": "kaldi"}, 2, {"loss": {"type": "transducer"}}),
        (LOG_MEL | {"convention": "kaldi", "window": 0.02, "hop": 0.0251}, 1, {}),
        ({"type": "waveform", "sample_rate": 8000, "normalize": "none"}, 200, {}),
    ],
)
def test_a_front_end_streams_too(tmp_path, corpus, front_end, stack, more):
    layers = [{"type": "stack", "frames": stack}, {"type": "layer_norm"}, LSTM]
    job = export(tmp_path, layers, train=corpus, front_end=front_end, **more).ok()
    model, streaming = sessions(job)
    random = np.random.default_rng(0)
    lengths = [1, 39, 40, 119, 120, 199, 200, 201, 280, *random.integers(300, 3000, 12)]
    for length in lengths:
        samples = random.normal(0, 0.1, length).astype("float32")
        outputs = stream(streaming, samples, random.integers(30, 500))
        np.testing.assert_allclose(np.concatenate(outputs), whole(model, samples)[0], atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "says"),
    [
        ({"type": "lstm", "units": 4}, "train it with `bidirectional: false`"),
        (CONFORMER, "train it with `causal: true` or a `chunk_size`"),
        (TRANSFORMER | {"chunk_size": 5000}, "a `chunk_size` of at most 1024"),
    ],
)
def test_a_layer_that_looks_ahead_is_named(tmp_path, features, layer, says):
    error = export(tmp_path, [LINEAR, layer], train=features).error()
    assert "streaming: model.layers[1]: " in error and says in error


def test_a_front_end_that_needs_the_whole_utterance_is_refused(tmp_path, corpus):
    error = export(
        tmp_path, [LSTM], train=corpus, front_end=LOG_MEL | {"normalize": "mean"}
    ).error()
    assert "`front_end` is normalised over each whole utterance" in error
