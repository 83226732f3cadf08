"""Inputs that would give a wrong figure without a word, were they taken as they come."""

import numpy as np
from by_hand import Job, write_lines, write_wav


def test_a_corpus_keeps_its_alternatives_when_scored(tmp_path):
    reference = write_lines(tmp_path / "a.jsonl", [{"id": "1", "text": "so { um / uh / @ } yes"}])
    heard = write_lines(tmp_path / "b.jsonl", [{"id": "1", "text": "so uh yes"}])
    assert Job(tmp_path, "score", reference=reference, hypotheses=heard).ok().value("wer") == 0


def test_recordings_that_a_ctm_cannot_tell_apart(tmp_path):
    reference = write_lines(tmp_path / "a.jsonl", [{"id": it, "text": "x"} for it in ("aB", "Ab")])
    (tmp_path / "b.ctm").write_text("Ab 1 0 1 x\naB 1 0 1 x\n")
    given = {"reference": reference, "hypotheses": tmp_path / "b.ctm"}
    assert "cannot tell the recordings 'aB' and 'Ab'" in Job(tmp_path, "score", **given).error()
    assert Job(tmp_path / "cased", "score", **given, case_sensitive=True).ok().value("wer") == 0


def test_joined_recordings_of_one_name(tmp_path):
    for name, samples in (("a", 8000), ("b", 8000), ("c", 9000)):
        (folder := tmp_path / name).mkdir()
        write_wav(folder / "1.wav", np.zeros(samples))
        (folder / "wav.scp").write_text("rec1 1.wav\n")
        (folder / "segments").write_text(f"{name} rec1 0 0.5\n")
    Job(tmp_path / "same", "corpus", join=[tmp_path / "a", tmp_path / "b"]).ok()
    join = [tmp_path / "a", tmp_path / "c"]
    assert "different recordings called 'rec1'" in Job(tmp_path, "corpus", join=join).error()
    Job(tmp_path / "apart", "corpus", join=join, prefixes=["a-", "c-"]).ok()


def test_a_text_with_ids(tmp_path):
    (tmp_path / "text").write_text("".join(f"spk1-{n} good day\n" for n in range(12)))
    assert (
        "start with ids such as 'spk1-0'" in Job(tmp_path, "ngram", text=tmp_path / "text").error()
    )


def test_the_perplexity_of_a_model_of_characters_needs_its_labels(tmp_path):
    (text := tmp_path / "text").write_text("good day\na good dog\n")
    lm = Job(tmp_path / "lm", "ngram", text=text, labels={"type": "characters"}).ok() / "lm.arpa"
    assert "give the `labels`" in Job(tmp_path, "perplexity", lm=lm, text=text).error()
