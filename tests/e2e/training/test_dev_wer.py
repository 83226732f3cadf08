"""A training's word error rate is the one that `recognize` and `score` give."""

import numpy as np
import pytest
from by_hand import Attempts, Job, read_scores, toy_speech, write_features

LAYERS = [{"type": "normalize"}, {"type": "stack", "frames": 2}, {"type": "lstm", "units": 8}]
COMMON = {"model": {"layers": LAYERS}, "learning_rate": 0.03, "batch": {"max_sequences": 8}}
LOSSES = {
    "ctc": {},
    "transducer": {"predictor": {"units": 8}, "joiner": {"units": 8}},
    "attention": {"decoder": {"blocks": 1, "heads": 2}},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    # Two batches of `recognize`, with a sequence that is too short and a letter without a label.
    dev = toy_speech(70, seed=2)
    dev |= {"hurried": (dev["toy-2-0"][0][:3], "cab cab ab"), "odd": (dev["toy-2-1"][0], "ab x")}
    sequences = {"train": toy_speech(48, seed=1), "dev": dev}
    return {name: write_features(folder / name, it) for name, it in sequences.items()}


def word_error_rate(folder, checkpoint, features):
    found = Job(folder / "recognize", "recognize", checkpoint=checkpoint, features=features).ok()
    given = {"reference": features / "manifest.jsonl", "hypotheses": found / "hypotheses.jsonl"}
    return Job(folder / "score", "score", **given).ok().value("wer")


@pytest.mark.parametrize(
    ("loss", "ranks", "more"),
    [
        ("ctc", 3, {"moving_average": {"decay": 0.5}}),
        ("transducer", 1, {}),
        ("attention", 1, {}),
    ],
)
def test_it_is_that_of_recognize_and_score(tmp_path, data, loss, ranks, more):
    params = data | COMMON | more | {"loss": {"type": loss} | LOSSES[loss], "dev_wer": True}
    job = Attempts(tmp_path / "train", params, ranks).run(num_epochs=5)
    found = read_scores(job / "learning_rates")[5]["dev_wer"]
    assert found == word_error_rate(tmp_path, job / "checkpoint.pt", data["dev"])
    assert 0 < found < 100


def test_it_changes_nothing_else_and_a_lost_sequence_is_wrong(tmp_path, data):
    frames = next(iter(toy_speech(1, seed=1).values()))
    dev = {"fine": frames, "lost": (np.full((9, 6), np.nan), " ".join(["ab"] * 3))}
    params = data | COMMON | {"dev": write_features(tmp_path / "dev", dev), "non_finite": "skip"}
    jobs = [
        Job(tmp_path / str(it), "train", **params, num_epochs=12, dev_wer=it).ok()
        for it in (False, True)
    ]
    without, scores = (read_scores(job / "learning_rates") for job in jobs)
    rates = [epoch.pop("dev_wer") for epoch in scores.values()]
    assert scores == without
    assert (jobs[0] / "checkpoint.pt").read_bytes() == (jobs[1] / "checkpoint.pt").read_bytes()
    assert min(rates) == pytest.approx(100 * 3 / (3 + len(frames[1].split())))
