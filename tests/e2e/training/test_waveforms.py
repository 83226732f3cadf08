"""Training, recognising and exporting with a front end, from a corpus's waveforms."""

import shutil
import signal
import zipfile

import numpy as np
import onnxruntime
import pytest
import torch
from by_hand import Attempts, Job, features_of, read_lines, read_scores, write_lines, write_wav
from harness import eventually
from toy_audio import LOG_MEL, MEL, TRAINING, WAVEFORM_LAYERS, toy_corpus

from .test_accelerator import assert_same_training, on_gpus, outputs, steps_of

SPEEDS = [0.9, 1.0, 1.1]
MODULES = """
import torch
from torch import nn

class Strided(nn.Module):
    def __init__(self, num_outputs):
        super().__init__()
        self.conv, self.out = nn.Conv1d(1, 8, 160, stride=80), nn.Linear(8, num_outputs)

    def forward(self, samples, lengths):
        assert samples.dim() == 2
        return self.out(self.conv(samples[:, None]).abs().mT), (lengths - 160) // 80 + 1

class Framewise(nn.Module):
    def __init__(self, input_dim, num_outputs):
        super().__init__()
        self.conv = nn.Conv1d(input_dim, num_outputs, 3)

    def forward(self, frames, lengths):
        if frames.shape[1] < 5:
            frames = 2 * frames
        return self.conv(frames.mT / 10).mT, lengths - 2
"""


@pytest.fixture(scope="module")
def audio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audio")
    return {"train": toy_corpus(folder / "train", 24, 1), "dev": toy_corpus(folder / "dev", 6, 2)}


@pytest.fixture(scope="module")
def stored(tmp_path_factory, audio):
    folder = tmp_path_factory.mktemp("stored")
    jobs = {name: Job(folder / name, "features", corpus=it, **MEL) for name, it in audio.items()}
    return {name: job.ok() / "features" for name, job in jobs.items()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, audio):
    params = TRAINING | audio | {"front_end": LOG_MEL, "speed_perturbation": SPEEDS}
    return Job(tmp_path_factory.mktemp("trained"), "train", **params, num_epochs=25).ok()


def weights(job):
    return torch.load(job / "checkpoint.pt")["model"]


def texts(path):
    return {line["id"]: line["text"] for line in read_lines(path)}


@pytest.mark.parametrize("normalize", ["none", "mean_variance"])
def test_a_corpus_trains_to_the_bits_of_its_stored_features(tmp_path, audio, normalize):
    mel = MEL | {"normalize": normalize, "sample_rate": 6000, "min_frequency": 60}
    params = TRAINING | {"spec_augment": {}, "batch": {"max_frames": 150}, "num_epochs": 2}
    features = {
        name: Job(tmp_path / name, "features", corpus=it, **mel).ok() / "features"
        for name, it in audio.items()
    }
    expected = Job(tmp_path / "stored", "train", **params, **features).ok()
    job = Job(tmp_path / "waves", "train", **params, **audio, front_end=LOG_MEL | mel).ok()
    torch.testing.assert_close(weights(job), weights(expected), atol=0, rtol=0)
    assert read_scores(job / "learning_rates") == read_scores(expected / "learning_rates")
    assert "measuring" not in job.log


def test_chunks_of_a_corpus_are_those_of_its_features(tmp_path, audio, stored, trained):
    checkpoint = trained / "checkpoint.pt"
    aligned = Job(tmp_path / "align", "align", checkpoint=checkpoint, corpus=audio["train"]).ok()
    params = TRAINING | {"labels": {"type": "alignments", "train": aligned / "alignments.hdf"}}
    params["loss"] = {"type": "cross_entropy", "chunk_size": 8, "chunk_step": 6}
    expected = Job(tmp_path / "stored", "train", **params, train=stored["train"]).ok()
    job = Job(tmp_path / "waves", "train", **params, train=audio["train"], front_end=LOG_MEL).ok()
    torch.testing.assert_close(weights(job), weights(expected), atol=0, rtol=0)


def test_every_source_of_audio_gives_the_same_training(tmp_path, audio):
    corpus = audio["train"]
    without_index = shutil.copytree(corpus, tmp_path / "released")
    (without_index / "index.jsonl").unlink()
    packed = shutil.copytree(corpus, tmp_path / "packed")
    with (
        zipfile.ZipFile(corpus / "audio.zip") as source,
        zipfile.ZipFile(packed / "audio.zip", "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name))
    sources = [corpus, without_index, packed, corpus.parent.parent / "list.jsonl"]
    jobs = [
        Job(tmp_path / f"job{i}", "train", **TRAINING, train=it, front_end=LOG_MEL, cpu=1)
        for i, it in enumerate(sources)
    ]
    assert len({outputs(job.ok())[0] for job in jobs}) == 1
    assert ["measuring the 24" in job.log for job in jobs] == [False, True, True, True]
    assert not list(jobs[1].folder.glob("index*"))


def test_an_edit_of_a_corpus_is_not_hidden_by_its_index(tmp_path, audio, trained):
    corpus = shutil.copytree(audio["dev"], tmp_path / "corpus")
    kept = read_lines(corpus / "manifest.jsonl")[1:3]
    write_lines(corpus / "manifest.jsonl", kept)
    job = Job(tmp_path / "job", "recognize", checkpoint=trained / "checkpoint.pt", corpus=corpus)
    assert list(texts(job.ok() / "hypotheses.jsonl")) == [line["id"] for line in kept]


def test_a_speed_is_the_same_audio_at_another_rate(tmp_path):
    params = TRAINING | {"front_end": LOG_MEL, "num_epochs": 2}
    params["model"] = {"layers": TRAINING["model"]["layers"][1:]}  # Without statistics.
    natural, faster = (toy_corpus(tmp_path / str(it), 8, 1, stated_rate=it) for it in (8000, 8800))
    job = Job(tmp_path / "a", "train", **params, train=natural, speed_perturbation=[1.1])
    expected = Job(tmp_path / "b", "train", **params, train=faster)
    torch.testing.assert_close(weights(job.ok()), weights(expected.ok()), atol=0, rtol=0)


def test_speeds_are_drawn_anew_in_each_epoch_and_spare_the_dev_data(tmp_path, audio):
    params = TRAINING | audio | {"front_end": LOG_MEL, "learning_rate": 0, "num_epochs": 4}
    jobs = [
        Job(tmp_path / str(i), "train", **params, speed_perturbation=speeds)
        for i, speeds in enumerate([[0.8], [0.8, 1.25], [1.25], None])
    ]
    slow, mixed, fast, natural = (read_scores(job.ok() / "learning_rates") for job in jobs)
    losses = [epoch["train_loss_ctc"] for epoch in mixed.values()]
    assert len({round(loss, 3) for loss in losses}) == 4
    assert all(fast[1]["train_loss_ctc"] < loss < slow[1]["train_loss_ctc"] for loss in losses)
    assert mixed[4]["dev_loss_ctc"] == natural[4]["dev_loss_ctc"]


def test_a_stopped_training_ends_with_the_same_bytes_and_two_ranks_agree(tmp_path, audio):
    params = TRAINING | audio | {"front_end": LOG_MEL, "speed_perturbation": SPEEDS}
    params |= {"spec_augment": {}, "num_epochs": 2}
    attempts = Attempts(tmp_path / "broken", params)
    leader = attempts.start(num_epochs=10_000)
    eventually(lambda: "epoch 1/" in leader.log, "an epoch")
    leader.process.terminate()
    assert attempts.collect() == [-signal.SIGTERM]
    epochs = leader.log.count("s training") + 2
    expected = Job(tmp_path / "unbroken", "train", **params | {"num_epochs": epochs}).ok()
    assert outputs(attempts.run(num_epochs=epochs)) == outputs(expected)
    one, two = (Attempts(tmp_path / f"ranks{n}", params, n).run() for n in (1, 2))
    assert_same_training(two, one)


@pytest.mark.parametrize(
    "front_end",
    [
        LOG_MEL,
        LOG_MEL | {"normalize": "mean_variance", "sample_rate": 16000},
        {"type": "waveform", "sample_rate": 8000, "normalize": "mean_variance"},
    ],
)
def test_the_front_end_of_a_gpu_gives_the_cpus_results(tmp_path, audio, stand_in, front_end):
    params = TRAINING | audio | {"front_end": front_end, "speed_perturbation": SPEEDS}
    params |= {"num_epochs": 2, "batch": {"max_sequences": 20}}
    params["train"] = toy_corpus(tmp_path / "data", 37, 3)  # 17 sequences become 18 rows.
    if front_end["type"] == "waveform":
        params["model"] = {"layers": WAVEFORM_LAYERS}
    else:
        params["spec_augment"] = {"max_feature_width": 3}
    expected = Job(tmp_path / "cpu", "train", **params)
    assert_same_training(on_gpus(tmp_path / "gpu", params, stand_in).run(), expected.ok())


def test_the_front_end_does_not_wait_for_a_gpu(tmp_path, stand_in):
    write_wav(tmp_path / "a.wav", np.random.default_rng(0).uniform(-0.1, 0.1, 2400))
    rows = [{"id": str(i), "audio": "a.wav", "text": "a b"} for i in range(16)]
    params = TRAINING | {"train": write_lines(tmp_path / "list.jsonl", rows), "spec_augment": {}}
    params |= {"front_end": LOG_MEL | {"normalize": "mean"}, "batch": {"max_sequences": 2}}
    steps = steps_of(on_gpus(tmp_path, params, stand_in).run(num_epochs=2))
    for step in steps[len(steps) // 2 + 1 :]:
        assert (step["waits"], step["pageable_copies"], step["replays"]) == (0, 0, 1)
        assert step["uploads_beside"] == 5


def test_a_corpus_is_recognised_and_aligned_like_its_features(
    tmp_path, audio, stored, trained, stand_in
):
    checkpoint = trained / "checkpoint.pt"
    onnx = Job(tmp_path / "export", "onnx_export", checkpoint=checkpoint).ok() / "model.onnx"
    ways = [
        {"checkpoint": checkpoint, "features": stored["dev"], "prior_features": stored["train"]},
        {"checkpoint": checkpoint, "corpus": audio["dev"], "prior_corpus": audio["train"]},
        {"model": onnx, "corpus": audio["dev"], "prior_corpus": audio["train"]},
    ]
    ways.append(ways[1] | {"gpu": 1, "env": stand_in})
    for kind, file in (("align", "alignments.hdf"), ("recognize", "hypotheses.jsonl")):
        jobs = [
            Job(tmp_path / f"{kind}{i}", kind, **way, prior_scale=0.1) for i, way in enumerate(ways)
        ]
        assert len({(job.ok() / file).read_bytes() for job in jobs}) == 1
    assert texts(jobs[0] / file) == texts(audio["dev"] / "manifest.jsonl")
    refused = Job(tmp_path / "refused", "recognize", model=onnx, features=stored["dev"])
    assert "give it a `corpus`" in refused.error()


def test_stored_features_and_a_front_end_take_each_others_models(tmp_path, audio, stored, trained):
    start = {"start_from": {"checkpoint": trained / "checkpoint.pt"}, "learning_rate": 0}
    there = Job(tmp_path / "there", "train", **TRAINING | start, **stored).ok()
    start["start_from"] = {"checkpoint": there / "checkpoint.pt"}
    back = Job(tmp_path / "back", "train", **TRAINING | start, **audio, front_end=LOG_MEL)
    other = LOG_MEL | {"hop": 0.02}
    refused = Job(tmp_path / "other", "train", **TRAINING | start, **audio, front_end=other)
    torch.testing.assert_close(weights(back.ok()), weights(trained), atol=0, rtol=0)
    assert "computed with hop 0.02" in refused.error()
    onnx = Job(tmp_path / "export", "onnx_export", checkpoint=there / "checkpoint.pt").ok()
    job = Job(tmp_path / "heard", "recognize", model=onnx / "model.onnx", corpus=audio["dev"])
    assert texts(job.ok() / "hypotheses.jsonl") == texts(audio["dev"] / "manifest.jsonl")


@pytest.mark.parametrize(
    "settings",
    [
        {"type": "log_mel", "sample_rate": 8000, "num_mels": 12, "normalize": "mean_variance"},
        {"type": "log_mel", "sample_rate": 8000, "num_mels": 12, "window": 0.2},
        {"type": "waveform", "sample_rate": 8000, "normalize": "mean_variance"},
    ],
)
def test_the_onnx_model_takes_samples_and_ignores_their_padding(tmp_path, audio, settings):
    params = TRAINING | {"train": audio["train"], "front_end": settings, "model": {"layers": []}}
    job = Job(tmp_path / "train", "train", **params).ok()
    export = Job(tmp_path / "export", "onnx_export", checkpoint=job / "checkpoint.pt")
    random = np.random.default_rng(0)
    samples = (random.integers(-3000, 9000, (4, 4000)) / 32768).astype("float32")
    lengths = np.array([3900, 1, 199, 2281])
    own = [row[:length] for row, length in zip(samples, lengths, strict=True)]
    if settings["type"] == "waveform":
        frames = [((it - it.mean()) / np.sqrt(it.var() + 1e-7))[:, None] for it in own]
    else:
        rows = [{"audio": str(write_wav(tmp_path / f"{i}.wav", it))} for i, it in enumerate(own)]
        mel = {name: value for name, value in settings.items() if name != "type"}
        frames = features_of(tmp_path / "mel", write_lines(tmp_path / "m", rows), **mel).values()
    session = onnxruntime.InferenceSession(export.ok() / "model.onnx")
    layer = {name: it.numpy() for name, it in weights(job).items()}
    batch = session.run(None, {"samples": samples, "lengths": lengths})
    for row, expected in enumerate(frames):
        alone = session.run(None, {"samples": own[row][None], "lengths": lengths[row, None]})
        for logits, count in ((it[row] for it in batch), (it[0] for it in alone)):
            wanted = expected @ layer["output.weight"].T + layer["output.bias"]
            np.testing.assert_allclose(logits[:count], wanted, atol=1e-4)


@pytest.mark.parametrize("module", ["Strided", "Framewise"])
def test_a_module_of_ones_own_gets_the_front_ends_output(tmp_path, audio, module):
    (tmp_path / "net.py").write_text(MODULES)
    front_end = LOG_MEL if module == "Framewise" else {"type": "waveform", "sample_rate": 8000}
    data = audio | {"front_end": front_end, "speed_perturbation": SPEEDS}
    data["labels"] = TRAINING["labels"]
    model = {"python": f"{tmp_path}/net.py:{module}"}
    captured = Job(tmp_path / "capture", "capture", model=model, **data).ok() / "model"
    params = TRAINING | data | {"model": {"captured": captured}, "num_epochs": 5}
    job = Job(tmp_path / "train", "train", **params).ok()
    scores = read_scores(job / "learning_rates")
    assert scores[5]["dev_loss_ctc"] < scores[1]["dev_loss_ctc"] / 2
    onnx = Job(tmp_path / "export", "onnx_export", checkpoint=job / "checkpoint.pt").ok()
    aligned = [
        Job(tmp_path / name, "align", corpus=audio["dev"], **{name: path})
        for name, path in (("checkpoint", job / "checkpoint.pt"), ("model", onnx / "model.onnx"))
    ]
    assert len({(it.ok() / "alignments.hdf").read_bytes() for it in aligned}) == 1
    if module == "Framewise":  # The ONNX model still refuses the branch that capture did not see.
        session = onnxruntime.InferenceSession(onnx / "model.onnx")
        inputs = {"samples": np.zeros((1, 520), "float32"), "lengths": np.array([520])}
        assert session.run(None, inputs)[1] == [3]
        with pytest.raises(Exception, match=r"guard|shape"):
            session.run(None, inputs | {"samples": inputs["samples"][:, :519]})


def test_data_of_the_wrong_kind_is_named(tmp_path, audio, stored):
    def error(name, **params):
        return Job(tmp_path / name, "train", **TRAINING, **params).error()

    assert "is a corpus; add `front_end" in error("a", **audio)
    assert "holds features, and a front end reads audio" in error("b", **stored, front_end=LOG_MEL)
    assert "front_end: filter " in error("c", **audio, front_end=LOG_MEL | {"num_mels": 200})
    rows = write_lines(tmp_path / "m.jsonl", [{"audio": "absent.wav", "text": "a"}])
    assert "absent.wav" in error("d", train=rows, front_end=LOG_MEL)


def test_a_manifest_in_place_counts_with_its_audio(cairn, tmp_path):
    toy_corpus(tmp_path / "data", 4, 1)
    params = TRAINING | {"train": "$list", "front_end": LOG_MEL}
    inputs = {"list": {"path": str(tmp_path / "data/list.jsonl")}}
    file = cairn.experiment({"train": {"kind": "train", "with": params}}, inputs=inputs)
    before = cairn.json("plan", file)["jobs"][0]["id"]
    write_wav(tmp_path / "data/0.wav", np.zeros(4000))
    assert cairn.json("plan", file)["jobs"][0]["id"] != before
