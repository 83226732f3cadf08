"""KenLM loads what `ngram` writes, and scores texts as `perplexity` does."""

import os
from pathlib import Path

import pytest
from by_hand import Job
from harness import ROOT
from reference_ngrams import toy_text

kenlm = pytest.importorskip("kenlm")

SAMPLES = Path(os.environ.get("CAIRN_PUBLIC_DATA", ROOT.parent / "shared/data"))


@pytest.mark.parametrize("params", [{"order": 2}, {"order": 5}, {"order": 4, "prune": [1, 1, 2]}])
def test_kenlm_gives_the_same_scores(tmp_path, params):
    (tmp_path / "train").write_text("\n".join(toy_text(1, 3000, 500)))
    lines = toy_text(1, 20, 500) + toy_text(2, 200, 700)
    (tmp_path / "test").write_text("\n".join(lines))
    arpa = Job(tmp_path / "lm", "ngram", text=tmp_path / "train", **params).ok() / "lm.arpa"
    job = Job(tmp_path / "perplexity", "perplexity", lm=arpa, text=tmp_path / "test").ok()

    model = kenlm.Model(str(arpa))
    scores, _, are_unknown = zip(
        *(it for line in lines for it in model.full_scores(line)), strict=True
    )
    assert job.value("log10_probability") == pytest.approx(sum(scores), abs=1e-4)
    assert job.value("unknown_words") == sum(are_unknown) > 0


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="CAIRN_PUBLIC_DATA names no public samples")
def test_the_models_of_kenlm_and_sphinx(tmp_path):
    def total(arpa, sentence):
        (tmp_path / "text").write_text(sentence)
        (tmp_path / "events").unlink(missing_ok=True)
        return Job(tmp_path, "perplexity", lm=arpa, text="text").ok().value("log10_probability")

    arpa = SAMPLES / "formats/kenlm/lm/test.arpa"
    model = kenlm.Model(str(arpa))
    for row in (SAMPLES / "formats/kenlm/expected_scores.tsv").read_text().splitlines()[2:]:
        sentence = " ".join(row.split("\t")[:2]).strip()
        words = sentence.removeprefix("<s>").removesuffix("</s>")
        expected = sum(score for score, *_ in model.full_scores(words))
        assert total(arpa, sentence) == pytest.approx(expected, abs=1e-5)
    assert total(SAMPLES / "an4/etc/an4.lm", "A B") == pytest.approx(3 * -2.0253)
