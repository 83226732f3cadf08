"""The speech jobs under the real scheduler."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from by_hand import ROOT, toy_speech, write_features


@pytest.fixture
def cairn(tmp_path):
    def run(*arguments):
        environment = os.environ | {"CAIRN_HOME": str(tmp_path / "home")}
        done = subprocess.run(
            ["cairn", *arguments], env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run


def test_a_tiny_demo(cairn):
    smaller = [
        "--set",
        "jobs.synthetic_speech.with.env.COUNT=30",
        "--set",
        "jobs.train.with.num_epochs=3",
    ]
    cairn("run", ROOT / "examples/demo/experiment.yaml", "--cpus", "2", *smaller)
    assert "synthetic" in cairn("logs", "synthetic_speech")
    assert [cairn("get", f"{name}_corpus.utterances") for name in ("train", "dev", "test")] == [
        "24",
        "3",
        "3",
    ]
    picked = {int(cairn("get", f"{name}.epoch")) for name in ("best", "second_best")}
    assert set(torch.load(cairn("path", "average.checkpoint"))["merged_epochs"]) == picked
    errors = json.loads(cairn("get", "test_score.word_errors"))
    wrong = errors["substitutions"] + errors["insertions"] + errors["deletions"]
    assert float(cairn("get", "test_score.wer")) == pytest.approx(100 * wrong / errors["length"])
    assert "dev_loss_ctc" in cairn("plot", "train")


@pytest.mark.parametrize("ranks", [1, 2])
def test_raising_num_epochs_continues_and_keeps_earlier_results(tmp_path, cairn, ranks):
    write_features(tmp_path / "features", toy_speech(40, seed=1))

    def run(epochs, salt):
        params = {
            "train": "$data",
            "model": {"layers": [{"type": "lstm", "units": 4}]},
            "num_epochs": epochs,
        }
        jobs = {
            "train": {
                "kind": "train",
                "with": params,
                "salt": salt,
                "ranks": ranks,
                "needs": {"cpu": ranks},
            },
            "early": {
                "kind": "recognize",
                "with": {"checkpoint": "$train.checkpoints.2", "features": "$data"},
            },
        }
        (tmp_path / "e.yaml").write_text(json.dumps({"inputs": {"data": "features"}, "jobs": jobs}))
        cairn("run", tmp_path / "e.yaml", "--cpus", "2")
        files = [cairn("path", name) for name in ("train.checkpoint", "train.learning_rates")]
        return [Path(file).read_bytes() for file in files], cairn("path", "early.hypotheses")

    three, early = run(3, "in parts")
    six, early_again = run(6, "in parts")
    assert "resuming after 3 epochs" in cairn("logs", "train")
    assert early == early_again
    assert six == run(6, "at once")[0]
    assert three == run(3, "at once")[0]
