"""The jobs ngram and perplexity, beside lmplz's results and a plain reference."""

import gzip
import random

import pytest
from by_hand import Job, write_lines
from harness import ROOT, command, until_exists
from reference_ngrams import assert_same_model, estimate, read_arpa, score, score_sentence, toy_text

TEXT = toy_text(1, 40, 30)
# tests/data/lmplz has what `lmplz --discount_fallback` made of these texts with the same options.
LMPLZ_CASES = {
    "unigrams": (TEXT, {"order": 1}),
    "trigrams": (toy_text(2, 25, 40), {"order": 3}),
    "pruned": (toy_text(3, 120, 40), {"order": 4, "prune": [1, 2]}),
    "tiny": (["a b c", "a a b"], {"order": 4}),
    "limited": (TEXT, {"order": 2, "vocabulary": [f"w{i}" for i in range(1, 9)]}),
}


def write(path, lines):
    path.write_text("".join(line + "\n" for line in lines))
    return path


def ngram(folder, lines, **params):
    folder.mkdir(exist_ok=True)
    for name in params.keys() & {"vocabulary", "add_words"}:
        params[name] = write(folder / name, params[name])
    return Job(folder, "ngram", text=write(folder / "text", lines), **params)


def model_of(job):
    return read_arpa(job.ok() / "lm.arpa")


def words_of(model):
    return {it[0] for it in model if len(it) == 1} - {"<s>", "</s>", "<unk>"}


def assert_sums_to_one(model):
    for context in [(), *(it for it in model if it[-1] != "</s>")]:
        total = sum(10 ** score(model, context, it) for it in [*words_of(model), "</s>", "<unk>"])
        assert total == pytest.approx(1, abs=1e-5), context


@pytest.mark.parametrize("name", LMPLZ_CASES)
def test_estimates_equal_lmplz(tmp_path, name):
    lines, params = LMPLZ_CASES[name]
    expected = read_arpa(ROOT / f"tests/data/lmplz/{name}.arpa")
    assert_same_model(model_of(ngram(tmp_path, lines, **params)), expected)
    if "vocabulary" not in params:
        assert_same_model(estimate(lines, **params), expected)


@pytest.mark.parametrize("seed", range(16))
def test_estimates_equal_the_plain_reference(tmp_path, seed):
    draw = random.Random(seed)
    lines = toy_text(seed, draw.choice([1, 5, 60, 300]), draw.choice([3, 20, 200]))
    order = draw.choice([1, 2, 3, 4, 5, 9])
    prune = sorted(draw.choices([0, 0, 1, 3], k=draw.randint(1, order)))
    found = model_of(ngram(tmp_path, lines, order=order, prune=prune))
    assert_same_model(found, estimate(lines, order, prune))


def test_sorting_on_disk_changes_no_byte(tmp_path):
    def run(name, lines, memory):
        job = ngram(tmp_path / name, lines, order=4, sort_memory=memory)
        job.ok()
        assert not list(job.folder.glob(".*"))
        return (job / "lm.arpa").read_bytes()

    lines = toy_text(5, 35_000, 300)  # More runs than one merge can take.
    assert run("disk", lines, "1M") == run("memory", lines, "1G")


def test_every_form_of_a_text_gives_the_same_model(tmp_path):
    expected = (ngram(tmp_path / "plain", TEXT).ok() / "lm.arpa").read_bytes()
    untidy = "\ufeff" + "\r\n \r\n".join(f"<s>  {line}\t</s>" for line in TEXT[:20])
    (tmp_path / "first.gz").write_bytes(gzip.compress(untidy.encode()))
    rest = [{"id": str(i), "text": line} for i, line in enumerate(TEXT[20:])]
    more = [write_lines(tmp_path / "rest.jsonl", rest)]
    job = Job(tmp_path / "parts", "ngram", text=tmp_path / "first.gz", more_texts=more)
    assert (job.ok() / "lm.arpa").read_bytes() == expected


def test_a_list_whose_transcripts_lie_in_another_file_is_refused(tmp_path):
    write(tmp_path / "a.transcription", ["<s> A B </s> (one)"])
    job = Job(tmp_path, "ngram", text=write(tmp_path / "a.fileids", ["one"]))
    assert "a.transcription, whose edits this job's id would miss" in job.error()


def test_words_are_limited_and_added(tmp_path):
    lines = ["a b a c", "b a <unk> d", "a e b c"]
    for i, (params, words) in enumerate(
        [
            ({"vocabulary": ["a A", "b B", "b(2) B E", "z Z"]}, "abz"),
            ({"add_words": ["z"]}, "abcdez"),
            ({"max_words": 3}, "abc"),
            ({"max_words": 1, "add_words": ["e", "z"], "prune": [1]}, "aez"),
        ]
    ):
        model = model_of(ngram(tmp_path / str(i), lines, **params))
        assert words_of(model) == set(words)
        assert_sums_to_one(model)
    assert ("a", "<unk>") in read_arpa(tmp_path / "0/lm.arpa")
    error = ngram(tmp_path / "case", TEXT, vocabulary=["W1", "W2"]).error()
    assert "lacks 100% of the text; see that its words, such as 'W1', have the text's case" in error


def test_tokens_can_be_labels(tmp_path):
    lines, spelt = ["ab é", "b ab", "ab ab b"], ["a b ▁ é", "b ▁ a b", "a b ▁ a b ▁ b"]
    characters = {"type": "characters"}
    made = ngram(tmp_path / "characters", lines, labels=characters)
    assert_same_model(model_of(made), estimate(spelt, 3))
    job = Job(
        tmp_path / "p", "perplexity", lm=made / "lm.arpa", text=made / "text", labels=characters
    )
    total = sum(sum(score_sentence(model_of(made), line.split())) for line in spelt)
    assert job.ok().value("perplexity") == pytest.approx(10 ** (-total / (15 + 3)))
    assert job.value("word_perplexity") == pytest.approx(10 ** (-total / (7 + 3)))

    labels = {"type": "list", "labels": ["<blank>", " ", "ab", "b", "unused"]}
    job = ngram(tmp_path / "list", lines, labels=labels)
    assert words_of(model_of(job)) == {"▁", "ab", "b", "unused"}
    assert ("ab", "▁", "<unk>") in model_of(job)
    assert "cannot spell 1 of 11 tokens, such as 'é' in" in job.log
    assert "text, line 2; see that" in ngram(tmp_path / "case", ["b", "AB"], labels=labels).error()


def test_tokens_can_be_phonemes(tmp_path):
    labels = {"type": "phonemes", "lexicon": write(tmp_path / "lexicon", ["a AH", "be B IY"])}
    found = model_of(ngram(tmp_path, ["a be", "be be a"], labels=labels))
    assert_same_model(found, estimate(["AH B IY", "B IY B IY AH"], 3))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a", "a </s> <s> b"], "text, line 2: </s> stands inside the sentence"),
        (["<s> </s>", ""], "has no sentences"),
    ],
)
def test_a_bad_text_is_refused(tmp_path, lines, message):
    assert message in ngram(tmp_path, lines).error()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"prune": [1, 0]}, "must not fall"),
        ({"order": 2, "prune": [0, 0, 1]}, "more counts than the model has orders"),
        ({"sort_memory": "2K"}, "at least 1M"),
        ({"vocabulary": "$text", "max_words": 5}, "give that list as `add_words`"),
        ({"labels": {"type": "characters"}, "max_words": 5}, "for a model of words"),
        ({"labels": {"type": "classes"}}, "cannot spell a text"),
        ({"labels": {"type": "list"}}, "give either `labels` or `file`"),
    ],
)
def test_bad_parameters_are_refused_when_planned(cairn, params, message):
    cairn.write("text", "a\n")
    jobs = {"lm": {"kind": "ngram", "with": {"text": "$text"} | params}}
    result = cairn("plan", cairn.experiment(jobs, inputs={"text": "text"}), status=None)
    assert result.returncode != 0
    assert message in " ".join(result.stderr.split())


def test_perplexity_scores_unknown_words_and_ends(tmp_path):
    made = ngram(tmp_path / "lm", TEXT)
    lines = [line.split() for line in toy_text(9, 20, 60)]
    model = model_of(made)
    scores = [it for line in lines for it in score_sentence(model, line)]
    tokens = [word for line in lines for word in (*line, "</s>")]
    known = [it for it, word in zip(scores, tokens, strict=True) if (word,) in model]
    assert len(known) < len(scores)
    (tmp_path / "lm.gz").write_bytes(gzip.compress((made / "lm.arpa").read_bytes()))
    text = write(tmp_path / "text", map(" ".join, lines))
    job = Job(tmp_path, "perplexity", lm=tmp_path / "lm.gz", text=text).ok()
    assert {it["output"]: it["value"] for it in job.events("value")} == pytest.approx(
        {
            "log10_probability": sum(scores),
            "perplexity": 10 ** (-sum(scores) / len(scores)),
            "word_perplexity": 10 ** (-sum(scores) / len(scores)),
            "known_perplexity": 10 ** (-sum(known) / len(known)),
            "unknown_words": len(scores) - len(known),
            "words": len(scores) - len(lines),
        }
    )
    upper = write(tmp_path / "upper", ["W1 W2"])
    job = Job(tmp_path / "upper.job", "perplexity", lm=made / "lm.arpa", text=upper).ok()
    assert "lacks most of the text's tokens, such as 'W1' in line 1" in job.log


def test_a_sweep_shares_one_compact_form_which_gc_removes(cairn):
    write(cairn.folder / "text", toy_text(5, 6000, 2000))
    jobs = {"lm": {"kind": "ngram", "with": {"text": "$text", "order": 4}}}
    inputs = {"text": "text"}
    for name in "abc":
        inputs[name] = write(cairn.folder / name, [f"w1 {name}"]).name
        jobs[f"of_{name}"] = {"kind": "perplexity", "with": {"lm": "$lm.arpa", "text": f"${name}"}}
    cairn("run", cairn.experiment(jobs, inputs=inputs))
    assert len({cairn.get(f"e/of_{name}.perplexity") for name in "abc"}) == 1
    assert sum("building" in cairn.says("logs", f"e/of_{name}") for name in "abc") == 1
    [image] = cairn.home.glob("store/language-models/*/image-*")

    busy = cairn.experiment({"wait": command(f"touch $T/started; {until_exists('go')}")}, "busy")
    running = cairn.start("run", busy)
    cairn.await_file("started")
    cairn("gc", "--apply")
    assert image.exists()
    cairn.write("go", "")
    assert running.wait() == 0
    assert "n-gram model" in cairn.says("gc", "--apply")
    assert not image.exists()
