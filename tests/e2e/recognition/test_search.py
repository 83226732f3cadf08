"""Searches with lexica and language models, beside trying everything."""

import itertools
import math
import re

import numpy as np
import pytest
from by_hand import Job, read_lines, toy_speech, write_features
from toy_search import (
    Bigrams,
    all_paths,
    assert_ranks,
    ctc_sums,
    nbest_of,
    passing_model,
    random_scores,
    stored,
)

WIDE = {"type": "beam", "size": 100_000, "nbest": 100}
LETTERS = [" ", "a", "b"]
WORDS = ["a", "ab", "ba", "bb", "aba"]
SCORES = random_scores(12, 6, 4, seed=0)
SUMS = [ctc_sums(it, LETTERS) for it in SCORES]


def text_of(labels):
    return " ".join("".join(labels).split())


def as_written(sums):
    """The texts with their scores, by the labels that spell them as a transcript does."""
    return [(text_of(it), sums[it]) for it in sums if "".join(it) == text_of(it)]


def write(path, text):
    path.write_text(text)
    return path


@pytest.fixture(scope="module")
def letters(tmp_path_factory):
    return passing_model(tmp_path_factory.mktemp("letters"), SCORES, "a b")


@pytest.fixture(scope="module")
def letter_scores(tmp_path_factory, letters):
    return stored(tmp_path_factory.mktemp("scores"), letters)


@pytest.mark.parametrize(("scale", "bonus"), [(0, 0), (0.8, 1.5), (2, -1)])
def test_a_lexicon_and_a_word_model(tmp_path, letter_scores, scale, bonus):
    lm = Bigrams(tmp_path / "lm.arpa", [*WORDS[1:], "other"], seed=1)
    search = WIDE | {"lm": lm.path, "lm_scale": scale, "word_bonus": bonus}
    search["lexicon"] = write(tmp_path / "words", "\n".join(WORDS))
    job = Job(tmp_path, "recognize", **letter_scores, search=search, cpu=2)
    for found, sums in zip(nbest_of(job), SUMS, strict=True):
        allowed = [it for it in as_written(sums) if {*it[0].split()} <= {*WORDS}]
        added = {it: scale * lm.score(it.split()) + bonus * len(it.split()) for it, _ in allowed}
        assert_ranks(found, [(text, score + added[text]) for text, score in allowed])
        for it in found:
            assert it["score"] - it["acoustic_score"] == pytest.approx(added[it["text"]], abs=1e-3)
    assert "lacks 1 of the lexicon's 5 words, such as 'a'" in job.log


def test_without_a_lexicon_an_unknown_word_pays_for_its_spelling(tmp_path, letter_scores):
    lm = Bigrams(tmp_path / "lm.arpa", WORDS, seed=2)

    def added(words):
        unknown = sum(len(it) for it in words if it not in WORDS)
        return 0.2 * (lm.score(words) - unknown * math.log(32)) + 0.5 * len(words)

    search = WIDE | {"lm": lm.path, "lm_scale": 0.2, "word_bonus": 0.5}
    lists = nbest_of(Job(tmp_path, "recognize", **letter_scores, search=search))
    for found, sums in zip(lists, SUMS, strict=True):
        assert_ranks(
            found, [(text, score + added(text.split())) for text, score in as_written(sums)]
        )
    assert {word for it in lists for one in it[:4] for word in one["text"].split()} - {*WORDS}


def test_a_given_lists_word_boundary_may_stand_anywhere(tmp_path):
    given = passing_model(
        tmp_path, SCORES, "a b", labels={"type": "list", "labels": ["|", "a", "b"]}
    )
    search = WIDE | {"lexicon": write(tmp_path / "words", "\n".join(WORDS))}
    for found, sums in zip(
        nbest_of(Job(tmp_path, "recognize", **given, search=search)), SUMS, strict=True
    ):
        assert_ranks(
            found, [(text_of(it), sums[it]) for it in sums if {*text_of(it).split()} <= {*WORDS}]
        )


def test_models_of_labels_are_added_and_taken_away(tmp_path, letter_scores):
    lm = Bigrams(tmp_path / "lm.arpa", ["▁", "a", "b"], seed=3)
    internal = Bigrams(tmp_path / "internal.arpa", ["|", "a", "b"], seed=4)

    def added(labels):
        text = "".join(labels)
        return 0.9 * lm.score(text.replace(" ", "▁")) - 0.7 * internal.score(text.replace(" ", "|"))

    search = WIDE | {"lm": lm.path, "lm_scale": 0.9}
    search |= {"internal_lm": internal.path, "internal_lm_scale": 0.7}
    lists = nbest_of(Job(tmp_path, "recognize", **letter_scores, search=search))
    for found, sums in zip(lists, SUMS, strict=True):
        assert_ranks(found, [(text_of(it), sums[it] + added(it)) for it in sums])


def test_pieces_spell_a_lexicon_as_in_training(tmp_path):
    pieces = ["▁a", "▁b", "b"]
    given = passing_model(tmp_path, SCORES, "ab", labels={"type": "list", "labels": pieces})
    words = ["a", "ab", "bb", "abb"]
    lm = Bigrams(tmp_path / "lm.arpa", words, seed=5)
    search = WIDE | {"lm": lm.path, "lexicon": write(tmp_path / "words", "\n".join(words))}
    lists = nbest_of(Job(tmp_path, "recognize", **given, search=search))
    for found, scores in zip(lists, SCORES, strict=True):
        spelt = [("".join(it).split("▁"), score) for it, score in ctc_sums(scores, pieces).items()]
        allowed = [(it[1:], score) for it, score in spelt if not it[0] and {*it[1:]} <= {*words}]
        assert_ranks(found, [(" ".join(it), score + lm.score(it)) for it, score in allowed])


def test_phonemes_with_homophones_and_variants(tmp_path):
    entries = [("to", 1, "T U"), ("two", 1, "T U"), ("oh", 1, "O"), ("oh", 0.5, "O U")]
    entries += [("toot", 1, "T U T"), ("ooh", 1, "U")]
    lexicon = write(tmp_path / "lexiconp.txt", "".join(f"{a} {b:.1f} {c}\n" for a, b, c in entries))
    given = passing_model(
        tmp_path, SCORES, "to oh", labels={"type": "phonemes", "lexicon": lexicon}
    )
    lm = Bigrams(tmp_path / "lm.arpa", sorted({it[0] for it in entries}), seed=6)

    def readings(sounds):
        if not sounds:
            yield [], 0
        for word, probability, spoken in entries:
            if sounds[: len(own := spoken.split())] == tuple(own):
                for rest, score in readings(sounds[len(own) :]):
                    yield [word, *rest], score + math.log(probability)

    search = WIDE | {"lm": lm.path, "lm_scale": 0.5}
    lists = nbest_of(Job(tmp_path / "wide", "recognize", **given, search=search))
    for found, scores in zip(lists, SCORES, strict=True):
        candidates = [
            (" ".join(words), heard + spoken + 0.5 * lm.score(words))
            for sounds, heard in ctc_sums(scores, ["O", "T", "U"]).items()
            for words, spoken in readings(sounds)
        ]
        assert_ranks(found, candidates)
    by_default = read_lines(Job(tmp_path, "recognize", **given).ok() / "hypotheses.jsonl")
    words = {word for it in by_default for word in it["text"].split()}
    assert words and words <= {it[0] for it in entries}


@pytest.mark.parametrize(("silence", "states"), [("none", 2), ("edges", 2), ("between", 2)])
def test_full_sum_models_give_their_best_path(tmp_path, silence, states):
    scores = random_scores(8, 5, 2 * states + (silence != "none"), seed=1)[1:]
    loss = {"type": "full_sum", "silence": silence, "states_per_label": states}
    loss["loop_probability"] = 0.7
    given = passing_model(tmp_path, scores, "x y", labels={"type": "words"}, loss=loss)
    lm = Bigrams(tmp_path / "lm.arpa", ["x", "y"], seed=7)
    pattern = {"none": "(01|23)+", "edges": "4?((01|23)+4?)?", "between": "4?((01|23)4?)*"}[silence]
    jobs = [
        Job(
            tmp_path / "wide", "recognize", **stored(tmp_path, given), search=WIDE | {"lm": lm.path}
        ),
        Job(tmp_path / "default", "recognize", **given),
    ]
    for own, with_lm, plain in zip(scores, *map(nbest_of, jobs), strict=True):
        candidates = []
        for path, score in all_paths(own):
            outputs = "".join(str(it) for it, _ in itertools.groupby(path))
            if re.fullmatch(pattern, outputs):
                score += sum(math.log(0.7 if a == b else 0.3) for a, b in itertools.pairwise(path))
                candidates.append((["xy"[int(it) // 2] for it in outputs if it in "02"], score))
        assert_ranks(with_lm, [(" ".join(it), score + lm.score(it)) for it, score in candidates])
        assert_ranks(plain, [(" ".join(it), score) for it, score in candidates], count=1)


def test_a_word_of_phonemes_has_no_silence_inside(tmp_path):
    scores = [np.log(np.eye(3)[it] + 1e-3) for it in ([0, 0, 1, 1], [0, 2, 2, 1])]
    labels = {"type": "phonemes", "lexicon": write(tmp_path / "lexicon", "no N O\nmm N\noh O\n")}
    loss = {"type": "full_sum", "silence": "between"}
    given = passing_model(tmp_path, scores, "no", labels=labels, loss=loss)
    job = Job(tmp_path, "recognize", **given, search={"type": "beam", "word_bonus": -1})
    assert [it[0]["text"] for it in nbest_of(job)] == ["no", "mm oh"]


def test_a_label_of_one_state_that_is_held_is_said_once(tmp_path):
    scores = [np.log(np.eye(3)[[2, 0, 0, 0, 0, 1, 1, 1, 2]] + 1e-3)]
    loss = {"type": "full_sum", "loop_probability": 0.3}
    given = passing_model(tmp_path, scores, "x y", labels={"type": "words"}, loss=loss)
    assert nbest_of(Job(tmp_path, "recognize", **given))[0][0]["text"] == "x y"


@pytest.mark.parametrize("search", ["greedy", "beam", "lexicon"])
def test_words_have_their_times_and_their_least_sure_labels_probability(tmp_path, search):
    probabilities = np.eye(4)[[3, 1, 1, 2, 3, 3, 0, 3, 3, 2, 3, 1, 3]] * 0.96 + 0.01
    probabilities[3] = [0.1, 0.1, 0.7, 0.1]
    given = passing_model(tmp_path, [np.log(probabilities)], "a b")
    options = {"type": "greedy" if search == "greedy" else "beam"}
    if search == "lexicon":
        options["lexicon"] = write(tmp_path / "words", "\n".join(WORDS))
    for name, source in (("model", given), ("stored", stored(tmp_path, given))):
        job = Job(tmp_path / name, "recognize", **source, search=options).ok()
        assert (job / "hypotheses.ctm").read_text() == (
            "0 1 0.040 0.120 ab 0.7000\n0 1 0.360 0.120 ba 0.9700\n"
        )


def test_threads_and_shards_change_nothing(tmp_path, letters, letter_scores):
    search = {"type": "beam", "size": 3, "lm": Bigrams(tmp_path / "lm.arpa", WORDS, 1).path}
    whole = Job(tmp_path / "whole", "recognize", **letter_scores, search=search).ok()
    for name, source in (("model", letters), ("stored", letter_scores)):
        lines = []
        for index in range(3):
            options = {"search": search, "shard": {"index": index, "count": 3}, "cpu": 2}
            job = Job(tmp_path / f"{name}{index}", "recognize", **source, **options).ok()
            lines += read_lines(job / "nbest.jsonl")
        assert sorted(lines, key=lambda it: int(it["id"])) == read_lines(whole / "nbest.jsonl")


def train_lm(folder, lines, labels):
    folder.mkdir()
    layers = [
        {"type": "embedding", "units": 8},
        {"type": "lstm", "units": 8, "bidirectional": False},
    ]
    params = {"loss": {"type": "language_model"}, "model": {"layers": layers}}
    params |= {"labels": {"type": labels}, "learning_rate": 0.05, "num_epochs": 8}
    text = write(folder / "text", "\n".join(lines))
    return Job(folder, "train", train=text, **params).ok() / "checkpoint.pt"


def test_fusing_a_neural_model_equals_rescoring_everything_with_it(tmp_path, letter_scores):
    lm = train_lm(tmp_path / "lm", ["ab ba", "ab ab", "b ab c"], "characters")
    jobs = [
        Job(tmp_path / name, "recognize", **letter_scores, search=WIDE | more, cpu=2)
        for name, more in (
            ("plain", {}),
            ("fused", {"lm": lm, "lm_scale": 0.6, "nbest": 1000}),
            ("rescored", {"rescoring": {"lm": lm, "scale": 0.6}, "nbest": 1000}),
        )
    ]
    plain, fused, rescored = map(nbest_of, jobs)
    compared = 0
    for sums, first, second in zip(SUMS, fused, rescored, strict=True):
        added = {it["text"]: it["score"] - it["acoustic_score"] for it in second}
        assert [it["score"] for it in second] == sorted(
            (it["score"] for it in second), reverse=True
        )
        for it in first:
            # Rescoring sees the text, and so none of the spaces that a path may have besides.
            if abs(sums.get(tuple(it["text"]), 0) - it["acoustic_score"]) < 3e-4:
                assert it["score"] - it["acoustic_score"] == pytest.approx(
                    added[it["text"]], abs=2e-3
                )
                compared += 1
    assert compared > 100
    assert [it[0]["text"] for it in plain] != [it[0]["text"] for it in rescored]


def test_rescoring_with_ngrams_equals_searching_with_them(tmp_path, letter_scores):
    lm = Bigrams(tmp_path / "lm.arpa", WORDS, seed=1).path
    search = WIDE | {"lexicon": write(tmp_path / "words", "\n".join(WORDS))}
    jobs = [
        Job(tmp_path / name, "recognize", **letter_scores, search=search | more)
        for name, more in (
            ("fused", {"lm": lm, "lm_scale": 2, "word_bonus": 3}),
            ("rescored", {"rescoring": {"lm": lm, "scale": 2, "word_bonus": 3}}),
        )
    ]
    for first, second in zip(*map(nbest_of, jobs), strict=True):
        assert_ranks(first, [(it["text"], it["score"]) for it in second])
    assert len({(it / "hypotheses.ctm").read_text() for it in jobs}) == 1


@pytest.fixture(scope="module", params=["transducer", "attention"])
def label_model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    loss = {
        "transducer": {"predictor": {"units": 8}, "joiner": {"units": 16}},
        "attention": {"decoder": {"blocks": 1, "heads": 2, "expansion": 1, "dropout": 0}},
    }[request.param] | {"type": request.param}
    layers = [{"type": "stack", "frames": 3}, {"type": "lstm", "units": 12}]
    params = {"model": {"layers": layers}, "loss": loss, "learning_rate": 0.02, "num_epochs": 12}
    data = write_features(folder / "data", toy_speech(80, seed=1), {"hop": 0.01})
    job = Job(folder, "train", train=data, batch={"max_sequences": 8}, **params).ok()
    return request.param, job / "checkpoint.pt"


def test_transducers_and_decoders_take_lexica_and_language_models(tmp_path, label_model):
    loss, checkpoint = label_model
    speech = toy_speech(6, seed=2)
    given = {
        "checkpoint": checkpoint,
        "features": write_features(tmp_path / "dev", speech, {"hop": 0.01}),
    }
    words = ["ab", "ba", "cab", "c"]
    lm = Bigrams(tmp_path / "lm.arpa", words, seed=1)
    search = {"type": "beam", "size": 24} | ({"length_exponent": 0} if loss == "attention" else {})
    lexicon = {"lexicon": write(tmp_path / "words.txt", "\n".join(words))}
    neural = train_lm(tmp_path / "lm", ["c c c", "c c", "ab c"] * 4, "characters")
    jobs = {
        name: Job(tmp_path / name, "recognize", **given, search=search | more)
        for name, more in {
            "words": lexicon | {"lm": lm.path, "lm_scale": 0.3, "word_bonus": 1},
            "few": {"lexicon": write(tmp_path / "few.txt", "ab\nc\n")},
            "internal": {"internal_lm_scale": 0.2},
            "neural": {"lm": neural, "lm_scale": 0.1},
            "rescored": {"rescoring": {"lm": neural, "scale": 0.1}},
        }.items()
    }
    lists = {name: nbest_of(job) for name, job in jobs.items()}
    for name in ("words", "internal"):
        pairs = zip(lists[name], speech.values(), strict=True)
        assert sum(found[0]["text"] == text for found, (_, text) in pairs) >= 4, name
    for it in itertools.chain(*lists["words"]):
        added = 0.3 * lm.score(it["text"].split()) + len(it["text"].split())
        assert it["score"] - it["acoustic_score"] == pytest.approx(added, abs=1e-3)
    assert {word for it in itertools.chain(*lists["few"]) for word in it["text"].split()} == {
        "ab",
        "c",
    }
    assert all(it["score"] > it["acoustic_score"] for it in itertools.chain(*lists["internal"]))
    for fused, rescored in zip(lists["neural"], lists["rescored"], strict=True):
        assert fused[0]["text"] == rescored[0]["text"]
        first, second = (it[0]["score"] - it[0]["acoustic_score"] for it in (fused, rescored))
        assert first == pytest.approx(second, abs=1e-3)
    lines = [it.split() for it in (jobs["words"] / "hypotheses.ctm").read_text().splitlines()]
    for (id, (frames, _)), found in zip(speech.items(), lists["words"], strict=True):
        own = [it for it in lines if it[0] == id]
        assert [it[4] for it in own] == found[0]["text"].split()
        assert all(0 <= float(it[2]) < float(it[2]) + float(it[3]) < len(frames) / 99 for it in own)


def test_minutes_of_speech_are_followed_to_their_end(tmp_path, label_model):
    gap = np.tile(3 * np.eye(6)[0] + 1, (4, 1))
    parts = toy_speech(400, seed=4).values()
    frames = np.concatenate([it for own, _ in parts for it in (own, gap)])
    features = write_features(tmp_path / "long", {"long": (frames, "")}, {"hop": 0.01})
    given = {"checkpoint": label_model[1], "features": features}
    job = Job(tmp_path, "recognize", **given, search={"type": "beam", "size": 2}).ok()
    lines = [it.split() for it in (job / "hypotheses.ctm").read_text().splitlines()]
    assert [it[4] for it in lines] == read_lines(job / "hypotheses.jsonl")[0]["text"].split()
    assert (
        len(frames) / 100 > 60
        and float(lines[-1][2]) + float(lines[-1][3]) > len(frames) / 100 - 16
    )


@pytest.mark.parametrize(
    ("lexicon", "lm", "more", "message"),
    [
        ("ab\nba\ncab\n", None, {}, r"words:3: .*'cab'"),
        (
            "ab\nba\n",
            ["AB", "BA"],
            {},
            r"lm.arpa has only 0 of the 2 words of .*words.*'ab'.*'(AB|BA)'",
        ),
        (None, ["AB", "BA"], {}, r"can spell hardly any of the words of .*lm.arpa"),
        (None, ["▁ab", "▁a", "ba"], {}, "is a model of pieces"),
        ("ab\nba\n", ["▁ab", "ab", "ba"], {}, "is a model of pieces"),
        (None, ["▁", *"abcdefg"], {}, "is a model of pieces or characters"),
        (None, WORDS, {"lm_unit": "labels"}, "is not a model of this model's labels"),
        (None, None, {"internal_lm_scale": 0.3}, "as `internal_lm`, or use `prior_scale`"),
        (None, None, {"max_length": 3}, "does not apply to a model with the loss `ctc`"),
    ],
)
def test_what_does_not_fit_is_named(tmp_path, letter_scores, lexicon, lm, more, message):
    search = {"type": "beam"} | more
    if lexicon:
        search["lexicon"] = write(tmp_path / "words", lexicon)
    if lm:
        search["lm"] = Bigrams(tmp_path / "lm.arpa", lm, seed=0).path
    assert re.search(message, Job(tmp_path, "recognize", **letter_scores, search=search).error())
