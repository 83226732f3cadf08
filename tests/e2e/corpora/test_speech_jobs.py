"""The jobs corpus, features, score and select, run by hand."""

import json
import shutil
import unicodedata
import zipfile

import numpy as np
import pytest
from by_hand import Job, features_of, read_lines, write_lines, write_wav

MEL = {"sample_rate": 8000, "num_mels": 20}


def tone(hertz, rate=8000, seconds=0.5):
    return 0.4 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def noise(count=4000):
    return np.random.default_rng(0).integers(-9000, 9000, count) / 32768


def log_mel(samples, rate, filters, window, hop, low, high):
    size = 1 << (window - 1).bit_length()
    frames = np.lib.stride_tricks.sliding_window_view(samples, window)[::hop] * np.hanning(window)
    mels = np.linspace(*(1127 * np.log1p(np.array([low, high]) / 700)), filters + 2)
    edges, bins = 700 * np.expm1(mels / 1127), np.fft.rfftfreq(size, 1 / rate)
    bank = np.array([np.interp(bins, edges[i : i + 3], [0, 1, 0]) for i in range(filters)])
    return np.log(np.abs(np.fft.rfft(frames, size)) ** 2 @ bank.T)


@pytest.mark.parametrize("normalize", ["none", "mean", "mean_variance"])
def test_features_equal_numpy(tmp_path, normalize):
    write_wav(tmp_path / "a.wav", noise())
    manifest = write_lines(tmp_path / "m.jsonl", [{"audio": "a.wav"}])
    options = {"window": 0.032, "hop": 0.005, "min_frequency": 100, "max_frequency": 3500}
    expected = log_mel(noise(), 8000, 20, 256, 40, 100, 3500)
    if normalize != "none":
        expected -= expected.mean(0)
    if normalize == "mean_variance":
        expected /= expected.std(0)
    found = features_of(tmp_path / "f", manifest, normalize=normalize, **MEL, **options)["a"]
    np.testing.assert_allclose(found, expected, atol=2e-4)


def test_stereo_24_bit_and_other_rates_are_converted(tmp_path):
    write_wav(tmp_path / "plain.wav", tone(1000))
    write_wav(tmp_path / "stereo.wav", np.stack([2 * tone(1000), 0 * tone(1000)], 1))
    write_wav(tmp_path / "deep.wav", tone(1000), width=3)
    # 7 kHz would fold onto 1 kHz if it were not filtered out.
    write_wav(tmp_path / "fast.wav", tone(1000, 44100) + tone(7000, 44100), 44100)
    write_wav(tmp_path / "click.wav", tone(1000, seconds=0.001))
    corpus = Job(tmp_path / "c", "corpus", folder=tmp_path).ok()
    found = features_of(tmp_path / "f", corpus / "corpus", **MEL)
    peak = found["plain"][0].argmax()
    assert len(found.pop("click")) == 1
    for frames in found.values():
        np.testing.assert_allclose(frames[1:-1, peak], found["plain"][1:-1, peak], atol=0.01)


def test_corpus_from_a_folder_outlives_it_and_does_not_depend_on_its_place(tmp_path):
    stored = []
    for place in ("here", "there"):
        folder = tmp_path / place / "audio"
        (folder / "sub").mkdir(parents=True)
        for name in ("1_ann_0.wav", "2_bo_1.WAV", "sub/1_cy_2.wav", "2_bo_9.wav"):
            write_wav(folder / name, noise())
        (folder / "._1_ann_0.wav").write_text("what macOS leaves behind")
        job = Job(
            tmp_path / place / "job",
            "corpus",
            folder=folder,
            include="_[0-9]$",
            exclude="_9",
            text_from_id=r"(\d)_[a-z]",
            replace_words={"1": "one"},
        ).ok()
        shutil.rmtree(folder)
        stored.append({file.name: file.read_bytes() for file in (job / "corpus").iterdir()})
    assert stored[0] == stored[1]
    texts = {entry["id"]: entry["text"] for entry in read_lines(job / "corpus/manifest.jsonl")}
    assert texts == {"1_ann_0": "one", "2_bo_1": "2", "sub/1_cy_2": "one"}
    assert (job.value("utterances"), job.value("seconds")) == (3, 1.5)
    assert zipfile.ZipFile(job / "corpus/audio.zip").testzip() is None
    assert len(features_of(tmp_path / "f", job / "corpus", **MEL)) == 3


def test_every_corpus_format_gives_the_same_features(tmp_path):
    samples = noise(8000)
    write_wav(tmp_path / "long.wav", samples)
    write_wav(tmp_path / "a.wav", samples[:4000])
    write_wav(tmp_path / "b.wav", samples[4000:])
    kaldi = tmp_path / "data/train"
    kaldi.mkdir(parents=True)
    (kaldi / "wav.scp").write_text("rec long.wav\n")
    (kaldi / "segments").write_text("a rec 0 0.5\nb rec 0.5 1.01\n")
    (kaldi / "text").write_text("a grüß  dich\nb two\n")
    (tmp_path / "m.csv").write_text(
        "File Name;Text\r\na.wav;grüß dich\r\nb.wav;two\r\n", "utf-8-sig"
    )
    index = [
        {"file": "a.wav", "seq_name": "a", "text": "grüß dich", "duration": 0.5},
        {"file": "b.wav", "seq_name": "b", "text": "two", "duration": 0.5},
    ]
    with zipfile.ZipFile(tmp_path / "renamed.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("set.txt", ascii(index))
        for entry in index:
            archive.write(tmp_path / entry["file"], "set/" + entry["file"])
    for number, source in enumerate([kaldi, tmp_path / "m.csv", tmp_path / "renamed.zip"]):
        corpus = Job(tmp_path / f"c{number}", "corpus", manifest=source).ok() / "corpus"
        assert [entry["text"] for entry in read_lines(corpus / "manifest.jsonl")] == [
            "grüß dich",
            "two",
        ]
        for place, given in (("copied", corpus), ("in_place", source)):
            found = features_of(tmp_path / f"{place}{number}", given, cpu=2, **MEL)
            expected = log_mel(samples[4000:], 8000, 20, 200, 80, 0, 4000)
            np.testing.assert_allclose(found["b"], expected, atol=2e-4)


@pytest.mark.parametrize(
    ("entry", "options", "message"),
    [
        ({"audio": "gone.wav"}, {}, "gone.wav: No such file"),
        ({"audio": "junk.wav"}, {}, "cannot read the audio of 'junk' from"),
        ({"audio": "a.wav", "start": 0.2, "end": 9}, {}, "the recording ends at 0.5 s"),
        ({"audio": "a.wav"}, {"include": "("}, "include is not a regular expression"),
        ({"audio": "a.wav"}, {"include": "z"}, "whose ids look like 'a'"),
        ({"audio": "a.wav"}, {"text_from_id": "(z)"}, "finds nothing in 'a'"),
    ],
)
def test_bad_corpus_is_named(tmp_path, entry, options, message):
    write_wav(tmp_path / "a.wav", noise())
    (tmp_path / "junk.wav").write_text("not audio at all, whatever its name")
    manifest = write_lines(tmp_path / "m.jsonl", [entry])
    job = Job(tmp_path / "job", "corpus", manifest=manifest, **options)
    assert message in job.error()
    assert not list(job.folder.glob("corpus/*"))


def score(tmp_path, references, hypotheses):
    files = {
        name: write_lines(tmp_path / name, [{"id": id, "text": text} for id, text in texts.items()])
        for name, texts in (("reference", references), ("hypotheses", hypotheses))
    }
    return Job(tmp_path / "job", "score", **files)


def test_score_takes_the_predictions_of_a_file_that_also_has_the_reference(tmp_path):
    rows = [{"id": "a", "text": "one two", "pred_text": "one"}]
    file = write_lines(tmp_path / "both.jsonl", rows)
    assert Job(tmp_path / "job", "score", reference=file, hypotheses=file).ok().value("wer") == 50


def test_score_does_not_compare_a_copy_of_the_reference_with_itself(tmp_path):
    file = write_lines(tmp_path / "both.jsonl", [{"id": "a", "text": "one two", "asr": "one"}])
    assert "`asr`" in Job(tmp_path / "job", "score", reference=file, hypotheses=file).error()


def test_score_counts_each_kind_of_error(tmp_path):
    references = {"a": "one two", "b": "für", "c": "six", "d": "x y"}
    job = score(tmp_path, references, {"d": "x y", "c": "six a", "b": "fur", "a": ""}).ok()
    assert job.value("word_errors") == dict(substitutions=1, insertions=1, deletions=2, length=6)
    assert job.value("character_errors") == dict(
        substitutions=1, insertions=2, deletions=7, length=16
    )
    assert (job.value("wer"), job.value("cer")) == (pytest.approx(400 / 6), 62.5)
    report = (job / "report.txt").read_text()
    assert "hypothesis: fur" in report and "x y" not in report


@pytest.mark.parametrize(
    ("references", "hypotheses", "message"),
    [
        ({"a": "x", "b": "y"}, {"a": "x"}, "no hypothesis for 'b'"),
        ({"a": "x"}, {"a": "x", "b": "y"}, "such as 'b'"),
        ({"a": ""}, {"a": "x"}, "no words"),
    ],
)
def test_score_refuses_what_does_not_match(tmp_path, references, hypotheses, message):
    assert message in score(tmp_path, references, hypotheses).error()


@pytest.mark.parametrize(("mode", "index", "value"), [("min", 2, -1.5), ("max", 1, 3)])
def test_select_takes_the_first_of_the_best_and_never_nan(tmp_path, mode, index, value):
    (tmp_path / "metric").write_text(" -1.5\r\n")
    files = [write_lines(tmp_path / f"file{i}", [i]) for i in range(5)]
    metric = ["nan", "3", tmp_path / "metric", "-1.5", "3e0"]
    labels = [{"n": str(i)} for i in range(5)]
    job = Job(tmp_path / "job", "select", metric=metric, mode=mode, labels=labels, files=files).ok()
    assert [job.value(name) for name in ("index", "value", "label")] == [
        index,
        value,
        labels[index],
    ]
    assert json.loads((job / "file").read_text()) == index
    assert not (job / "file").samefile(files[index])  # The user may still edit theirs.


@pytest.mark.parametrize(("metric", "message"), [("nan", "is NaN"), ("3%", "metric[0]: '3%'")])
def test_select_refuses(tmp_path, metric, message):
    assert message in Job(tmp_path, "select", metric=[metric]).error()


def test_a_corpus_of_a_later_format_is_refused(tmp_path):
    write_lines(tmp_path / "manifest.jsonl", [{"id": "a", "text": "b"}])
    (tmp_path / "corpus.json").write_text('{"format": 2}')
    job = Job(tmp_path / "job", "score", reference=tmp_path, hypotheses=tmp_path / "manifest.jsonl")
    assert "from a later version of cairn" in job.error()


@pytest.mark.parametrize(
    ("right", "heard", "wer"),
    [
        ("one two", "ONE TOO", 50),
        ("GRÜSS ÉTÉ ΟΔΟΣ ДА <unk>", "grüß été οδος да <unk>", 0),
        ("One two.", "ONE TWO.", 0),
        ("One two", "one two", 50),
        ("NASA is", "nasa is", 50),
        ("a\u3000b\u2009c\u00a0d\u2028e\u0085f ", "a b c d e f", 0),
        ("\u1ecd\u0300 b", "\u1ecd b", 50),
    ],
)
def test_score_sees_through_conventions_of_writing(tmp_path, right, heard, wer):
    job = score(tmp_path, {"a": right}, {"a": heard}).ok()
    assert job.value("wer") == wer and (job.value("cer") == 0) == (wer == 0)


@pytest.mark.parametrize("word", ["grün", "Việt", "がき", "한국"])
def test_score_refuses_different_unicode_forms(tmp_path, word):
    sides = [{"a": unicodedata.normalize(form, word)} for form in ("NFC", "NFD")]
    for pair in (sides, sides[::-1]):
        assert "same Unicode form" in score(tmp_path, *pair).error()
