"""`score` beside NIST's sclite, and its statistics beside SciPy's."""

import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from by_hand import Job, read_lines
from harness import ROOT

SAMPLES = Path(os.environ.get("CAIRN_PUBLIC_DATA", ROOT.parent / "shared/data")) / "formats"
needs_samples = pytest.mark.skipif(
    not SAMPLES.is_dir(), reason="CAIRN_PUBLIC_DATA names no public samples"
)
needs_sclite = pytest.mark.skipif(not shutil.which("sclite"), reason="needs SCTK")
FLAGS = {"optional_words": "-D", "fragments": "-F", "case_sensitive": "-s"}
WORDS = [
    "a",
    "b",
    "c",
    "A",
    "ab",
    "abc",
    "ab-",
    "-bc",
    "(a)",
    "(b)",
    "(ab-)",
    "(-bc)",
    "é",
    "É",
    "a;tag",
    "b*",
]


def assert_as_sclite(folder, reference, hypotheses, ids="spu_id", **params):
    """Compares each speaker's counts and each utterance's alignment. Returns the job."""
    job = Job(folder / "job", "score", reference=reference, hypotheses=hypotheses, **params).ok()
    forms = ("stm", "ctm") if ".stm" in reference.name else ("trn", "trn")
    command = ["sclite", "-r", reference, forms[0], "-h", hypotheses, forms[1], "-i", ids]
    command += [FLAGS[name] for name, on in params.items() if on]
    said = subprocess.check_output([*command, "-f", "0", "-o", "rsum", "sgml", "stdout"], text=True)
    names = [
        "sentences",
        "length",
        "correct",
        "substitutions",
        "deletions",
        "insertions",
        "wrong_sentences",
    ]
    theirs = {
        speaker: [int(count) for count in counts]
        for speaker, *counts in re.findall(
            r"\| *(\S+) *\| *(\d+) +(\d+) *\| *(\d+) +(\d+) +(\d+) +(\d+) +\d+ +(\d+) *\|", said
        )
    }
    total = theirs.pop("Sum")
    marks = {
        speaker: sorted(
            "".join(re.findall(r'(?:^|:)([CSDI]),(?=[",])', path.strip()))
            for path in re.findall(r"<PATH.*?>\n(.*?)</PATH>", paths, re.DOTALL)
        )
        for speaker, paths in re.findall(r'<SPEAKER id="(.*?)">(.*?)</SPEAKER>', said, re.DOTALL)
    }
    ours = {speaker: [] for speaker in marks}
    for line in read_lines(job / "word_alignments.jsonl")[1:]:
        ours[line["speaker"]].append(line["marks"])
    assert {speaker: sorted(lines) for speaker, lines in ours.items()} == marks
    speakers = job.value("speakers")
    assert {name: [counts[key] for key in names] for name, counts in speakers.items()} == theirs
    assert job.value("wer") == pytest.approx(100 * sum(total[3:6]) / total[1])
    return job


@needs_sclite
@needs_samples
@pytest.mark.parametrize("params", [{}, {"optional_words": True, "fragments": True}], ids=str)
@pytest.mark.parametrize(
    ("folder", "reference", "hypotheses"),
    [
        ("sctk/src/sclite/testdata", "csrnab.ref", "csrnab.hyp"),
        ("sctk/src/sclite/testdata", "tests.ref", "tests.hyp"),
        ("sctk/src/sclite/testdata", "lvc_ref.stm", "lvc_hyp.ctm"),
        ("sctk/src/hubscr/test1.base", "lvc_refe.stm", "lvc_hyp.ctm"),
        ("sctk/src/hubscr/test1.base", "lvc_refe.stm.filt", "lvc_hyp.ctm.filt"),
        ("i6_core/tests/job_tests/recognition/files", "ref.stm", "hyp.ctm"),
    ],
)
def test_published_samples(tmp_path, folder, reference, hypotheses, params):
    files = [SAMPLES / folder / name for name in (reference, hypotheses)]
    assert_as_sclite(tmp_path, *files, "wsj" if reference == "csrnab.ref" else "spu_id", **params)


@needs_samples
def test_a_glm_gives_what_nists_filter_gave(tmp_path):
    folder = SAMPLES / "sctk/src/hubscr/test1.base"
    jobs = [
        Job(
            tmp_path / f"job{ending}",
            "score",
            reference=folder / f"lvc_refe.stm{ending}",
            hypotheses=folder / f"lvc_hyp.ctm{ending}",
            **params,
        ).ok()
        for ending, params in (("", {"glm": folder / "example.glm"}), (".filt", {}))
    ]
    assert read_lines(jobs[0] / "word_alignments.jsonl") == read_lines(
        jobs[1] / "word_alignments.jsonl"
    )


def random_text(draw, most, marked, depth=0):
    def piece():
        if not marked or depth > 1 or draw.random() > 0.15:
            return draw.choice(WORDS if marked else WORDS[:4])
        choices = [
            random_text(draw, 2, marked, depth + 1) or "@" for _ in range(draw.randint(2, 3))
        ]
        return draw.choice(["{ " + " / ".join(choices) + " }", "{" + "/".join(choices) + "}"])

    return " ".join(piece() for _ in range(draw.randint(0, most)))


OPTIONS = [{}, {"optional_words": True, "fragments": True}, {"optional_words": True}]
OPTIONS += [{"fragments": True, "case_sensitive": True}]


@needs_sclite
@pytest.mark.parametrize("params", OPTIONS, ids=str)
def test_a_thousand_random_pairs_of_trn_lines(tmp_path, params):
    draw = random.Random(str(params))
    for side in ("ref", "hyp"):
        texts = [random_text(draw, 14, marked=number % 3 > 0) for number in range(1000)]
        lines = [f"{text} (s{number % 200}-{number})\n" for number, text in enumerate(texts)]
        (tmp_path / side).write_text("".join(lines))
    assert_as_sclite(tmp_path, tmp_path / "ref", tmp_path / "hyp", **params)


@needs_sclite
@pytest.mark.parametrize("params", OPTIONS[:2], ids=str)
def test_a_thousand_random_segments_with_timed_words(tmp_path, params):
    draw = random.Random(str(params))
    stm, ctm = [], []
    for number in range(200):
        channel, end = f"rec{number // 2:03d} {'AB'[number % 2]}", 0
        for _ in range(5):
            start = max(end - 0.3 * draw.random() if draw.random() < 0.1 else end, 0)
            start += draw.choice([0, 0.7])
            end = round(start + draw.uniform(0.5, 3), 1)
            text = random_text(draw, 8, marked=True)
            text = "IGNORE_TIME_SEGMENT_IN_SCORING" if draw.random() < 0.1 else text
            label = draw.choice(["", "<O,F> "])
            stm.append(f"{channel} Spk{number} {start:.2f} {end:.2f} {label}{text}\n")
        # Times in tenths put many words' middles on a border. Some channels have no words.
        time = 0 if number % 17 else end + 1
        while time < end + 1:
            lines = [
                f"{channel} {time + 0.1 * i:.1f} {draw.choice([0.2, 0.4])} {draw.choice(WORDS)}\n"
                for i in range(3)
            ]
            if draw.random() < 0.1:
                begin, middle, stop = (f"{channel} * * <ALT{s}>\n" for s in ("_BEGIN", "", "_END"))
                ctm += [begin, lines[0], middle, *lines[1:], stop]
            else:
                ctm.append(lines[0])
            time += draw.choice([0.3, 0.4, 0.9])
    (tmp_path / "ref.stm").write_text("".join(stm))
    (tmp_path / "hyp.ctm").write_text("".join(ctm))
    assert_as_sclite(tmp_path, tmp_path / "ref.stm", tmp_path / "hyp.ctm", **params)


@needs_sclite
@pytest.mark.parametrize("marked", [False, True])
def test_long_utterances(tmp_path, marked):
    draw = random.Random(marked)
    pieces = [[random_text(draw, 2, marked) for _ in range(900)] for _ in range(4)]
    heard = [
        [piece if draw.random() > share else random_text(draw, 2, marked) for piece in line]
        for line, share in zip(pieces, [0.1, 0.3, 1, 0.1], strict=True)
    ]
    del heard[3][200:500]
    for side, lines in (("ref", pieces), ("hyp", heard)):
        text = "".join(f"{' '.join(line)} (s{i}-1)\n" for i, line in enumerate(lines))
        (tmp_path / side).write_text(text)
    assert_as_sclite(tmp_path, tmp_path / "ref", tmp_path / "hyp", **OPTIONS[marked])


@pytest.mark.parametrize("count", [12, 400])
def test_the_statistics_agree_with_scipy(tmp_path, count):
    stats = pytest.importorskip("scipy.stats")
    draw = np.random.default_rng(count)
    lengths = draw.integers(3, 30, count)
    first, second = draw.binomial(lengths, 0.2), draw.binomial(lengths, 0.185)
    files = {}
    for name, errors in (("reference", 0 * first), ("first", first), ("second", second)):
        pairs = enumerate(zip(errors, lengths, strict=True))
        files[name] = tmp_path / f"{name}.trn"
        files[name].write_text(
            "".join(f"{'x ' * e}{'a ' * (n - e)}(s-{i})\n" for i, (e, n) in pairs)
        )
    compared = Job(tmp_path / "compare", "compare", **files).ok()
    scored = Job(
        tmp_path / "score", "score", reference=files["reference"], hypotheses=files["first"]
    )

    # With 12 utterances, SciPy tries all 4,096 ways to swap them.
    test = stats.permutation_test(
        (first - second,), np.sum, permutation_type="samples", n_resamples=20_000, rng=draw
    )
    assert compared.value("p_value") == pytest.approx(
        test.pvalue, abs=0.02 if count > 12 else 1e-12
    )
    for ours, errors in (
        (scored.ok().value("wer_interval"), first),
        (compared.value("difference_interval"), first - second),
    ):
        low, high = stats.bootstrap(
            (errors, lengths),
            lambda errors, lengths, axis: 100 * errors.sum(axis) / lengths.sum(axis),
            paired=True,
            method="percentile",
            rng=draw,
        ).confidence_interval
        assert ours == pytest.approx([low, high], abs=0.04 * (high - low))
