"""The attention decoder and intermediate CTC: training, search and export, beside plain PyTorch."""

import itertools
import signal

import numpy as np
import onnxruntime
import pytest
import torch
from by_hand import Attempts, Job, read_lines, read_scores, toy_speech, write_features
from harness import eventually
from reference_attention import Model, assert_accelerator_equals_cpu, assert_updates_equal_pytorch

TRAIN, DEV = toy_speech(7, seed=1), toy_speech(5, seed=2)
TRAIN["silence"] = (np.zeros((3, 6), "float32"), "")
LAYERS = [
    {"type": "lstm", "units": 6},
    {"type": "stack", "frames": 2},
    {"type": "conformer", "blocks": 2, "heads": 2, "kernel_size": 3, "expansion": 1, "dropout": 0},
]
DECODER = {"blocks": 2, "heads": 2, "expansion": 1, "dropout": 0}
ATTENTION = {"type": "attention", "decoder": DECODER}
WITHIN = [{"layer": 2, "block": 0}, {"layer": 0, "scale": 0.5}]
ENCODER = """
import torch

class Encoder(torch.nn.Linear):
    def __init__(self, input_dim):
        super().__init__(input_dim, 10)

    def forward(self, x, lengths):
        padding = torch.arange(x.shape[1], device=x.device) >= lengths[:, None]
        return super().forward(x).masked_fill(padding[..., None], torch.nan), lengths
"""


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return {
        "train": write_features(folder / "train", TRAIN),
        "dev": write_features(folder / "dev", DEV),
        "model": {"layers": LAYERS},
        "labels": {"type": "words"},
        "loss": ATTENTION,
    }


@pytest.fixture(scope="module")
def half_trained(tmp_path_factory, setting):
    """Still so unsure that the search's settings matter."""
    folder = tmp_path_factory.mktemp("half")
    params = setting | {"train": write_features(folder / "data", toy_speech(240, seed=3))}
    return Job(
        folder,
        "train",
        **params,
        learning_rate=0.01,
        batch={"max_sequences": 4, "sort_window": 1},
        num_epochs=2,
    ).ok()


def texts_of(job):
    return [line["text"] for line in read_lines(job.ok() / "hypotheses.jsonl")]


@pytest.mark.parametrize(
    ("loss", "updates", "ranks"),
    [
        (ATTENTION | {"intermediate_ctc": WITHIN}, 20, 1),
        (ATTENTION, 20, 2),
        ({"type": "ctc", "intermediate_ctc": WITHIN}, 3, 1),
        (
            {
                "type": "attention",
                "ctc_weight": 0,
                "label_smoothing": 0,
                "decoder": DECODER | {"units": 8, "positions": "rotary"},
            },
            3,
            1,
        ),
    ],
)
def test_updates_equal_pytorch(tmp_path, setting, loss, updates, ranks):
    params = setting | {"loss": loss}
    assert_updates_equal_pytorch(tmp_path, params, TRAIN.values(), DEV.values(), updates, ranks)


def test_the_accelerator_gives_the_cpus_results(tmp_path, setting):
    sequences = toy_speech(36, seed=1) | {"hurried": (TRAIN["toy-1-0"][0][:2], "ab ab c")}
    params = setting | {"train": write_features(tmp_path / "data", sequences)}
    params |= {"loss": ATTENTION | {"intermediate_ctc": WITHIN}, "batch": {"max_sequences": 20}}
    variables = assert_accelerator_equals_cpu(tmp_path, params)
    assert read_scores(tmp_path / "1/learning_rates")[3]["train_left_out"] == 1
    given = {"checkpoint": tmp_path / "0/checkpoint.pt", "features": setting["dev"]}
    given |= {"search": {"type": "beam", "size": 3}, "env": variables}
    jobs = [Job(tmp_path / f"search{gpu}", "recognize", **given, gpu=gpu) for gpu in (0, 1)]
    assert texts_of(jobs[0]) == texts_of(jobs[1])


def test_a_stopped_training_with_dropout_ends_with_the_same_bytes(tmp_path, setting):
    decoder = DECODER | {"dropout": 0.2, "attention_dropout": 0.2}
    params = setting | {"loss": ATTENTION | {"decoder": decoder}, "precision": "bfloat16"}
    params |= {"batch": {"max_sequences": 2}, "num_epochs": 40, "dev": None}
    expected = Attempts(tmp_path / "unbroken", params).run()
    attempts = Attempts(tmp_path / "stopped", params)
    job = attempts.start()
    eventually(lambda: "epoch 1/" in job.log, "an epoch")
    job.process.terminate()
    assert attempts.collect() == [-signal.SIGTERM]
    job = attempts.run()
    assert (job / "checkpoint.pt").read_bytes() == (expected / "checkpoint.pt").read_bytes()


@torch.no_grad()
def test_a_wide_beam_finds_the_best_of_all_transcripts(tmp_path, setting, half_trained):
    model = Model(half_trained / "checkpoint.pt")
    transcripts = [it for n in range(4) for it in itertools.product(range(model.end), repeat=n)]
    costs = []
    for frames, _ in DEV.values():
        x = model.encode(torch.from_numpy(frames))[0]
        logits = model.output(x)
        costs.append([(model.next_labels(it, x), model.ctc(logits, it)) for it in transcripts])
    costs, lengths = np.array(costs), np.array([len(it) + 1 for it in transcripts])
    checkpoint = {"checkpoint": half_trained / "checkpoint.pt"}
    exported = {"model": Job(tmp_path / "export", "onnx_export", **checkpoint).ok() / "model.onnx"}
    results = set()
    for source, given, weight, exponent in [
        (checkpoint, {}, 0.3, 1),
        (checkpoint, {"ctc_weight": 0, "length_exponent": 0}, 0, 0),
        (exported, {"ctc_weight": 0.9, "length_exponent": 3}, 0.9, 3),
    ]:
        joint = (1 - weight) * costs[..., 0] + (weight and weight * costs[..., 1])
        best = [transcripts[i] for i in (joint / lengths**exponent).argmin(1)]
        search = {"type": "beam", "size": 100, "max_length": 3} | given
        job = Job(
            tmp_path / str(weight), "recognize", **source, features=setting["dev"], search=search
        )
        assert texts_of(job) == [" ".join(model.labels[i] for i in it) for it in best]
        assert ("has reached max_length" in job.log) == any(len(it) == 3 for it in best)
        results.add(tuple(best))
    assert len(results) == 3 and any(len(set(best)) > 2 for best in results)


@torch.no_grad()
def test_greedy_search_and_the_dev_error_follow_the_decoder(tmp_path, setting, half_trained):
    model, expected = Model(half_trained / "checkpoint.pt"), []
    for frames, _ in DEV.values():
        x, labels = model.encode(torch.from_numpy(frames))[0], [model.end]
        while (best := model.decoder(torch.tensor(labels), x)[-1].argmax().item()) != model.end:
            labels.append(best)
        expected.append(" ".join(model.labels[i] for i in labels[1:]))
    given = {"checkpoint": half_trained / "checkpoint.pt", "features": setting["dev"]}
    job = Job(tmp_path / "a", "recognize", **given, search={"type": "greedy", "ctc_weight": 0})
    assert texts_of(job) == expected and any(expected)
    score = Job(
        tmp_path / "b", "score", reference=setting["dev"], hypotheses=job / "hypotheses.jsonl"
    )
    error = read_scores(half_trained / "learning_rates")[2]["dev_error_attention"]
    assert 100 * error == pytest.approx(score.ok().value("wer"), abs=0.01) and error > 0


def test_the_ctc_output_searches_and_aligns_as_a_ctc_model(tmp_path, setting, half_trained):
    joint = half_trained / "checkpoint.pt"
    params = setting | {"loss": {"type": "ctc"}, "start_from": {"checkpoint": joint}}
    plain = Job(tmp_path / "ctc", "train", **params, learning_rate=0).ok() / "checkpoint.pt"

    def run(kind, checkpoint, **more):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return Job(folder, kind, checkpoint=checkpoint, features=setting["dev"], **more)

    prior = {"prior_features": setting["train"], "prior_scale": 0.5}
    alignments = [run("align", it, **prior) for it in (joint, plain)]
    assert len({(job.ok() / "alignments.hdf").read_bytes() for job in alignments}) == 1
    by_ctc = run("recognize", joint, search={"type": "beam", "ctc_weight": 1})
    assert texts_of(by_ctc) == texts_of(run("recognize", plain, search={"type": "beam"}))
    refused = run("recognize", plain, search={"type": "beam", "length_exponent": 1})
    assert "`length_exponent` does not apply" in refused.error()
    refused = run("recognize", joint, search={"type": "greedy", "ctc_weight": 1, "max_length": 3})
    assert "leave out max_length" in refused.error()


def test_the_export_for_whole_transcripts_equals_pytorch(tmp_path, half_trained):
    job = Job(tmp_path, "onnx_export", checkpoint=half_trained / "checkpoint.pt").ok()
    model, (frames, _) = Model(half_trained / "checkpoint.pt"), DEV["toy-2-0"]
    given = {"features": frames[None], "lengths": np.array([len(frames)])}
    encoded, lengths = onnxruntime.InferenceSession(job / "model.onnx").run(None, given)
    labels = np.array([[model.end, 2, 0, 0]])
    given = {"encoded": encoded, "lengths": lengths, "labels": labels}
    (logits,) = onnxruntime.InferenceSession(job / "decoder.onnx").run(None, given)
    expected = model.decoder(torch.from_numpy(labels[0]), model.encode(torch.from_numpy(frames))[0])
    np.testing.assert_allclose(logits[0], expected.detach(), atol=1e-5)


def test_a_module_of_ones_own_is_an_encoder_even_without_ctc(tmp_path, setting):
    (tmp_path / "net.py").write_text(ENCODER)
    params = setting | {"loss": ATTENTION | {"ctc_weight": 0}}
    params["model"] = {"python": f"{tmp_path}/net.py:Encoder"}
    params["model"] = {"captured": Job(tmp_path / "capture", "capture", **params).ok() / "model"}
    job = Job(tmp_path / "train", "train", **params, learning_rate=0.02, num_epochs=80).ok()
    given = {"checkpoint": job / "checkpoint.pt", "features": setting["train"]}
    found = texts_of(Job(tmp_path / "search", "recognize", **given, search={"type": "beam"}))
    assert found == [text for _, text in TRAIN.values()]
    assert "trained without CTC" in Job(tmp_path / "align", "align", **given).error()
    given["search"] = {"type": "beam", "ctc_weight": 0.5}
    assert "trained without CTC" in Job(tmp_path / "joint", "recognize", **given).error()


def test_other_labels_need_every_layer_that_knows_them_afresh(tmp_path, setting, half_trained):
    renamed = {id: (frames, text.replace("cab", "aa")) for id, (frames, text) in TRAIN.items()}
    params = setting | {"train": write_features(tmp_path / "data", renamed), "dev": None}
    params["loss"] = ATTENTION | {"intermediate_ctc": [{"layer": 0}]}
    start = {"checkpoint": half_trained / "checkpoint.pt", "except": ["output"]}
    error = Job(tmp_path / "a", "train", **params, start_from=start).error()
    assert (
        "other labels; add `except: [decoder.embedding, decoder.output, intermediate.layer0]`"
        in error
    )
    start["except"] += ["decoder.embedding", "decoder.output", "intermediate"]
    Job(tmp_path / "b", "train", **params, start_from=start).ok()


def test_the_blank_of_a_given_list_also_ends_the_labels(tmp_path, setting, half_trained):
    """With the blank moved to the front of the labels and the weights, nothing changes."""
    weights = torch.load(half_trained / "checkpoint.pt")["model"]
    for name, weight in weights.items():
        if name.startswith(("output.", "decoder.output.", "decoder.embedding.")):
            weights[name] = weight.roll(1, 0)
    torch.save({"model": weights}, tmp_path / "moved.pt")
    labels = {
        "type": "list",
        "labels": ["-", "ab", "ba", "c", "cab"],
        "blank": "-",
        "unit": "words",
    }
    params = setting | {"labels": labels, "start_from": {"checkpoint": tmp_path / "moved.pt"}}
    moved = Job(tmp_path / "train", "train", **params, learning_rate=0).ok()
    found, expected = (
        read_scores(it / "learning_rates").popitem()[1] for it in (moved, half_trained)
    )
    for key in ("dev_loss_attention", "dev_loss_ctc", "dev_error_attention"):
        assert found[key] == pytest.approx(expected[key], rel=1e-5)
    given = {"features": setting["dev"], "search": {"type": "beam"}}
    jobs = [
        Job(tmp_path / str(i), "recognize", checkpoint=it / "checkpoint.pt", **given)
        for i, it in enumerate((moved, half_trained))
    ]
    assert texts_of(jobs[0]) == texts_of(jobs[1])
