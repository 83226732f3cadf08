"""Corpora are read as they are shipped."""

import gzip
import json

import numpy as np
import pytest
from by_hand import read_lines, write_lines
from corpus_files import column, corpus_of, record, rows_of, samples_of, start, write
from numpy.testing import assert_equal

BLISS = """<?xml version="1.0" encoding="ISO-8859-1"?>
<corpus name="all">
  <speaker-description name="bo"><gender>male</gender></speaker-description>
  <subcorpus name="calls">
    <speaker name="bo"/>
    <include file="parts/calls.xml.gz"/>
  </subcorpus>
  <recording name="talk" audio="talk.wav">
    <segment start="0.25" end="inf"><orth> grüß
      dich &amp; <hesitation>äh</hesitation> </orth></segment>
  </recording>
</corpus>"""
CALLS = """<corpus name="calls"><recording name="call" audio="call.wav">
  <segment name="a" start="0" end="0.5"><orth>one</orth></segment>
  <segment name="b" start="0.5" end="0.75" track="1"><speaker name="ann"/><orth/></segment>
</recording></corpus>"""


def bliss(folder):
    (folder / "corpus.xml").write_bytes(BLISS.encode("latin-1"))
    call = record(folder / "parts/call.wav", channels=2)
    (folder / "parts/calls.xml.gz").write_bytes(gzip.compress(CALLS.encode()))
    return folder / "corpus.xml", call, record(folder / "talk.wav", seed=1)


def origins(folder):
    return [
        (it["recording"], it["channel"], it["start"]) for it in column(folder, "origin").values()
    ]


def test_bliss_with_includes_subcorpora_speakers_and_tracks(tmp_path):
    file, call, talk = bliss(tmp_path)
    corpus = corpus_of(tmp_path, manifest=file)
    ids = ["all/calls/call/a", "all/calls/call/b", "all/talk/1"]
    spans = [call[:4000, 0], call[4000:6000, 1], talk[2000:, 0]]
    assert_equal(samples_of(corpus), dict(zip(ids, spans, strict=True)))
    assert list(column(corpus, "text").values()) == ["one", "", "grüß dich & äh"]
    assert list(column(corpus, "speaker").values()) == ["bo", "ann", None]
    expected = [("call", "1", 0), ("call", "2", 0.5), ("talk", "1", 0.25)]
    again = corpus_of(tmp_path, manifest=corpus)
    features = start(tmp_path, "features", corpus=again, sample_rate=8000).ok() / "features"
    assert origins(corpus) == origins(again) == origins(features) == expected
    assert [it["origin"] for it in read_lines(again / "index.jsonl")[1:]] == list(
        column(corpus, "origin").values()
    )


def test_a_jobs_id_follows_the_includes_and_the_audio(cairn):
    bliss(cairn.folder)
    jobs = {"c": {"kind": "corpus", "with": {"manifest": "$list"}}}
    file = cairn.experiment(jobs, inputs={"list": "corpus.xml"})

    def job_id():
        cairn("submit", file)
        return cairn.jobs()["c"]["id"]

    ids = {job_id()}
    changed = CALLS.replace("one", "two").encode()
    (cairn.folder / "parts/calls.xml.gz").write_bytes(gzip.compress(changed))
    ids.add(job_id())
    record(cairn.folder / "parts/call.wav", channels=2, seed=5)
    assert len(ids | {job_id()}) == 3


def lhotse_recording(name, *sources, **more):
    listed = [
        {"type": "command" if " " in source else "file", "channels": channels, "source": source}
        for source, channels in sources
    ]
    return {"id": name, "sources": listed, "sampling_rate": 8000, "duration": 1} | more


def supervision(name, recording, begin, duration, **more):
    return {"id": name, "recording_id": recording, "start": begin, "duration": duration} | more


def test_lhotses_recordings_and_supervisions_by_either_file_or_their_folder(tmp_path):
    both = record(tmp_path / "download/both.wav", channels=2)
    third = record(tmp_path / "download/third.wav", seed=1)
    sources = ("download/both.wav", [0, 1]), ("cat download/third.wav | cat", [2])
    (folder := tmp_path / "data/manifests").mkdir(parents=True)
    recordings = folder / "ami_recordings_dev.jsonl.gz"
    recordings.write_bytes(gzip.compress(json.dumps(lhotse_recording("r", *sources)).encode()))
    assert list(rows_of(corpus_of(tmp_path, manifest=recordings))) == ["r#0+1", "r#2"]
    rows = [
        supervision("a", "r", 0.5, 0.25, channel=1, text="one  two", speaker=7),
        supervision("b", "r", 0, 0.5, channel=[0, 1], text="x"),
        supervision("c", "r", 0.1, 0.1, channel=2, text="y"),
    ]
    supervisions = write(folder / "ami_supervisions_dev.json", json.dumps(rows, indent=2))
    expected = {"a": both[4000:6000, 1], "b": both[:4000].mean(1), "c": third[800:1600, 0]}
    for given in (recordings, supervisions, folder):
        corpus = corpus_of(tmp_path, manifest=given)
        assert_equal(samples_of(corpus), expected)
        assert origins(corpus) == [("r", "2", 0.5), ("r", "", 0), ("r", "3", 0.1)]
    assert [rows_of(corpus)["a"][name] for name in ("text", "speaker")] == ["one two", "7"]
    for name in ("recordings", "supervisions"):
        write(folder / f"ami_{name}_test.jsonl", "")
    assert "several of Lhotse's corpora" in start(tmp_path, manifest=folder).error()


def test_cuts_give_each_supervision_once_or_are_refused_by_name(tmp_path):
    samples = record(tmp_path / "a.wav")
    plain = lhotse_recording("r", ("a.wav", [0]))

    def cut(name, begin, *supervisions, recording=plain):
        fields = {"id": name, "start": begin, "duration": 0.5, "channel": 0, "type": "MonoCut"}
        return fields | {"supervisions": list(supervisions), "recording": recording}

    faster = plain | {"transforms": [{"name": "Speed", "kwargs": {"factor": 1.1}}]}
    cuts = [
        cut("1", 0, supervision("across", "r", 0.4, 0.2, text="a")),
        cut("2", 0.5, supervision("across", "r", -0.1, 0.2), supervision("late", "r", 0.25, 0.25)),
        cut("silence", 0),
        {"id": "mixed", "tracks": [], "type": "MixedCut"},
        cut("3", 0, supervision("fast", "r", 0, 0.5), recording=faster),
    ]
    file = write_lines(tmp_path / "cuts.jsonl", cuts)
    assert "cuts.jsonl:4: mixed: cairn does not reproduce a MixedCut" in (
        start(tmp_path, manifest=file).error()
    )
    assert "transform `Speed`" in start(tmp_path, manifest=file, exclude="mixed").error()
    job = start(tmp_path, manifest=file, exclude="mixed|fast").ok()
    expected = {"across": samples[3200:4800, 0], "late": samples[6000:, 0]}
    assert_equal(samples_of(job / "corpus"), expected)
    assert "passed over 1 cuts without supervisions" in job.log


def test_librispeechs_layout(tmp_path):
    root = tmp_path / "LibriSpeech"
    for subset, speaker in (("dev-clean", 84), ("test-clean", 61)):
        chapter = root / f"{subset}/{speaker}/9"
        write(chapter / f"{speaker}-9.trans.txt", f"{speaker}-9-0000 GO\n{speaker}-9-0001 IT'S\n")
        for number in (0, 1):
            record(chapter / f"{speaker}-9-000{number}.wav", 0.1)
    for source in (
        {"folder": root / "dev-clean"},
        {"manifest": root / "dev-clean"},
        {"folder": root, "include": "^dev-clean/"},
    ):
        corpus = corpus_of(tmp_path, **source)
        assert column(corpus, "text") == {"84-9-0000": "GO", "84-9-0001": "IT'S"}
        assert set(column(corpus, "speaker").values()) == {"84"}
    (root / "test-clean/61/9/61-9-0001.wav").unlink()
    assert "61-9.trans.txt:2: there is no recording" in start(tmp_path, folder=root).error()
    assert len(rows_of(corpus_of(tmp_path, folder=root, exclude="61-9-0001"))) == 3


@pytest.mark.parametrize(
    "text",
    [
        "a1 one (two)\r\n\r\nB2\tthree\r\n",
        ";; a comment\n<s> one(2) (two) </s> (a1)\nthree(B2)\n",
    ],
)
def test_a_folder_with_kaldis_text_or_trn(tmp_path, text):
    first = record(tmp_path / "audio/ann/a1.wav", 0.1)
    second = record(tmp_path / "audio/bo/b2.wav", 0.1, seed=1)
    record(tmp_path / "audio/bo/unused.wav", 0.1)
    given = {"folder": tmp_path / "audio", "transcripts": write(tmp_path / "words", text)}
    job = start(tmp_path, **given, speaker_from_path="^(.*)/").ok()
    assert column(job / "corpus", "text") == {"a1": "one (two)", "B2": "three"}
    assert column(job / "corpus", "speaker") == {"a1": "ann", "B2": "bo"}
    assert_equal(samples_of(job / "corpus"), {"a1": first[:, 0], "B2": second[:, 0]})
    assert "passed over 1 recordings" in job.log
    record(tmp_path / "audio/bo/a1.wav", 0.1)
    assert "'a1' may be" in start(tmp_path, **given).error()
    (tmp_path / "audio/bo/b2.wav").unlink()
    assert "words:3: the folder has no recording of 'B2'" in (
        start(tmp_path, **given, exclude="a1").error()
    )


def test_kaldis_text_of_digits_is_not_taken_for_times(tmp_path):
    record(tmp_path / "u.wav", 0.1)
    text = write(tmp_path / "text", "u 1 2 3 4 5\n")
    assert column(corpus_of(tmp_path, folder=tmp_path, transcripts=text), "text") == {
        "u": "1 2 3 4 5"
    }


def test_common_voice(tmp_path):
    samples = record(tmp_path / "en/clips/cv_1.wav", 0.1)
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tage\tlocale\tsegment\n"
    file = write(
        tmp_path / "en/dev.tsv", header + 'ab12\tcv_1.wav\t9f\t"Go," he said.\t2\t\ten\t\n'
    )
    corpus = corpus_of(tmp_path, manifest=file)
    assert_equal(samples_of(corpus), {"cv_1": samples[:, 0]})
    assert [rows_of(corpus)["cv_1"][it] for it in ("text", "speaker")] == ['"Go," he said.', "ab12"]


SPEECHBRAIN = {
    "z": {"wav": {"file": "{data_root}/wav/a.wav", "start": 2000, "stop": 6000}, "words": "one"}
}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.json", json.dumps(SPEECHBRAIN, indent=2)),
        ("m.json", json.dumps(SPEECHBRAIN)),
        ("m.csv", "ID,duration,wav,start,stop,wrd\nz,0.5,$data_root/wav/a.wav,2000,6000,one\n"),
        (
            "nemo.json",
            json.dumps(
                {"id": "z", "audio_filepath": "wav/a.wav", "offset": 0.25, "duration": 0.5}
                | {"text": "one"}
            ),
        ),
    ],
)
def test_speechbrain_and_nemo_below_their_root_or_elsewhere(tmp_path, name, text):
    samples = record(tmp_path / "root/wav/a.wav")
    below = write(tmp_path / "root/lists" / name, text)
    elsewhere = write(tmp_path / "results" / name, text)
    for source in ({"manifest": below}, {"folder": tmp_path / "root", "transcripts": elsewhere}):
        corpus = corpus_of(tmp_path, **source)
        assert_equal(samples_of(corpus), {"z": samples[2000:6000, 0]})
        assert (column(corpus, "text"), origins(corpus)) == ({"z": "one"}, [("a", "", 0.25)])
    features = start(tmp_path, "features", corpus=below, sample_rate=8000).ok()
    assert origins(features / "features") == [("a", "", 0.25)]


def test_a_missing_recording_is_not_replaced_by_a_namesake_above(tmp_path):
    record(tmp_path / "dev/a.wav", 0.1)
    record(tmp_path / "b.wav", 0.1)
    file = write(tmp_path / "dev/list.csv", "audio\na.wav\nb.wav\n")
    assert "dev/b.wav: No such file" in start(tmp_path, manifest=file).error()


def test_stm(tmp_path):
    call = record(tmp_path / "set/sph/call.wav", channels=2)
    text = """;; LABEL "O" "Overall" ""
call a ann 0.00 0.50 <O,F> { um / uh } yes
call a gap 0.50 1.00 IGNORE_TIME_SEGMENT_IN_SCORING
call b bo 0.25 1.0 no
"""
    beside, elsewhere = write(tmp_path / "set/stm/x.stm", text), write(tmp_path / "a/b/x.stm", text)
    ids = ["call_a_00000000_00000500", "call_b_00000250_00001000"]
    for source in (
        {"manifest": beside},
        {"manifest": beside.parent},
        {"folder": tmp_path / "set", "transcripts": elsewhere},
    ):
        corpus = corpus_of(tmp_path, **source)
        assert_equal(samples_of(corpus), {ids[0]: call[:4000, 0], ids[1]: call[2000:, 1]})
        assert list(column(corpus, "text").values()) == ["{ um / uh } yes", "no"]
        assert origins(corpus) == [("call", "a", 0), ("call", "b", 0.25)]
    assert "give the audio as `folder`" in start(tmp_path, manifest=elsewhere).error()


def test_sphinx(tmp_path):
    for name in ("ann/u1", "bo/u2"):
        record(tmp_path / f"wav/set/{name}.wav", 0.1)
    ids = write(tmp_path / "etc/x_train.fileids", "set/ann/u1\nset/bo/u2\n")
    words = write(ids.with_suffix(".transcription"), "<s> A(2) <sil> B </s> (u1)\nC (u2)\n")
    for given in (ids, words):
        corpus = corpus_of(tmp_path, manifest=given)
        assert column(corpus, "text") == {"u1": "A B", "u2": "C"}
        assert column(corpus, "speaker") == {"u1": "ann", "u2": "bo"}
    write(words, "C (u2)\nA B (u1)\n")
    assert "must have the same order" in start(tmp_path, manifest=ids).error()


def test_kaldis_commands_are_understood_and_never_run(tmp_path):
    call = record(tmp_path / "call.wav", channels=2)
    lines = {
        "left": "/opt/kaldi/sph2pipe -f wav -p -c 1 call.wav |",
        "right": "ffmpeg -v 8 -ss 0.25 -i call.wav -af 'pan=mono|c0=c1' -f wav - |",
        "mean": "flac -c -d -s call.wav | sox -t wav - -t wav -c 1 - |",
        "other": f"touch {tmp_path}/ran |",
    }
    folder = tmp_path / "data/dev"
    write(folder / "wav.scp", "".join(f"{name} {line}\n" for name, line in lines.items()))
    write(folder / "segments", "".join(f"{name}-1 {name} 0.25 0.5\n" for name in lines))
    write(folder / "reco2file_and_channel", "left sw1 A\nright sw1 B\nmean mix B\n")
    assert "wav.scp:4: cairn runs no commands" in start(tmp_path, manifest=folder).error()
    corpus = corpus_of(tmp_path, manifest=folder, exclude="other")
    expected = [call[2000:4000, 0], call[4000:6000, 1], np.mean(call[2000:4000], 1)]
    assert_equal(list(samples_of(corpus).values()), expected)
    assert origins(corpus) == [("sw1", "A", 0.25), ("sw1", "B", 0.25), ("mix", "B", 0.25)]
    assert not (tmp_path / "ran").exists()


def test_compressed_sphere_is_refused_with_the_remedy(tmp_path):
    header = "NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    write(tmp_path / "a.wv1", header.ljust(2000))
    assert "convert it with `sph2pipe" in start(tmp_path, folder=tmp_path).error()


def test_transcripts_need_no_audio_but_must_count_in_the_id(tmp_path):
    write(tmp_path / "data/wav.scp", "a sox a.wav -t wav - speed 0.9 |\nb flac -cd gone.flac |\n")
    write(tmp_path / "data/text", "a one\nb two\n")
    heard = write_lines(tmp_path / "heard", [{"id": name, "text": "one"} for name in "ab"])
    job = start(tmp_path, "score", reference=tmp_path / "data", hypotheses=heard)
    assert job.ok().value("wer") == 50
    job = start(tmp_path, "score", reference=bliss(tmp_path)[0], hypotheses=heard)
    assert "calls.xml.gz, whose edits this job's id would miss" in job.error()
