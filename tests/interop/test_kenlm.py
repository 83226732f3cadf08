"""KenLM loads what `ngram` writes, and scores texts as `perplexity` does."""

import pytest
from by_hand import Job
from reference_ngrams import toy_text

kenlm = pytest.importorskip("kenlm")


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
