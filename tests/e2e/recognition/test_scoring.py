"""`score` and `compare` on NIST's formats. tests/interop compares them with sclite itself."""

import csv
import gzip
import itertools
import json
import random
import re
import subprocess

import numpy as np
import pytest
from by_hand import Job, read_lines, write_lines, write_wav

STM = """;; A comment.
call A Ann 0.0 2.0 <O,F> one { two / too }
call A Ann 3.0 4.0 IGNORE_TIME_SEGMENT_IN_SCORING
call A Bob 4.0 6.0 three four
call B Cy 0.0 9.0 five
"""
CTM = """call a 0.1 0.2 ONE 0.9
call a 1.8 0.2 TOO 0.9
call a 2.5 0.2 cough 0.9
call a * * <ALT_BEGIN>
call a 4.0 0.5 tree
call a * * <ALT>
call a 4.0 0.5 three
call a * * <ALT_END>
call a 7.0 0.2 for 0.9
"""
GLM = """;; Rules.
* case_sensitive = 'F'
ok => OKAY / [ ] __ [ ]  ;; Only a whole word.
GONNA => GOING TO
;; INPUT_DEPENDENT_APPLICATION = "hyp"
[HE'S] => [{HE IS / HE HAS}] / [ ] __ [ ]
"""


@pytest.fixture
def run(tmp_path):
    """Takes files by their text, under names that do not tell their form, or as rows."""
    numbers = itertools.count()

    def start(reference, hypotheses=None, **params):
        folder = tmp_path / str(next(numbers))
        folder.mkdir()
        params |= {"reference": reference}
        params |= {} if hypotheses is None else {"hypotheses": hypotheses}
        for name in {"reference", "hypotheses", "first", "second", "glm"} & params.keys():
            content, params[name] = params[name], folder / name
            if isinstance(content, list):
                write_lines(params[name], content)
            else:
                params[name].write_bytes(content.encode() if isinstance(content, str) else content)
        return Job(folder / "job", "compare" if hypotheses is None else "score", **params)

    return start


def marks(job):
    return [line["marks"] for line in read_lines(job.ok() / "word_alignments.jsonl")[1:]]


def rows(*texts):
    return [{"id": f"s-{number}", "text": text} for number, text in enumerate(texts)]


def trn(*texts):
    return "".join(f"{text} (s-{number})\n" for number, text in enumerate(texts))


@pytest.mark.parametrize(
    ("right", "heard", "params", "expected"),
    [
        ("a b c", "A x c d", {}, "CSCI"),
        ("a b", "A b", {"case_sensitive": True}, "SC"),
        ("été", "ÉTÉ", {}, "S"),
        ("été", "ÉTÉ", {"case_sensitive": False}, "C"),
        ("a { b c / d / @ } e {f/g}", "a e g", {}, "CCC"),
        ("a;tag b\\;c", "a b\\;c;tag", {}, "CC"),
        ("a (uh) b", "a b", {}, "CDC"),
        ("a (uh) b (um)", "a b um", {"optional_words": True}, "CCCC"),
        ("fi- -ish", "fish fish", {}, "SS"),
        ("fi- -ish x-", "fish fish fish", {"fragments": True}, "CCS"),
        ("a b c d e", "x y z a b", {}, "IIICCDDD"),
        ("a b c d e", "x y z a b", {"rules": "plain"}, "SSSSS"),
        ("{ a }", "a", {"rules": "plain"}, "DCD"),
        ("well-known fi-", "well known fi", {"split_hyphens": True}, "CCS"),
        ("OK he has (gonna) look", "okay he's look", {"glm": GLM, "optional_words": True}, "C" * 6),
        ("he's", "he is", {"glm": GLM}, "IS"),
        ("a-b", "a b", {"glm": GLM}, "CC"),
        ("a-b", "a b", {"glm": GLM, "split_hyphens": False}, "IS"),
    ],
)
def test_the_rules(run, right, heard, params, expected):
    assert marks(run(trn(right), trn(heard), **params)) == [expected]


def test_manifests_keep_the_plain_rules_unless_asked(run):
    right, heard = "a b c d e", "x y z a b"
    assert marks(run(rows(right), rows(heard))) == ["SSSSS"]
    assert marks(run(rows(right), rows(heard), rules="sclite")) == ["IIICCDDD"]
    assert (
        marks(run(rows(right), trn(heard))) == marks(run(trn(right), rows(heard))) == ["IIICCDDD"]
    )
    assert marks(run(rows("(uh) a"), rows("a"), optional_words=True)) == ["CC"]
    assert marks(run("id\ttext\ns-0\ta (laughs)\n", rows("a (laughs)"))) == ["CC"]
    with pytest.raises(subprocess.CalledProcessError):
        run(rows("a"), rows("a"), rules="plain", fragments=True)


def test_timed_words_are_dealt_to_segments(run):
    job = run(gzip.compress(STM.encode()), gzip.compress(CTM.encode()))
    assert marks(job) == ["CC", "CS", "D"]
    assert {name: it["wer"] for name, it in job.value("speakers").items()} == dict(
        ann=0, bob=50, cy=100
    )
    assert job.value("sentence_errors") == dict(rate=pytest.approx(200 / 3), errors=2, length=3)
    assert job.value("character_errors") == dict(
        substitutions=0, insertions=0, deletions=5, length=21
    )
    assert "no hypothesis for 'call_B_00000000_00009000', whose words count as deleted" in job.log
    assert "call_B" in run(STM, CTM, missing="fail").error()


def test_the_order_of_lines_does_not_matter(run):
    stm, ctm = STM.splitlines(keepends=True), CTM.splitlines(keepends=True)
    job = run("".join(stm[::-1]), "".join(ctm[3:] + ctm[:3]))
    assert marks(job) == ["D", "CS", "CC"] and "order of their times" in job.log


def test_overlapping_segments_are_pointed_out(run):
    job = run("f 1 s 0 4 a\nf 1 t 1 3 b\n", "f 1 0 1 a\nf 1 2 1 b\n")
    assert marks(job) == ["CI", "D"] and "overlap an earlier one" in job.log
    assert "overlap" not in run(STM, CTM).ok().log


def test_a_rule_divides_a_timed_words_time(run):
    job = run("f 1 s 0 1 going\nf 1 s 1 3 to he is\n", "f 1 0.6 0.8 gonna\nf 1 2 1 he's\n", glm=GLM)
    assert marks(job) == ["C", "CCC"]


def test_forms_can_be_mixed(run):
    timed = "s-1 1 0.5 0.1 c\ns-0 1 0.0 0.1 a\ns-0 1 0.1 0.1 x\n"
    assert marks(run(rows("a b", "c"), timed)) == marks(run(trn("a b", "c"), timed)) == ["CS", "C"]
    ids = ["call_A_00000000_00002000", "call_A_00004000_00006000", "call_B_00000000_00009000"]
    heard = [{"id": id, "text": "five"} for id in ids]
    assert marks(run(STM, heard)) == ["DS", "DS", "C"]
    assert "as a ctm file" in run(STM, rows("a")).error()


def test_timed_words_find_a_corpus_and_its_features_in_their_recordings(tmp_path):
    write_wav(tmp_path / "my call.wav", np.zeros(8000 * 6))
    spans = [(4, 6, "c"), (0, 2, "a b")]
    listed = [
        {"id": t, "audio": "my call.wav", "start": s, "end": e, "text": t} for s, e, t in spans
    ]
    manifest = write_lines(tmp_path / "list", listed)
    corpus = Job(tmp_path / "corpus", "corpus", manifest=manifest).ok() / "corpus"
    features = Job(tmp_path / "features", "features", corpus=corpus).ok() / "features"
    ctm = tmp_path / "heard.ctm"
    ctm.write_text("my_call 1 4.5 1 c 0.9\nmy_call 1 0 1 a 0.9\nmy_call 1 1 1 x 0.9\n")
    for number, reference in enumerate([manifest, corpus, features]):
        job = Job(tmp_path / str(number), "score", reference=reference, hypotheses=ctm)
        assert marks(job) == ["C", "CS"]

    stm = tmp_path / "right.stm"
    stm.write_text("my_call 1 s 0 2 a b\nmy_call 1 s 4 6 c\nlost 1 s 0 1 d\n")
    (tmp_path / "my call.wav").rename(tmp_path / "my_call.wav")
    job = Job(tmp_path / "stm", "score", reference=stm, hypotheses=ctm).ok()
    lines = read_lines(job / "word_alignments.jsonl")[1:]
    assert [line["has_audio"] for line in lines] == [True, True, False]


def test_a_missing_hypothesis_is_never_passed_over(run):
    sides = trn("a", "b c", "d"), trn("a")
    assert "no hypothesis for 's-1' and 1 more" in run(*sides).error()
    for missing, wer in (("empty", 75), ("skip", 0)):
        job = run(*sides, missing=missing).ok()
        assert job.value("wer") == wer and "'s-1' and 1 more" in (job / "report.txt").read_text()


@pytest.mark.parametrize(
    ("reference", "hypotheses", "params", "message"),
    [
        (trn("a", "b", "c") + "d\n", trn("a"), {}, "reference:4: a line of a trn file ends"),
        (trn("a { b"), trn("a"), {}, "reference:1: a { opens"),
        (trn("a"), trn("{ / }"), {}, "hypotheses:1: braces hold no word"),
        (trn("a"), trn("a") * 2, {}, "hypotheses:2: an earlier utterance has the id 's-0'"),
        (trn("a"), trn("a", "b"), {"missing": "skip"}, "such as 's-1'"),
        (STM + "call A Ann 1,5 2 a\n", CTM, {}, "reference:6: the start '1,5' is not a number"),
        (STM + "call A Ann 9 2 a\n", CTM, {}, "reference:6: the segment ends at 2"),
        (STM, CTM + "other A 1 1 a\n", {}, "hypotheses:10: channel 'A' of 'other' is not in"),
        (STM, CTM + "call 1 1 1 a\n", {}, "which has channel 'A'"),
        (STM, CTM + "call A 8 1 new york\n", {}, "hypotheses:10: the confidence 'york'"),
        (STM, CTM + "call A * * <ALT_BEGIN>\n", {}, "hypotheses:10: <ALT_BEGIN> has no"),
        (STM, CTM + "call A * * <ALT>\n", {}, "hypotheses:10: <ALT> has no"),
        (CTM, STM, {}, "is a ctm file"),
        (trn("a"), trn("a"), {"glm": ";;\nA -> B\n"}, "glm:2: expected a rule"),
        (trn("a"), trn("a"), {"glm": ""}, "glm has no rule"),
        (trn("a"), trn("a"), {"speaker_from_id": "(x)"}, "finds nothing in 's-0'"),
        (trn("a"), trn("a"), {"resample": "speakers"}, "needs several speakers"),
    ],
    ids=itertools.count(),
)
def test_bad_input_is_named(run, reference, hypotheses, params, message):
    assert message in run(reference, hypotheses, **params).error()


def test_damaged_files_give_a_result_or_a_message(run):
    draw = random.Random(5)
    for _ in range(40):
        texts = [STM, CTM, GLM]
        which = draw.randrange(3)
        for _ in range(3):
            at = draw.randrange(len(texts[which]))
            piece = draw.choice([*"{}/()@;<>[]_-*\n ", "1e999", "=>", ""])
            texts[which] = texts[which][:at] + piece + texts[which][at + draw.randrange(3) :]
        job = run(texts[0], texts[1], glm=texts[2], optional_words=True, fragments=True)
        assert job.wait() == 0 or str(job.folder.parent) in job.error(), texts


def test_speakers_come_from_ids(run):
    lines = "a (Ann-1)\na (bob_1)\na (4t0c0201)\na (x)\n"
    assert list(run(lines, lines).ok().value("speakers")) == ["4t0", "ann", "bob", "unknown"]
    assert list(run(lines, lines, speaker_from_id="(.)$").ok().value("speakers")) == ["1", "x"]


def test_the_report(run):
    job = run(trn("the cat sat", "a cat", "fine"), trn("the hat sat down", "hat", "fine")).ok()
    report = (job / "report.txt").read_text()
    assert "SER 66.67% of 3 sentences" in report and "fine" not in report
    assert ["s", "3", "2", "6", "3", "2", "1", "1", "66.67"] in [
        line.split() for line in report.splitlines()
    ]
    assert "confusions\n      2  cat -> hat\n" in report and "insertions\n      1  down\n" in report
    assert report.endswith(
        "s-1: 1 substituted, 0 inserted, 1 deleted\n"
        "  reference:  a cat\n  hypothesis: * hat\n              D S\n"
    )


def test_the_interval_follows_what_is_drawn(run):
    right = [{"id": f"{i}", "speaker": f"{i // 20}", "text": "a"} for i in range(400)]
    heard = [{"id": f"{i}", "text": "a" if i < 200 else "b"} for i in range(400)]
    interval = run(right, heard).ok().value("wer_interval")
    assert interval == pytest.approx([50 - 1.96 * 2.5, 50 + 1.96 * 2.5], abs=0.3)
    assert run(right[::-1], heard).ok().value("wer_interval") == interval
    assert run(right, heard, resample="speakers").ok().value("wer_interval") == [30, 70]


def test_hours_of_speech_in_one_utterance(run):
    draw = random.Random(1)
    right = [f"w{draw.randrange(1000)}" for _ in range(30_000)]
    heard = [
        word + "x" if i % 7 == 0 and draw.random() < 0.7 else word for i, word in enumerate(right)
    ]
    wrong = sum(word.endswith("x") for word in heard)
    job = run(rows(" ".join(right)), rows(" ".join(heard))).ok()
    assert job.value("word_errors")["substitutions"] == wrong
    assert job.value("character_errors")["insertions"] == wrong
    low, high = job.value("wer_interval")
    assert (
        low < job.value("wer") == pytest.approx(wrong / 300) and job.value("wer") < high < low + 1
    )


@pytest.mark.parametrize(("worse", "better"), [(0, 0), (9, 1), (2, 5), (35_000, 34_400)])
def test_compare_is_a_sign_test_where_utterances_differ_by_one_error(run, worse, better):
    first, second = "x" * worse + "a" * better + "ax", "a" * worse + "x" * better + "ax"
    job = run(trn(*"a" * len(first)), first=trn(*first), second=trn(*second)).ok()
    count, ways, tail = worse + better, 1, 0
    for k in range(min(worse, better) + 1):
        tail, ways = tail + ways, ways * (count - k) // (k + 1)
    assert job.value("difference") == pytest.approx(100 * (worse - better) / len(first))
    assert job.value("p_value") == pytest.approx(min(1, 2 * tail / 2**count), rel=1e-3)


def test_compare_skips_what_either_lacks(run):
    sides = dict(first=trn("x", "a", "x"), second=trn("a", "a"))
    assert "second: there is no hypothesis for 's-2'" in run(trn(*"aaa"), **sides).error()
    job = run(trn(*"aaa"), **sides, missing="skip").ok()
    assert [job.value(name) for name in ("first_wer", "second_wer", "difference")] == [50, 0, 50]


def test_tables_show_intervals_when_asked(cairn):
    cairn.write("ref.trn", trn(*["a b"] * 30))
    cairn.write("hyp.trn", trn(*["a b", "a x", "A b"] * 10))
    params = {"reference": "$ref", "hypotheses": "$hyp", "case_sensitive": "$case"}
    job = {"kind": "score", "for": {"case": [False, True]}, "with": params}
    cairn("run", cairn.experiment({"score": job}, inputs={"ref": "ref.trn", "hyp": "hyp.trn"}))
    assert re.search(
        r"wer 16.67 .* speakers \{1 entry}  wer_interval \[[\d.]{,5},[\d.]{,5}]",
        cairn("status", "--values", "score").stdout,
    )
    assert cairn.json("table")["value_columns"] == ["cer", "wer"]
    low, high = json.loads(cairn.get("score[case=false].wer_interval"))
    assert low < 100 / 6 < high

    def table(form):
        return cairn(
            "table", "--value", "wer,wer_interval", "--format", form, "--decimals", 1
        ).stdout

    ends = f"{low:.1f}, {high:.1f}"
    assert f"16.7*  [{ends}]" in table("text") and rf"\[{ends}\]" in table("markdown")
    assert rf"\textbf{{16.7}} & {{[}}{ends}]" in table("latex")
    assert list(csv.reader(table("csv").splitlines()))[:2] == [
        ["case", "wer", "wer_interval.low", "wer_interval.high"],
        ["false", "16.7", *ends.split(", ")],
    ]
