"""Several training sets with weights, and several dev sets."""

import json
import signal

import pytest
import torch
from by_hand import STAND_IN, Attempts, Job, read_scores, toy_speech, write_features
from harness import ROOT, eventually
from toy_audio import LOG_MEL, TRAINING, toy_corpus
from toy_models import COMMON, LAYERS

SMALL = COMMON | {"model": {"layers": LAYERS["blstm"]}}
SEQUENCES = {"a": toy_speech(13, seed=1), "b": toy_speech(10, seed=2), "c": toy_speech(5, seed=3)}
# A word that only the second set has.
SEQUENCES["b"]["new"] = (SEQUENCES["b"]["toy-2-0"][0], "z")


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    return {
        name: write_features(folder / name, sequences, {"hop": 0.01})
        for name, sequences in SEQUENCES.items()
    }


def outputs(job):
    return [(job / name).read_bytes() for name in ("checkpoint.pt", "learning_rates")]


def labels_of(job):
    return json.loads(torch.load(job / "checkpoint.pt")["cairn_model"])["labels"]["labels"]


def test_sets_train_as_their_concatenation_and_each_dev_set_scores_as_alone(tmp_path, sets):
    both = write_features(tmp_path / "data", SEQUENCES["a"] | SEQUENCES["b"], {"hop": 0.01})
    params = SMALL | {"spec_augment": {}, "num_epochs": 2}
    several = {"train_sets": [{"data": sets["a"]}, {"data": sets["b"]}], "dev": sets["a"]}
    several["dev_sets"] = [{"name": "test-c", "data": sets["c"]}]
    job = Job(tmp_path / "several", "train", **params, **several).ok()
    expected = {}
    for name, prefix in (("a", "dev_"), ("c", "dev_test-c_")):
        alone = Job(tmp_path / name, "train", **params, train=both, dev=sets[name]).ok()
        assert outputs(job)[0] == outputs(alone)[0]
        scores = read_scores(alone / "learning_rates")[2]
        expected |= {key.replace("dev_", prefix): score for key, score in scores.items()}
    assert read_scores(job / "learning_rates")[2] == expected
    assert "z" in labels_of(job) and "watch dev_loss_ctc" in job.log
    curves = [event["values"] for event in job.events("metric")]
    assert sum("dev_test-c_error_ctc" in values for values in curves) == 2


def test_a_weight_says_how_often_a_set_is_seen(tmp_path, sets):
    """Nothing is learnt, so the training loss is a mean of the sets' own."""
    weights = {"a": 3, "b": 0, "c": 1}
    params = SMALL | {"learning_rate": 0, "batch": {"max_sequences": 1}}
    params["train_sets"] = [{"data": sets[name], "weight": it} for name, it in weights.items()]
    params["dev_sets"] = [{"name": name, "data": sets[name]} for name in weights]
    job = Job(tmp_path, "train", **params).ok()
    scores = read_scores(job / "learning_rates")[1]
    words = {
        name: weight * sum(len(text.split()) for _, text in SEQUENCES[name].values())
        for name, weight in weights.items()
    }
    total = sum(count * scores[f"dev_{name}_loss_ctc"] for name, count in words.items())
    assert scores["train_loss_ctc"] == pytest.approx(total / sum(words.values()), rel=1e-5)
    assert torch.load(job / "checkpoint.pt")["step"] == 3 * 13 + 5
    assert "z" in labels_of(job) and "watch dev_a_loss_ctc" in job.log


def test_ranks_a_card_and_resuming_change_nothing(tmp_path, sets):
    params = SMALL | {"sub_epochs": 2, "spec_augment": {}, "num_epochs": 5, "dev_wer": True}
    params["train_sets"] = [{"data": sets["a"], "weight": 0.4}, {"data": sets["b"], "weight": 9.5}]
    params["dev_sets"] = [{"name": name, "data": sets[name]} for name in "ca"]
    params["schedule"] = {"type": "newbob", "key": "dev_a_wer"}
    unbroken = Job(tmp_path / "unbroken", "train", **params).ok()

    attempts = Attempts(tmp_path / "resumed", params)
    attempts.run(num_epochs=1)
    job = attempts.start()
    eventually(lambda: "epoch 2/" in job.log, "an epoch")
    job.process.terminate()
    assert attempts.collect()[0] in (0, -signal.SIGTERM)
    assert outputs(attempts.run()) == outputs(unbroken)

    variables = STAND_IN | {"XDG_CACHE_HOME": tmp_path / "cache"}
    gang = Attempts(tmp_path / "gang", params | {"gpu": 2}, 2, variables=variables).run()
    weights = [torch.load(it / "checkpoint.pt")["model"] for it in (gang, unbroken)]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-3)
    found, expected = (read_scores(it / "learning_rates")[5] for it in (gang, unbroken))
    assert found == pytest.approx(expected, rel=1e-2)


def test_corpora(tmp_path):
    corpora = [toy_corpus(tmp_path / f"corpus-{seed}", 6, seed) for seed in (1, 2)]
    params = TRAINING | {"front_end": LOG_MEL, "learning_rate": 0}
    params["train_sets"] = [{"data": corpora[0], "weight": 0}, {"data": corpora[1], "weight": 2}]
    params["dev_sets"] = [{"name": f"n{i}", "data": it} for i, it in enumerate(corpora)]
    job = Job(tmp_path / "train", "train", **params, speed_perturbation=[1.0]).ok()
    scores = read_scores(job / "learning_rates")[1]
    assert scores["train_loss_ctc"] == pytest.approx(scores["dev_n1_loss_ctc"], rel=1e-5)
    assert scores["train_loss_ctc"] != pytest.approx(scores["dev_n0_loss_ctc"], rel=1e-3)


def test_texts(tmp_path):
    texts = {"first": "ab ba\nb\n", "second": "c a\n"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    layers = [{"type": "embedding", "units": 4}]
    layers.append({"type": "lstm", "units": 4, "bidirectional": False})
    params = {"model": {"layers": layers}, "loss": {"type": "language_model"}, "learning_rate": 0}
    params["train_sets"] = [
        {"data": tmp_path / "first"},
        {"data": tmp_path / "second", "weight": 2},
    ]
    params["dev_sets"] = [{"name": name, "data": tmp_path / name} for name in texts]
    job = Job(tmp_path / "train", "train", **params).ok()
    scores = read_scores(job / "learning_rates")[1]
    assert labels_of(job) == [" ", "a", "b", "c"] and "dev_second_perplexity" in scores
    # Each has eight labels and ends in an epoch.
    mean = (scores["dev_first_loss_lm"] + scores["dev_second_loss_lm"]) / 2
    assert scores["train_loss_lm"] == pytest.approx(mean, rel=1e-5)


def test_each_set_has_its_own_alignments(tmp_path, sets):
    first = Job(tmp_path / "first", "train", **SMALL, train=sets["a"]).ok()
    given = {}
    for name in "ac":
        job = Job(tmp_path / name, "align", checkpoint=first / "checkpoint.pt", features=sets[name])
        given[name] = {"data": sets[name], "alignments": job.ok() / "alignments.hdf"}
    params = SMALL | {"labels": {"type": "alignments"}, "loss": {"type": "cross_entropy"}}
    params["train_sets"] = [given["a"] | {"weight": 0}, given["c"] | {"weight": 2}]
    params["dev_sets"] = [it | {"name": name} for name, it in given.items()]
    job = Job(tmp_path / "train", "train", **params | {"learning_rate": 0}).ok()
    scores = read_scores(job / "learning_rates")[1]
    assert scores["train_loss_ce"] == pytest.approx(scores["dev_c_loss_ce"], rel=1e-5)


def test_a_step_of_ones_own_and_a_choice_by_word_errors(cairn, sets):
    cairn.write("parts.py", (ROOT / "tests/plain_loop.py").read_text())
    training = SMALL | {"dev_wer": True, "num_epochs": 20}
    training["loss"] = {"type": "python", "step": "parts.py:ctc_step"}
    training["train_sets"] = [{"data": "$a"}, {"data": "$b", "weight": 1.5}]
    training["dev_sets"] = [{"name": "c", "data": "$c"}]
    training |= {"keep_epochs": [], "keep_last": 1, "keep_best": 0}
    files = {name: f"$train.{name}" for name in ("model_dir", "learning_rates")}
    jobs = {
        "train": {"kind": "train", "with": training},
        "best": {"kind": "best_checkpoint", "with": files | {"key": "dev_c_wer"}},
        "heard": {
            "kind": "recognize",
            "with": {"checkpoint": "$best.checkpoint", "features": "$c"},
        },
        "score": {"kind": "score", "with": {"reference": "$c", "hypotheses": "$heard.hypotheses"}},
    }
    cairn("run", cairn.experiment(jobs, inputs={name: str(it) for name, it in sets.items()}))
    rates = [it["dev_c_wer"] for it in read_scores(cairn.path("train.learning_rates")).values()]
    assert float(cairn.get("score.wer")) == min(rates) < max(rates)


def test_a_dev_loss_is_ranked_by_what_its_own_set_leaves_out(tmp_path):
    scores = {1: (0.5, 0, 1), 2: (0.9, 1, 0)}
    names = ("dev_b_loss_ctc", "dev_left_out", "dev_b_left_out")
    lines = [
        f"{epoch}: EpochData(learningRate=1, error={dict(zip(names, it, strict=True))}),\n"
        for epoch, it in scores.items()
    ]
    (tmp_path / "scores").write_text("{\n" + "".join(lines) + "}\n")
    for epoch in scores:
        (tmp_path / f"epoch.00{epoch}.pt").touch()
    given = {"model_dir": tmp_path, "learning_rates": tmp_path / "scores", "key": names[0]}
    assert Job(tmp_path / "job", "best_epoch", **given).ok().value("epoch") == 2


def test_other_feature_settings_are_refused(tmp_path, sets):
    other = write_features(tmp_path / "other", SEQUENCES["c"], {"hop": 0.02})
    unknown = write_features(tmp_path / "unknown", SEQUENCES["c"])
    mixed = [{"data": it} for it in (unknown, sets["a"], other)]
    error = Job(tmp_path / "train", "train", **SMALL, train_sets=mixed).error()
    assert "train_sets[2]: it was computed with hop 0.02" in error
    dev_sets = [{"name": "x", "data": other}]
    error = Job(tmp_path / "dev", "train", **SMALL, train_sets=mixed[:2], dev_sets=dev_sets).error()
    assert "dev set 'x': it was computed with hop 0.02" in error


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"train": None}, "'train' is missing"),
        ({"train_sets": [{"data": "$d"}]}, "they take the place of `train`"),
        ({"train": None, "train_sets": [{"data": "$d", "weight": 0}]}, "every weight is 0"),
        ({"dev_sets": [{"name": "a", "data": "$d"}] * 2}, "two are named 'a'"),
        ({"dev_sets": [{"name": "a.b", "data": "$d"}]}, "the name 'a.b' must be"),
        ({"dev_sets": [{"name": "a_loss", "data": "$d"}]}, "without the word 'loss'"),
        ({"dev_sets": [{"name": "a", "data": "$d", "alignments": "$d"}]}, "for labels of that"),
        ({"dev_wer": True}, "dev_wer: needs `dev`"),
        ({"dev_wer": True, "dev": "$d", "labels": {"type": "classes"}}, "do not spell words"),
        (
            {"dev_wer": True, "dev": "$d", "labels": {"type": "phonemes", "lexicon": "$d"}},
            "`phonemes` do not spell words",
        ),
    ],
)
def test_mistakes_are_refused_at_plan(cairn, given, message):
    cairn.write("data", "")
    jobs = {"train": {"kind": "train", "with": SMALL | {"train": "$d"} | given}}
    assert message in cairn.says("plan", cairn.experiment(jobs, inputs={"d": "data"}), status=2)
