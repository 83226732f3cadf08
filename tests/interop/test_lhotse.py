"""Corpora beside Lhotse, in both directions, and the public samples of other tools' formats."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from by_hand import read_lines, write_lines
from corpus_files import column, corpus_of, record, rows_of, start, write
from harness import ROOT

lhotse = pytest.importorskip("lhotse")
soundfile = pytest.importorskip("soundfile")

SAMPLES = Path(os.environ.get("CAIRN_PUBLIC_DATA", ROOT.parent / "shared/data"))
needs_samples = pytest.mark.skipif(
    not (SAMPLES / "formats").is_dir(), reason="CAIRN_PUBLIC_DATA names no public samples"
)


def heard(cuts):
    """Each supervision's text, speaker and samples, as Lhotse gives them."""
    if any(cut.supervisions for cut in cuts):
        cuts = cuts.trim_to_supervisions(keep_overlapping=False)
    found = {}
    for cut in cuts:
        said = [(it.text, it.speaker) for it in cut.supervisions] or [(None, None)]
        found[cut.id] = (*said[0], cut.load_audio().mean(0))
    return found


def through_cairn(home, **source):
    """The same, after a `corpus` job and an export."""
    corpus, place = corpus_of(home, **source), home / f".export-{len(list(home.glob('.export*')))}"
    job = start(home, "export_corpus", corpus=corpus, format="lhotse", path_prefix=place).ok()
    shutil.move(job / "export", place)
    both = [lhotse.load_manifest(place / f"{it}.jsonl") for it in ("recordings", "supervisions")]
    lhotse.validate_recordings_and_supervisions(*both, read_data=True)
    return heard(lhotse.CutSet.from_manifests(*both))


def test_random_spans_have_lhotses_very_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    record(tmp_path / "audio/two.wav", 3, channels=2)
    soundfile.write("audio/one.flac", random.uniform(-0.5, 0.5, 66150), 22050)
    recordings = lhotse.RecordingSet(
        [lhotse.Recording.from_file(f"audio/{name}") for name in ("one.flac", "two.wav")]
    )
    choices = [("one", 0), ("two", 0), ("two", 1), ("two", [0, 1])] * 8
    supervisions = lhotse.SupervisionSet(
        [
            lhotse.SupervisionSegment(
                f"u{n}", name, *random.uniform(0.3, 1.4, 2).tolist(), channel, f"é {n}", speaker="s"
            )
            for n, (name, channel) in enumerate(choices)
        ]
    )
    (folder := tmp_path / "data/manifests").mkdir(parents=True)
    recordings.to_file(folder / "x_recordings_dev.jsonl.gz")
    supervisions.to_file(folder / "x_supervisions_dev.jsonl.gz")
    cuts = lhotse.CutSet.from_manifests(recordings, supervisions)
    np.testing.assert_equal(through_cairn(tmp_path, manifest=folder), heard(cuts))
    for number, changed in enumerate(
        [
            cuts.map(lambda cut: cut.truncate(offset=0.2345)),
            cuts.trim_to_supervisions(keep_all_channels=True),
        ]
    ):
        changed.to_file(file := tmp_path / f"data/cuts{number}.json")
        found, expected = through_cairn(tmp_path, manifest=file), heard(cuts)
        assert found.keys() == expected.keys()
        assert [len(found[it][2]) for it in found] == [len(expected[it][2]) for it in found]
    cuts.perturb_speed(1.1).to_file("speed.jsonl")
    cuts.pad(duration=5).to_file("padded.jsonl")
    for name, cause in (("speed", "`Speed`"), ("padded", "MixedCut")):
        assert cause in start(tmp_path, manifest=tmp_path / f"{name}.jsonl").error()


def test_librispeech_as_lhotses_recipe_reads_it(tmp_path):
    chapter = tmp_path / "LibriSpeech/dev-clean/84/12"
    write(chapter / "84-12.trans.txt", "84-12-0000 GO ON\n84-12-0001 IT'S\n")
    for n in (0, 1):
        noise = np.random.default_rng(n).uniform(-0.5, 0.5, 4000)
        soundfile.write(chapter / f"84-12-000{n}.flac", noise, 16000)
    from lhotse.recipes import prepare_librispeech

    theirs = prepare_librispeech(tmp_path / "LibriSpeech", dataset_parts="dev-clean")["dev-clean"]
    ours = through_cairn(tmp_path, folder=tmp_path / "LibriSpeech/dev-clean")
    np.testing.assert_equal(ours, heard(lhotse.CutSet.from_manifests(**theirs)))


@pytest.fixture
def fixtures(monkeypatch):
    monkeypatch.chdir(SAMPLES / "formats/lhotse")
    return SAMPLES / "formats/lhotse/test/fixtures"


@needs_samples
@pytest.mark.filterwarnings("ignore:Your manifest was created")
@pytest.mark.parametrize("name", ["ami/cuts.json", "libri/cuts.json", "libri/cuts_no_feats.json"])
def test_lhotses_own_cuts(tmp_path, fixtures, name):
    expected = heard(lhotse.load_manifest(fixtures / name))
    np.testing.assert_equal(through_cairn(tmp_path, manifest=fixtures / name), expected)


@needs_samples
def test_lhotses_own_recordings(tmp_path, fixtures):
    (libri,) = lhotse.load_manifest(fixtures / "libri/audio.json")
    found = through_cairn(tmp_path, manifest=fixtures / "libri/audio.json")
    np.testing.assert_equal(found, {libri.id: (None, None, libri.load_audio()[0])})

    # One supervision lies past the end of its recording, and Lhotse's own check drops it.
    assert "'segment-2'" in start(tmp_path, manifest=fixtures / "audio.json").error()
    recordings = lhotse.load_manifest(fixtures / "audio.json")
    found = through_cairn(tmp_path, manifest=fixtures / "supervision.json", exclude="segment-2")
    assert list(found) == ["segment-1", "segment-3", "segment-4"]
    for it in lhotse.load_manifest(fixtures / "supervision.json").filter(lambda s: s.id in found):
        samples = recordings[it.recording_id].load_audio(it.channel, it.start, it.duration)[0]
        np.testing.assert_equal(found[it.id], (it.text, it.speaker, samples))

    items = json.loads(
        (fixtures / "audio.json").read_text().replace("test/fixtures", str(fixtures))
    )
    alone = write(tmp_path / "alone.json", json.dumps(items))
    assert "the effect `speed` of sox" in start(tmp_path, manifest=alone).error()
    found = through_cairn(tmp_path, manifest=alone, exclude="4#1")
    np.testing.assert_equal(found["recording-1#1"][2], recordings["recording-1"].load_audio(1)[0])
    np.testing.assert_equal(found["recording-3"][2], found["recording-2"][2])


@needs_samples
@pytest.mark.parametrize("ending", ["wav", "mp3", "opus"])
def test_lhotses_stereo_files_have_its_lengths_and_channels(tmp_path, fixtures, ending):
    recording = lhotse.Recording.from_file(fixtures / f"stereo.{ending}")
    lhotse.RecordingSet([recording]).to_file(tmp_path / "recordings.jsonl")
    found = through_cairn(tmp_path, manifest=tmp_path / "recordings.jsonl")["stereo"][2]
    np.testing.assert_allclose(found, recording.load_audio().mean(0), atol=1e-6)


@needs_samples
def test_audio_that_sox_would_synthesise_is_refused(tmp_path, fixtures):
    for name in ("mini_librispeech", "mini_librispeech/lhotse"):
        assert "`--null`" in start(tmp_path, manifest=fixtures / name).error()


@needs_samples
def test_an4_and_nemos_list_of_it(tmp_path):
    test = corpus_of(tmp_path, manifest=SAMPLES / "an4/etc/an4_test.fileids")
    texts = column(test, "text")
    assert (len(texts), len(" ".join(texts.values()).split())) == (130, 773)
    assert len(set(column(test, "speaker").values())) == 10
    # NeMo's own copies of these recordings last twice as long.
    given = {"folder": SAMPLES / "an4", "transcripts": SAMPLES / "formats/nemo/an4_val.json"}
    assert "the recording ends at 0.7 s" in start(tmp_path, **given).error()
    rows = [row | {"duration": row["duration"] / 2} for row in read_lines(given["transcripts"])]
    nemo = corpus_of(tmp_path, **given | {"transcripts": write_lines(tmp_path / "nemo.json", rows)})
    assert len(rows_of(nemo)) == 10
    assert all(texts[Path(it).name].lower() == text for it, text in column(nemo, "text").items())


MARKS = {"replace_words": {"[noise]": "", "[non-speech]": ""}}
PUNCTUATION = {"normalize": {"punctuation": "remove"}}


@needs_samples
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("", MARKS | PUNCTUATION),
        (".non_speech", MARKS),
        (".punctuation", PUNCTUATION),
        (".none", {}),
    ],
)
def test_stm_files_are_those_of_i6_core(tmp_path, name, params):
    files = SAMPLES / "formats/i6_core/tests/job_tests/corpus/files"
    record(tmp_path / "sample.wav", 10.65)
    corpus = corpus_of(
        tmp_path, manifest=shutil.copy(files / "test_job.corpus.xml", tmp_path), **params
    )
    stm = start(tmp_path, "export_corpus", corpus=corpus, format="stm").ok() / "export/corpus.stm"
    assert stm.read_text() == (files / f"test_job{name}.corpus.stm").read_text()
