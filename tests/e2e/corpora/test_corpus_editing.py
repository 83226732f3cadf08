"""Joining, filtering, splitting, normalising, describing and exporting corpora."""

import random
import re
import shutil
import subprocess

import pytest
from by_hand import write_lines
from corpus_files import column, corpus_of, record, rows_of, samples_of, start, write
from harness import ROOT, command
from numpy.testing import assert_equal


def listed(folder, rows, name="list.jsonl"):
    record(folder / "a.wav", channels=2)
    return write_lines(folder / name, [{"audio": "a.wav"} | row for row in rows])


def test_joined_corpora_need_ids_of_their_own_or_prefixes(tmp_path):
    first = listed(tmp_path, [{"id": "u", "start": 0.5, "text": "a"}])
    second = corpus_of(tmp_path, manifest=first)
    assert "join[0] and join[1] both have the id 'u'" in (
        start(tmp_path, join=[first, second]).error()
    )
    joined = corpus_of(tmp_path, join=[first, second], prefixes=["", "b-"])
    assert_equal(samples_of(joined), dict.fromkeys(("u", "b-u"), samples_of(second)["u"]))
    assert [it["recording"] for it in column(joined, "origin").values()] == ["a", "b-a"]


def test_durations_filter_and_their_limits_are_included(tmp_path):
    file = listed(
        tmp_path, [{"id": str(n), "start": 0.1, "end": 0.1 + n / 10} for n in range(1, 6)]
    )
    corpus = corpus_of(tmp_path, manifest=file, min_duration=0.2, max_duration=0.4)
    assert list(rows_of(corpus)) == ["2", "3", "4"]
    assert "from 0.1 s to 0.5 s" in start(tmp_path, manifest=file, min_duration=9).error()


def test_a_split_has_exact_complements_whatever_the_order(tmp_path):
    rows = [{"id": f"s{speaker}-{n}"} for speaker in range(20) for n in range(3)]

    def held_out(rows, **hold_out):
        given = {"manifest": listed(tmp_path, rows), "speaker_from_id": "^(.*)-"}
        job = start(tmp_path, **given, hold_out=hold_out).ok()
        kept, held = (column(job / name, "speaker") for name in ("corpus", "held_out"))
        assert sorted([*kept, *held]) == sorted(row["id"] for row in rows)
        assert (job.value("utterances"), job.value("held_out_utterances")) == (len(kept), len(held))
        if "by" not in hold_out:
            assert not set(kept.values()) & set(held.values())
        return set(held)

    tenth = held_out(rows, share=0.1)
    assert tenth == held_out(random.Random(0).sample(rows, len(rows)), count=2)
    assert tenth < held_out(rows, share=0.3)
    assert tenth != held_out(rows, share=0.1, seed=1)
    assert len(held_out(rows, by="utterance", share=0.25)) == 15
    assert held_out(rows, names=["s7"]) == {"s7-0", "s7-1", "s7-2"}


def test_a_split_that_cannot_be_made_says_why(tmp_path):
    file = listed(tmp_path, [{"id": "ann", "start": 0}, {"id": "bob", "start": 0.5}])
    named = {"speaker_from_id": "(.*)"}
    for params, message in [
        ({"hold_out": {"count": 1}}, "'ann' has no speaker"),
        ({"hold_out": {"by": "recording", "count": 1}}, "every recording of the 1"),
        ({"hold_out": {"names": ["anne"]}} | named, "did you mean 'ann'"),
    ]:
        assert message in start(tmp_path, manifest=file, **params).error()


@pytest.mark.parametrize(
    ("normalize", "text", "expected"),
    [
        (
            {"letter_case": "upper", "punctuation": "remove"},
            "\u201cWell\u2014don\u2019t,\u201d he said [noise]; <unk> 'so-so' 3.5% Mr. Straße!",
            "WELL DON'T HE SAID <unk> SO SO 3.5% mister STRASSE",
        ),
        ({"letter_case": "lower"}, "ÉCOLE, ΟΔΟΣ UH", "école, οδος"),
        ({"punctuation": "remove", "keep": "-'"}, "so-so dogs'.", "so-so dogs'"),
        ({"punctuation": "remove"}, "{ a { b / c } / d } { @ / e } f / g", "a b f g"),
        ({"unicode": "nfc"}, "fu\u0308r \ufb01", "für \ufb01"),
        ({"unicode": "nfkd"}, "für \ufb01", "fu\u0308r fi"),
    ],
)
def test_text_is_normalised(tmp_path, normalize, text, expected):
    words = {"[noise]": "", "Mr.": "mister", "uh": ""}
    file = listed(tmp_path, [{"text": text}])
    corpus = corpus_of(tmp_path, manifest=file, normalize=normalize, replace_words=words)
    assert column(corpus, "text") == {"a": expected}


def test_info_shows_hours_speakers_and_lengths(cairn):
    ends = [0.05, 0.15, 0.16, 0.95, 0.5]
    rows = [{"id": str(n), "end": end, "speaker": "aabbc"[n]} for n, end in enumerate(ends)]
    (cairn.folder / "set").mkdir()
    listed(cairn.folder / "set", rows)
    params = {"manifest": "$list", "hold_out": {"names": ["c"]}}
    jobs = {
        "c": {"kind": "corpus", "with": params},
        "dev": {"kind": "corpus", "with": {"manifest": "$c.held_out"}},
    }
    file = cairn.experiment(jobs, inputs={"list": "$set/list.jsonl", "set": "absent"})
    assert "edges" not in cairn.says("run", file, "--set", "inputs.set.path=set")
    shown = cairn.says("info", "c")
    assert re.search(r"hours +0\.000364\n", shown) and re.search(r"  speakers +2\n", shown)
    assert re.search(r"0 to 0\.1 s +1 +#{20}\n +0\.1 to 0\.2 s +2 +#{40}\n", shown)
    assert cairn.get("dev.seconds") == "0.5"


def test_an_input_inside_another_follows_its_id_and_cannot_hold_it(cairn):
    cairn.write("set/words.txt", "one")
    jobs = {"a": command('cat "$W"', env={"W": "$words"})}
    inputs = {"set": {"path": "set", "id": "v1"}, "words": "$set/words.txt"}
    cairn("submit", cairn.experiment(jobs, inputs=inputs))
    assert "v1/words.txt" in cairn.says("info", "a", "--json")
    circle = cairn.experiment(jobs, inputs=inputs | {"set": "$words/x"})
    assert "inside each other" in cairn.says("plan", circle, status=2)


ROWS = [
    {
        "id": "b 1",
        "start": 0.5,
        "end": 0.7501,
        "channel": 1,
        "text": '<unk> & "x"',
        "speaker": "A B",
    },
    {"id": "b/2", "start": 0.125, "end": 0.5, "channel": 1, "text": "two"},
    {"id": "mean", "start": 0, "end": 1.1, "text": "three", "speaker": "C"},
]


@pytest.mark.parametrize(("form", "name"), [("bliss", "corpus.xml"), ("lhotse", "")])
def test_an_export_is_read_back_with_the_same_samples(tmp_path, form, name):
    corpus = corpus_of(tmp_path, manifest=listed(tmp_path, ROWS))
    job = start(tmp_path, "export_corpus", corpus=corpus, format=form).ok()
    moved = shutil.move(job / "export", tmp_path / "moved")
    again = corpus_of(tmp_path, manifest=moved / name)

    def by_text(folder):
        samples = samples_of(folder)
        return {it["text"]: (it.get("speaker"), samples[id]) for id, it in rows_of(folder).items()}

    assert_equal(by_text(again), by_text(corpus))


def test_bliss_keeps_its_full_names_through_cairn(tmp_path):
    record(tmp_path / "a.wav")
    part = '<recording name="r" audio="a.wav"><segment name="s" start="0" end="0.5"/></recording>'
    inner = f'<subcorpus name="x"><subcorpus name="y">{part}</subcorpus>{part}</subcorpus>'
    file = write(tmp_path / "c.xml", f'<corpus name="c">{inner}{part}</corpus>')
    options = {"format": "bliss", "corpus_name": "d", "path_prefix": tmp_path / "moved"}
    job = start(
        tmp_path, "export_corpus", corpus=corpus_of(tmp_path, manifest=file), **options
    ).ok()
    exported = shutil.move(job / "export", tmp_path / "moved") / "corpus.xml"
    assert f'audio="{tmp_path}/moved/audio/' in exported.read_text()
    assert set(rows_of(corpus_of(tmp_path, manifest=exported))) == {"d/r/s", "d/x/r/s", "d/x/y/r/s"}


def test_sclite_scores_against_an_exported_stm(tmp_path):
    corpus = corpus_of(tmp_path, manifest=listed(tmp_path, ROWS))
    stm = start(tmp_path, "export_corpus", corpus=corpus, format="stm").ok() / "export/corpus.stm"
    assert stm.read_text().splitlines()[:3] == [
        "a 1 C  0.00  1.10 <d0> three",
        "a 2 a 0.125  0.50 <d0> two",
        'a 2 A_B  0.50  0.75 <d0> <unk> & "x"',
    ]
    words = [(1, 0.1, "three"), (2, 0.2, "too"), (2, 0.51, "<unk>"), (2, 0.6, "&"), (2, 0.7, '"x"')]
    ctm = write(tmp_path / "h.ctm", "".join(f"a {c} {t} 0.02 {word}\n" for c, t, word in words))
    line = ["sclite", "-r", stm, "stm", "-h", ctm, "ctm", "-o", "rsum", "stdout"]
    report = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    assert re.search(r"Sum +\| +3 +5 +\| +4 +1 +0 +0 ", report), report


def test_the_manuals_example(cairn):
    for part, speakers in (("train", "ab"), ("test", "c")):
        for speaker in speakers:
            record(cairn.folder / f"an4/wav/{speaker}/{speaker}1.wav", 0.1)
        cairn.write(f"an4/etc/an4_{part}.fileids", "".join(f"{it}/{it}1\n" for it in speakers))
        lines = "".join(f"Yes! ({it}1)\n" for it in speakers)
        cairn.write(f"an4/etc/an4_{part}.transcription", lines)
    (example,) = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/speech/corpora.md").read_text(), re.S
    )
    cairn("run", cairn.write("e.yaml", example))
    assert '"text":"yes"' in cairn.get("for_lhotse.file")


def test_python_knows_the_outputs_of_a_split(cairn):
    listed(cairn.folder, [{"id": "a", "text": "one"}, {"id": "b", "text": "two"}])
    script = """
import cairn, pathlib
e = cairn.Experiment("e")
both = e.corpus(manifest=pathlib.Path("list.jsonl"), hold_out={"by": "utterance", "names": ["b"]})
stm = e.export_corpus(corpus=both.held_out, format="stm")
e.run()
print(both.held_out_utterances.get(), stm["file"].path().read_text())
"""
    assert "1 b 1 b  0.00  1.00 <d0> two" in cairn.python(script).stdout
