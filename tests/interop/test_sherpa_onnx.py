"""The real sherpa-onnx runs exported models, on features that are really Kaldi's."""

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
    texts = own_texts(tmp_path / "own", export, corpus)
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


def own_texts(folder, export, corpus):
    own = Job(folder, "recognize", model=export / "model.onnx", corpus=corpus).ok()
    return [line["text"] for line in read_lines(own / "hypotheses.jsonl")]


STREAMING_LAYERS = [
    {"type": "normalize"},
    {"type": "conv_subsampling", "units": 16, "channels": 4},
    {"type": "conformer", "heads": 2, "kernel_size": 3, "chunk_size": 2, "left_context": 4},
    {"type": "lstm", "units": 16, "bidirectional": False},
]


@pytest.mark.parametrize(
    ("type", "labels", "more"),
    [
        ("ctc", {"type": "words"}, {"weights": "int8", "weights_tolerance": 0.1}),
        # sherpa-onnx would drop a token SIL, and its graphs need the blank first.
        ("ctc", {"type": "list", "labels": ["a", "|", "<pad>", "SIL", "c"]}, {}),
        ("transducer", {"type": "characters"}, {}),
    ],
)
def test_its_offline_and_online_recognisers_find_the_same_words(tmp_path, type, labels, more):
    toy_corpus(tmp_path / "audio", 16, seed=1)
    rows = read_lines(tmp_path / "audio/list.jsonl")
    audio = [samples_of(tmp_path / "audio" / row["audio"]) for row in rows]
    # The online recogniser takes only whole chunks of 8 frames, and one frame must follow the last.
    audio = [np.concatenate([it, it[:300], it[:300]]) for it in audio]
    audio = [it[: len(it) // 640 * 640] for it in audio]
    for row, samples in zip(rows, audio, strict=True):
        write_wav(tmp_path / "audio" / row["audio"], samples)
        row["text"] = row["text"].replace("b", "SIL" if labels["type"] == "list" else "b")
    corpus = write_lines(tmp_path / "audio/list.jsonl", rows)
    params = TRAINING | {"model": {"layers": STREAMING_LAYERS}, "labels": labels, "train": corpus}
    params |= {"loss": LOSS if type == "transducer" else {"type": type}, "learning_rate": 0.01}
    params |= {"front_end": {"type": "log_mel"} | FOR_SHERPA, "num_epochs": 40, "save_interval": 40}
    checkpoint = Job(tmp_path / "train", "train", **params).ok() / "checkpoint.pt"
    given = {"streaming": True, "sherpa_onnx": {"type": type, "chunk_frames": 8}} | more
    export = Job(tmp_path / "export", "onnx_export", checkpoint=checkpoint, **given).ok()
    texts = own_texts(tmp_path / "own", export, corpus)
    assert sum(text == row["text"] for text, row in zip(texts, rows, strict=True)) >= 10

    files = export.value("report")["sherpa_onnx"] | {"tokens": str(export / "tokens.txt")}
    offline, online = str(export / "encoder.onnx"), str(export / "streaming_encoder.onnx")
    if type == "ctc":
        offline = sherpa_onnx.OfflineRecognizer.from_zipformer_ctc(model=offline, **files)
        online = sherpa_onnx.OnlineRecognizer.from_zipformer2_ctc(model=online, **files)
    else:
        files |= {"decoder": str(export / "predictor.onnx"), "joiner": str(export / "joiner.onnx")}
        offline = sherpa_onnx.OfflineRecognizer.from_transducer(encoder=offline, **files)
        online = sherpa_onnx.OnlineRecognizer.from_transducer(encoder=online, **files)
    streams = [offline.create_stream() for _ in rows]
    for stream, samples in zip(streams, audio, strict=True):
        stream.accept_waveform(8000, samples)
    offline.decode_streams(streams)
    assert [" ".join(stream.result.text.split()) for stream in streams] == texts

    streams = [online.create_stream() for _ in rows]
    for stream, samples in zip(streams, audio, strict=True):
        # Mirrored, as Kaldi's last frames are, so that all frames are the same as ours.
        stream.accept_waveform(8000, np.concatenate([samples, samples[:-161:-1]]))
        stream.input_finished()
    online.decode_stream(streams[0])  # So that a batch has streams at different places.
    while ready := [stream for stream in streams if online.is_ready(stream)]:
        online.decode_streams(ready)
    assert [" ".join(online.get_result(stream).split()) for stream in streams] == texts


def test_what_it_cannot_run_is_refused(tmp_path):
    corpus = toy_corpus(tmp_path / "audio", 4, seed=1)
    layers = [{"type": "stack", "frames": 3}, {"type": "transformer", "heads": 2, "causal": True}]
    params = TRAINING | {"model": {"layers": layers}, "train": corpus}
    params["front_end"] = {"type": "log_mel"} | FOR_SHERPA
    checkpoint = Job(tmp_path / "train", "train", **params).ok() / "checkpoint.pt"
    for name, sherpa, says in [
        ("type", {}, "write `sherpa_onnx: {type: ctc}`"),
        ("chunks", {"type": "ctc", "chunk_frames": 16}, "must be a multiple of 3"),
        ("growth", {"type": "ctc"}, "'layers.1.blocks.0.attention.keys' grows"),
    ]:
        given = {"checkpoint": checkpoint, "streaming": True, "sherpa_onnx": sherpa}
        assert says in Job(tmp_path / name, "onnx_export", **given).error()

    (tmp_path / "codes").write_text("#version: 0.2\na b</w>\n")
    (tmp_path / "vocab").write_text("a 3\nb 2\nc 1\n")
    labels = {"type": "subword_nmt", "codes": tmp_path / "codes", "vocab": tmp_path / "vocab"}
    checkpoint = (
        Job(tmp_path / "bpe", "train", **params | {"labels": labels}).ok() / "checkpoint.pt"
    )
    job = Job(
        tmp_path / "pieces", "onnx_export", checkpoint=checkpoint, sherpa_onnx={"type": "ctc"}
    )
    assert "cannot join pieces that end in @@" in job.error()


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
