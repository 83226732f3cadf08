"""Neural language models as scorers: in `perplexity`, and step by step as a search uses them."""

import math
import os
import subprocess

import pytest
from by_hand import PROGRAMS, STAND_IN, Job, read_scores, toy_speech, write_features
from models.test_language_models import DEV, EMBEDDING, MODELS, MODULES, TRAIN
from reference_attention import Model

CONFORMER = {"type": "conformer", "blocks": 1, "heads": 2, "causal": True, "conv_norm": "layer"}
LAYERS = MODELS | {"conformer": [EMBEDDING, CONFORMER | {"dropout": 0, "kernel_size": 3}]}


def train(folder, name):
    for split, lines in (("train", TRAIN), ("dev", ["a x b", *DEV])):
        (folder / split).write_text("".join(line + "\n" for line in lines))
    params = {"train": folder / "train", "dev": folder / "dev", "loss": {"type": "language_model"}}
    if name in LAYERS:
        params["model"] = {"layers": LAYERS[name]}
    else:
        (folder / "net.py").write_text(MODULES)
        params["model"] = {"python": f"{folder}/net.py:{name}"}
        params["model"] = {"captured": Job(folder / "capture", "capture", **params).ok() / "model"}
    return Job(folder / "lm", "train", **params, learning_rate=0.05, num_epochs=3).ok()


def assert_perplexity_is_the_trainings(folder, trained, **more):
    params = {"lm": trained / "checkpoint.pt", "text": folder / "dev"}
    job = Job(folder / "perplexity", "perplexity", **params, **more).ok()
    expected = read_scores(trained / "learning_rates")[3]["dev_perplexity"]
    assert job.value("perplexity") == pytest.approx(expected, rel=1e-5)
    # There are 19 labels and 4 ends.
    assert job.value("log10_probability") == pytest.approx(-23 * math.log10(expected), rel=1e-5)
    assert (job.value("unknown_words"), job.value("words")) == (1, 12)
    assert "such as 'x' in line 1" in job.log


@pytest.mark.parametrize(
    ("name", "gpu"),
    [("lstm", 0), ("transformer", 0), ("mixed", 1), ("conformer", 0), ("Honest", 0)],
)
def test_steps_and_whole_sentences_equal_pytorch(tmp_path, name, gpu):
    trained = train(tmp_path, name)
    variables = STAND_IN | {"XDG_CACHE_HOME": tmp_path}
    assert_perplexity_is_the_trainings(tmp_path, trained, gpu=gpu, env=variables)

    command = [PROGRAMS.parent / "tests/bin/walk_prefixes", trained / "checkpoint.pt", str(gpu)]
    printed = subprocess.check_output(command, env=os.environ | variables, text=True)
    rows = [line.split() for line in printed.splitlines() if line.startswith("-")]
    assert len(rows) > 100 and max(map(len, rows)) > 8
    model = Model(trained / "checkpoint.pt") if name in MODELS else None
    for by_steps, whole, *labels in rows:
        assert float(by_steps) == pytest.approx(float(whole), abs=1e-4)
        if model:
            loss = model.next_labels(list(map(int, labels))).item()
            assert float(whole) == pytest.approx(-loss, abs=1e-4)


def test_a_live_module_has_a_perplexity(tmp_path):
    assert_perplexity_is_the_trainings(tmp_path, train(tmp_path, "Live"))


def test_a_speech_model_and_other_labels_are_refused(tmp_path):
    features = write_features(tmp_path / "features", toy_speech(4, seed=1))
    speech = Job(tmp_path / "speech", "train", train=features, model={"layers": []}).ok()
    params = {"lm": speech / "checkpoint.pt", "text": features}
    assert "was trained with the loss `ctc`" in Job(tmp_path / "a", "perplexity", **params).error()
    job = Job(tmp_path / "b", "perplexity", **params, labels={"type": "characters"})
    assert "has its own; leave them out" in job.error()
