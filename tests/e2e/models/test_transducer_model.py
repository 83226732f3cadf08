"""The built-in transducer: its training beside plain PyTorch, its searches and its export."""

import itertools
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from by_hand import STAND_IN, Attempts, Job, read_lines, read_scores, toy_speech, write_features
from reference_transducer import Transducer

DEV = toy_speech(5, seed=2)
# A predictor without a state finds it hard to count repeats, so these have none.
TRAIN = {
    id: (frames, text)
    for id, (frames, text) in toy_speech(20, seed=1).items()
    if len(set(itertools.pairwise(text))) == len(text) - 1
}
SPOKEN = TRAIN["toy-1-0"][0]
TRAIN["silence"] = (SPOKEN[:5] * 0, "")
# A frame of these has up to three letters.
LAYERS = [{"type": "normalize"}, {"type": "stack", "frames": 9}, {"type": "lstm", "units": 12}]
FULL = {"type": "transducer", "predictor": {"units": 8}, "joiner": {"units": 24}}
PRUNED = FULL | {"pruning": {"band": 4, "warmup_steps": 6}}
LONG = {"num_epochs": 40, "save_interval": 40, "batch": {"max_sequences": 5}}
MODULE = """
import random
from torch import nn

class Encoder(nn.Module):
    def __init__(self, input_dim):
        super().__init__()
        self.conv = nn.Conv1d(input_dim, 19, 7, stride=3, padding=3)

    def forward(self, x, lengths):
        return self.conv(x.mT).mT.tanh(), (lengths + 2) // 3

class Live(Encoder):
    def forward(self, x, lengths):
        return super().forward(x * (1 + self.training * random.random() / 100), lengths)
"""


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return {
        "train": write_features(folder / "train", TRAIN, {"hop": 0.01}),
        "dev": write_features(folder / "dev", DEV, {"hop": 0.01}),
        "model": {"layers": LAYERS},
        "loss": FULL,
        # Adam would blow up the rounding in gradients that are really zero, were epsilon not large.
        "optimizer": {"type": "adam", "epsilon": 1e-3},
        "learning_rate": 0.03,
    }


@pytest.fixture(scope="module")
def trained(tmp_path_factory, setting):
    return Job(tmp_path_factory.mktemp("trained"), "train", **setting, **LONG).ok()


def texts_of(job):
    return [line["text"] for line in read_lines(job.ok() / "hypotheses.jsonl")]


def mean_losses(model, sequences):
    each = [
        model.losses(frames, [model.labels.index(letter) for letter in text])
        for frames, text in sequences.values()
    ]
    count = sum(max(len(text), 1) for _, text in sequences.values())
    return {name: sum(losses[name] for losses in each) / count for name in each[0]}


@pytest.mark.parametrize(
    ("loss", "scales"),
    [
        ({"type": "transducer"}, {"transducer": 1}),
        (FULL | {"predictor": {"units": 5, "context": 1}}, {"transducer": 1}),
        (
            FULL
            | {"predictor": {"units": 5, "context": 3}, "ctc_scale": 0.3}
            | {"pruning": {"band": 12, "warmup_steps": 8, "simple_scale": 0.6}},
            {"transducer": 0.1 + 0.9 * 3 / 8, "simple": 1 - 0.4 * 3 / 8, "ctc": 0.3},
        ),
    ],
)
def test_an_update_equals_pytorch(tmp_path, setting, loss, scales):
    params = setting | {"loss": loss, "supervised": False}
    if "ctc" in scales:
        params["model"] = {"layers": [LAYERS[0], LAYERS[1] | {"frames": 2}, LAYERS[2]]}
    job = Job(tmp_path, "train", **params, num_epochs=2).ok()
    model = Transducer(job / "models/epoch.002.pt")
    saved = torch.load(job / "models/epoch.002.opt.pt")
    adam = torch.optim.Adam([model.get_parameter(name) for name in saved["param_names"]])
    adam.load_state_dict(saved["optimizer"])
    losses = mean_losses(model, TRAIN)
    sum(scales[name] * value for name, value in losses.items()).backward()
    adam.step()

    job = Job(tmp_path, "train", **params, num_epochs=3).ok()
    found = torch.load(job / "checkpoint.pt")["model"]
    torch.testing.assert_close(found, dict(model.state_dict()), atol=5e-5, rtol=1e-4)
    scores = read_scores(job / "learning_rates")[3]
    on_dev = mean_losses(model, DEV)
    for name in scales:
        assert scores[f"train_loss_{name}"] == pytest.approx(losses[name].item(), rel=1e-4)
        assert scores[f"dev_loss_{name}"] == pytest.approx(on_dev[name].item(), rel=1e-3)


def test_searches_spell_several_labels_on_a_frame(tmp_path, setting, trained):
    given = {"checkpoint": trained / "checkpoint.pt", "features": setting["train"]}
    right = [text for _, text in TRAIN.values()]
    assert all(len(text) > -(-len(frames) // 9) for frames, text in TRAIN.values() if len(text) > 1)
    for search in ("greedy", "beam"):
        job = Job(tmp_path / search, "recognize", **given, search={"type": search})
        assert texts_of(job) == right and "warning" not in job.log
    model = Transducer(given["checkpoint"])
    search = {"type": "greedy", "max_labels_per_frame": 1}
    job = Job(tmp_path / "one", "recognize", **given, search=search)
    expected = ["".join(model.labels[i] for i in model.greedy(x, 1)) for x, _ in TRAIN.values()]
    assert texts_of(job) == [" ".join(text.split()) for text in expected] != right
    assert "more labels for a frame than max_labels_per_frame, which is 1" in job.log


def test_the_dev_error_is_that_of_greedy_search(tmp_path, setting):
    job = Job(tmp_path / "train", "train", **setting | LONG | {"num_epochs": 8}).ok()
    model = Transducer(job / "checkpoint.pt")
    errors = 0
    for frames, text in DEV.values():
        row = list(range(len(text) + 1))
        for label in model.greedy(frames, 16):
            before, row = row, [row[0] + 1]
            for i, letter in enumerate(text):
                changed = before[i] + (letter != model.labels[label])
                row.append(min(changed, before[i + 1] + 1, row[i] + 1))
        errors += row[-1]
    error = read_scores(job / "learning_rates")[8]["dev_error_transducer"]
    assert 0 < error == pytest.approx(errors / sum(len(text) for _, text in DEV.values()))


def test_a_wide_beam_finds_the_most_probable_labels(tmp_path, setting):
    params = setting | {"labels": {"type": "words"}, "num_epochs": 10}
    checkpoint = Job(tmp_path / "train", "train", **params).ok() / "checkpoint.pt"
    model = Transducer(checkpoint)
    candidates = [list(it) for n in range(4) for it in itertools.product(range(4), repeat=n)]
    with torch.no_grad():
        best = [
            min(candidates, key=lambda labels: model.losses(frames, labels)["transducer"])
            for frames, _ in DEV.values()
        ]
    given = {"checkpoint": checkpoint, "features": setting["dev"]}
    job = Job(tmp_path / "beam", "recognize", **given, search={"type": "beam", "size": 100})
    assert texts_of(job) == [" ".join(model.labels[i] for i in labels) for labels in best]


def test_the_pruned_loss_learns_and_names_what_its_band_cannot_hold(tmp_path, setting):
    sequences = TRAIN | {"hasty": (SPOKEN[:9], "cab ab")}
    params = setting | LONG | {"train": write_features(tmp_path / "data", sequences)}
    job = Job(tmp_path / "train", "train", **params | {"loss": PRUNED}).ok()
    assert "'hasty' is left out: the model makes 1 frames of it, too few for its 6" in job.log
    assert read_scores(job / "learning_rates")[40][":meta:sequences_too_short"] == 1
    given = {"checkpoint": job / "checkpoint.pt", "features": setting["train"]}
    found = texts_of(Job(tmp_path / "recognize", "recognize", **given))
    assert found == [text for _, text in TRAIN.values()]


@pytest.mark.parametrize("loss", [FULL, PRUNED | {"ctc_scale": 0.2}])
def test_two_accelerators_that_resume_give_the_result_of_one_cpu(tmp_path, setting, loss):
    four = list(toy_speech(4, seed=1).values())
    sequences = {str(i): four[i % 4] for i in range(24)}
    params = setting | {"loss": loss, "batch": {"max_sequences": 4}}
    params["train"] = write_features(tmp_path / "data", sequences)
    params["model"] = {"layers": [LAYERS[0], LAYERS[1] | {"frames": 2}, LAYERS[2]]}
    expected = Job(tmp_path / "cpu", "train", **params, num_epochs=3).ok()
    variables = STAND_IN | {"CAIRN_STAND_IN_TRACE": "trace", "XDG_CACHE_HOME": tmp_path}
    attempts = Attempts(tmp_path / "gpu", params | {"gpu": 2}, 2, variables=variables)
    attempts.run(num_epochs=1)
    job = attempts.run(num_epochs=3)
    weights = [torch.load(it / "checkpoint.pt")["model"] for it in (job, expected)]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-3)
    scores = [read_scores(it / "learning_rates")[3] for it in (job, expected)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-3)
    steps = [line for line in read_lines(job / "trace") if "calls" in line][7:]
    assert [(step["waits"], step["pageable_copies"]) for step in steps] == [(0, 0)] * 5
    assert any(step["replays"] for step in steps)
    given = {"checkpoint": job / "checkpoint.pt", "features": setting["dev"]}
    given["search"] = {"type": "beam"}
    on_device = Job(tmp_path / "on-gpu", "recognize", **given, gpu=1, env=variables)
    assert texts_of(on_device) == texts_of(Job(tmp_path / "on-cpu", "recognize", **given))


@pytest.mark.parametrize("loss", [FULL, PRUNED | {"ctc_scale": 0.2}])
def test_batches_without_labels_and_unknown_dev_labels(tmp_path, setting, loss):
    train = {"silence": TRAIN["silence"], "short": (SPOKEN[:1], "a"), "also": (SPOKEN[:1], "")}
    dev = {"silence": TRAIN["silence"], "unknown": (SPOKEN, "xy")}
    params = setting | {"loss": loss, "batch": {"max_sequences": 1}, "learning_rate": 0}
    params |= {"train": write_features(tmp_path / "train", train)}
    job = Job(tmp_path / "job", "train", **params | {"dev": write_features(tmp_path / "dev", dev)})
    scores = read_scores(job.ok() / "learning_rates")[1]
    for name, expected in mean_losses(Transducer(job / "checkpoint.pt"), train).items():
        assert scores[f"train_loss_{name}"] == pytest.approx(expected.item(), rel=1e-4)
    assert scores["dev_error_transducer"] >= 2 / 3


def test_resuming_within_the_warmup_changes_no_byte(tmp_path, setting):
    loss = PRUNED | {"predictor": {"units": 8, "dropout": 0.2}}
    params = setting | {"loss": loss, "batch": {"max_sequences": 5}, "precision": "bfloat16"}
    expected = Attempts(tmp_path / "unbroken", params).run(num_epochs=3)
    attempts = Attempts(tmp_path / "resumed", params)
    attempts.run(num_epochs=1)
    job = attempts.run(num_epochs=3)
    assert (job / "checkpoint.pt").read_bytes() == (expected / "checkpoint.pt").read_bytes()


@pytest.mark.parametrize("module", ["Encoder", "Live"])
def test_a_module_of_any_width_is_the_encoder(tmp_path, setting, module):
    (tmp_path / "net.py").write_text(MODULE)
    settings = {"convention": "kaldi", "window": 0.025, "hop": 0.01, "normalize": "none"}
    settings |= {"num_mels": 6, "sample_rate": 8000, "min_frequency": 20, "max_frequency": 3600}
    features = write_features(tmp_path / "data", TRAIN, settings)
    model = {"python": f"{tmp_path}/net.py:{module}"}
    capture = Job(tmp_path / "capture", "capture", model=model, train=features, loss=FULL).ok()
    params = setting | LONG | {"model": {"captured": capture / "model"}, "train": features}
    checkpoint = Job(tmp_path / "train", "train", **params | {"dev": None}).ok() / "checkpoint.pt"
    saved = torch.load(checkpoint)
    assert saved["model"]["joiner.encoder.weight"].shape == (24, 19)
    assert ("live" in json.loads(saved["cairn_model"])) == (module == "Live")
    given = {"checkpoint": checkpoint, "trust_code": module == "Live"}
    export = Job(tmp_path / "export", "onnx_export", **given, sherpa_onnx={}).ok()
    assert (export / "encoder.onnx").exists()
    for i, source in enumerate([given, {"model": export / "model.onnx"}]):
        job = Job(tmp_path / f"recognize{i}", "recognize", **source, features=features)
        assert texts_of(job) == [text for _, text in TRAIN.values()]


def test_the_export_has_the_blank_first_and_recognises_the_same(tmp_path, setting, trained):
    checkpoint = trained / "checkpoint.pt"
    export = Job(tmp_path / "export", "onnx_export", checkpoint=checkpoint).ok()
    assert (export / "tokens.txt").read_text() == "<blk> 0\n▁ 1\na 2\nb 3\nc 4\n"
    encoder, predictor, joiner = (
        onnxruntime.InferenceSession(export / f"{name}.onnx")
        for name in ("model", "predictor", "joiner")
    )
    frames = DEV["toy-2-0"][0]
    encoded = encoder.run(None, {"features": frames[None], "lengths": [len(frames)]})[0][0, :1]
    (predicted,) = predictor.run(None, {"context": [[-1, 0], [0, 4], [4, 2]]})
    (logits,) = joiner.run(None, {"encoded": encoded.repeat(3, 0), "predicted": predicted})
    model = Transducer(checkpoint)
    expected = model.joiner(model.encode(frames)[0], model.predict([3, 1])).roll(1, 1)
    np.testing.assert_allclose(logits, expected.detach(), atol=1e-4)
    for search in ("greedy", "beam"):
        given = {"features": setting["dev"], "search": {"type": search}}
        by_onnx = Job(
            tmp_path / f"{search}-onnx", "recognize", model=export / "model.onnx", **given
        )
        own = Job(tmp_path / search, "recognize", checkpoint=checkpoint, **given)
        assert texts_of(by_onnx) == texts_of(own)

    # These features are not Kaldi's, so sherpa-onnx must find nothing that it would run.
    assert "convention: kaldi" in export.value("report")["sherpa_onnx"]["refused"]
    assert not (export / "encoder.onnx").exists()
    assert "vocab_size" not in predictor.get_modelmeta().custom_metadata_map
    error = Job(tmp_path / "sherpa", "onnx_export", checkpoint=checkpoint, sherpa_onnx={}).error()
    assert "sherpa_onnx: it computes Kaldi's filter bank" in error

    shutil.copy(export / "joiner.onnx", export / "predictor.onnx")
    given = {"model": export / "model.onnx", "features": setting["dev"]}
    assert "predictor.onnx is not the one" in Job(tmp_path / "mixed", "recognize", **given).error()
    (export / "predictor.onnx").unlink()
    assert "needs predictor.onnx beside it" in Job(tmp_path / "lost", "recognize", **given).error()


def test_stored_frames_are_the_encoders_and_cannot_be_searched_alone(tmp_path, setting, trained):
    given = {"checkpoint": trained / "checkpoint.pt", "features": setting["dev"]}
    job = Job(tmp_path / "forward", "forward", **given).ok()
    assert "with 24 values a frame" in job.log
    error = Job(tmp_path / "recognize", "recognize", scores=job / "scores.hdf").error()
    assert "holds the encoded frames" in error


def test_what_needs_scores_for_each_frame_is_refused(tmp_path, setting, trained):
    given = {"checkpoint": trained / "checkpoint.pt", "features": setting["dev"]}
    assert "one output for each frame" in Job(tmp_path / "align", "align", **given).error()
    prior = {"prior_scale": 0.3, "prior_features": setting["train"]}
    assert "prior" in Job(tmp_path / "prior", "recognize", **given, **prior).error()


def test_a_transducer_starts_from_a_ctc_model_whose_jobs_refuse_its_options(tmp_path, setting):
    params = setting | {"labels": {"type": "words"}}
    ctc = (
        Job(tmp_path / "ctc", "train", **params | {"loss": {"type": "ctc"}}).ok() / "checkpoint.pt"
    )
    start = {"checkpoint": ctc, "except": ["predictor", "joiner"]}
    params |= {"loss": FULL | {"ctc_scale": 0.5}, "learning_rate": 0}
    job = Job(tmp_path / "transducer", "train", **params, start_from=start).ok()
    before, after = (torch.load(it)["model"] for it in (ctc, job / "checkpoint.pt"))
    torch.testing.assert_close({name: after[name] for name in before}, before)
    search = {"type": "greedy", "max_labels_per_frame": 2}
    job = Job(tmp_path / "a", "recognize", checkpoint=ctc, features=setting["dev"], search=search)
    assert "max_labels_per_frame" in job.error()
    assert "type: ctc" in Job(tmp_path / "b", "onnx_export", checkpoint=ctc, sherpa_onnx={}).error()


def test_other_labels_need_a_new_embedding_and_output_layer(tmp_path, setting, trained):
    # There are as many words as letters, so the shapes alone would not tell.
    params = setting | {"labels": {"type": "words"}}
    start = {"checkpoint": trained / "checkpoint.pt", "except": ["joiner.output"]}
    error = Job(tmp_path / "some", "train", **params, start_from=start).error()
    assert "other labels" in error and "predictor.embedding" in error
    start["except"].append("predictor.embedding")
    job = Job(tmp_path / "all", "train", **params, start_from=start).ok()
    assert json.loads(torch.load(job / "checkpoint.pt")["cairn_model"])["labels"]["type"] == "words"
