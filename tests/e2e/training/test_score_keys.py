"""`plan` refuses the name of a score that a training will not have, and no other."""

import pytest
from by_hand import Job, read_scores, toy_speech, write_features
from harness import command

CONFORMER = {"type": "conformer", "heads": 2, "kernel_size": 3, "blocks": 2}
MODEL = {"layers": [{"type": "linear", "units": 4}, CONFORMER]}
TRAINING = {"train": "$data", "dev": "$data", "model": MODEL}
FILES = {"model_dir": "$train.model_dir", "learning_rates": "$train.learning_rates"}
PYTHON = {"loss": {"type": "python", "step": "step.py:step"}}


def plan(cairn, training, others=(), status=0):
    cairn.write("data", "")
    cairn.write("step.py", "")
    jobs = {"train": {"kind": "train", "with": TRAINING | training}} | dict(others)
    return cairn.says("plan", cairn.experiment(jobs, inputs={"data": "data"}), status=status)


def choices(*keys, kind="best_epoch", **more):
    return {
        f"best{i}": {"kind": kind, "with": FILES | more | {"key": key}}
        for i, key in enumerate(keys)
    }


@pytest.mark.parametrize(
    "loss",
    [
        {"type": "ctc", "intermediate_ctc": [{"layer": 0}, {"layer": 1, "block": 0}]},
        {"type": "full_sum"},
        {"type": "transducer", "pruning": {}, "ctc_scale": 0.1},
        {"type": "attention", "decoder": {"blocks": 1, "heads": 2}},
    ],
    ids=lambda loss: loss["type"],
)
def test_every_score_of_a_real_training_is_accepted(cairn, loss):
    features = write_features(cairn.folder / "features", toy_speech(2, seed=1))

    def params(data):
        given = {"train": data, "dev": data, "dev_sets": [{"name": "b", "data": data}]}
        return given | {"model": MODEL, "loss": loss, "dev_wer": loss["type"] != "full_sum"}

    job = Job(cairn.folder / "train", "train", **params(features)).ok()
    keys = read_scores(job / "learning_rates")[1].keys() - {"rate"}
    keys = {key for key in keys if not key.startswith(":meta:")}
    plan(cairn, params("$data"), choices(*keys))
    listed = plan(cairn, params("$data"), choices("?"), status=2).partition("choose from ")[2]
    assert set(listed.strip().split(", ")) == keys


@pytest.mark.parametrize(
    ("training", "others", "message"),
    [
        ({}, choices("dev_los_ctc"), "key: in 'train': there is no score 'dev_los_ctc'; did you"),
        ({}, choices("dev_eror_ctc", kind="best_checkpoint"), "did you mean 'dev_error_ctc'?"),
        ({}, choices("dev_loss", kind="average_checkpoints", best=2), "mean 'dev_loss_ctc'?"),
        ({}, choices("dev_wer"), "set `dev_wer: true`"),
        ({"dev": None}, choices("dev_loss_ctc"), "since there is no dev data"),
        ({"loss": {"type": "transducer"}}, choices("dev_loss_ctc"), "no score 'dev_loss_ctc'"),
        ({"schedule": {"type": "newbob", "key": "dev_lss_ctc"}}, {}, "schedule.key: there is no"),
        ({"early_stopping": {"patience": 1, "key": "dev_left_out"}}, {}, "early_stopping.key: "),
        (PYTHON, choices("dev_error_ctc"), "dev_loss_NAME"),
    ],
)
def test_a_wrong_key_is_refused(cairn, training, others, message):
    said = plan(cairn, training, others, status=2)
    assert message in said and "e.yaml:" in said


def test_what_cannot_be_known_is_accepted(cairn):
    plan(cairn, PYTHON, choices("dev_loss_mine", "train_loss_mine"))
    layers = [{"type": "embedding", "units": 4}]
    text = {"model": {"layers": layers}, "loss": {"type": "language_model"}}
    plan(cairn, text, choices("dev_perplexity", "train_loss_lm"))
    framewise = {"labels": {"type": "classes"}, "loss": {"type": "cross_entropy"}}
    plan(cairn, framewise, choices("dev_error_ce", "train_loss_ce"))
    later = {"tuned": command("true", values=["scale", "key"])}
    loss = {"type": "transducer", "ctc_scale": "$tuned.scale"}
    plan(cairn, {"loss": loss}, later | choices("dev_loss_ctc", "$tuned.key"))
    returnn = {"kind": "returnn_training", "with": {"config": {"a": "1"}}}
    plan(cairn, {}, {"train": returnn} | choices("dev_score_output/anything"))
