"""Recordings of every format are read whole and right, or refused."""

import ctypes
import gzip
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from by_hand import Job, features_of, read_lines, write_lines, write_wav

RATE = 16000
MEL = {"sample_rate": RATE, "num_mels": 20}
# libsndfile's codes of a container and a codec.
FORMATS = {
    "wav": 0x010002,
    "big.wav": 0x20010002,
    "float.wav": 0x010006,
    "adpcm.wav": 0x010012,
    "gsm.wav": 0x010020,
    "extensible.wav": 0x130003,
    "rf64": 0x220002,
    "w64": 0x0B0002,
    "aiff": 0x020002,
    "au": 0x030010,
    "caf": 0x180002,
    "alac.caf": 0x180070,
    "sph": 0x070002,
    "svx": 0x060002,
    "voc": 0x080002,
    "4.mat": 0x0C0002,
    "5.mat": 0x0D0002,
    "htk": 0x100002,
    "avr": 0x120002,
    "mpc": 0x210002,
    "flac": 0x170002,
    "ogg": 0x200060,
    "opus": 0x200064,
    "mp3": 0x230082,
}


def speech(seconds, seed=0):
    """Noise whose level changes all the time, so that a shift shows in its features."""
    random = np.random.default_rng(seed)
    levels = np.repeat(0.02 + random.random(int(seconds * 20)) ** 3, RATE // 20)
    return np.round(random.uniform(-0.4, 0.4, len(levels)) * levels * 32768) / 32768


def encode(path, samples, ending, rate=RATE):
    library = ctypes.CDLL(str(Path(sys.prefix, "lib/libsndfile.so")))
    library.sf_open.restype = ctypes.c_void_p
    layout = struct.pack("q5i4x", 0, rate, samples.ndim, FORMATS[ending], 0, 0)
    file = ctypes.c_void_p(library.sf_open(bytes(path), 0x20, ctypes.create_string_buffer(layout)))
    assert file
    for block in np.array_split(samples.astype("float32"), 1 + len(samples) // 8000):
        library.sf_writef_float(file, block.tobytes(), ctypes.c_int64(len(block)))
    library.sf_close(file)
    return path.read_bytes()


def mp3_frames(content):
    """The frames of a file at 16 kHz. The first describes the others."""
    kilobits = [0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160]
    frames = []
    while content:
        size = 72 * kilobits[content[2] >> 4] // 16
        frames.append(content[:size])
        content = content[size:]
    return frames


def ogg_pages(content):
    return [b"OggS" + page for page in content.split(b"OggS")[1:]]


def listing(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return write_lines(folder / "list.jsonl", [{"id": name, "audio": name} for name in files])


def read(folder, files):
    return features_of(folder / "read", listing(folder, files), **MEL)


def refusal(folder, content, kind="corpus"):
    given = {"manifest" if kind == "corpus" else "corpus": listing(folder, {"bad": content})}
    return Job(folder / "refused", kind, **given).error()


@pytest.mark.parametrize("ending", FORMATS)
def test_a_whole_file_is_read_and_a_cut_one_refused(tmp_path, ending):
    content = encode(tmp_path / "a", speech(3), ending)
    assert 298 <= len(read(tmp_path, {"a": content})["a"]) <= 306  # Some codecs fill a block.
    for size in (len(content) * 2 // 3, len(content) - 12):
        assert "cannot read the audio of 'bad'" in refusal(tmp_path, content[:size])


@pytest.mark.parametrize("ending", ["ogg", "opus", "mp3", "flac", "gsm.wav", "wav"])
def test_segments_are_those_of_the_whole_in_any_order(tmp_path, ending):
    encode(tmp_path / "a", speech(20), ending)
    encode(tmp_path / "b", speech(2, seed=1), ending)
    random = np.random.default_rng(3)
    rows = [{"id": name, "audio": name} for name in "ab"]
    spans = {f"part{n}": (random.integers(0, 1900), random.integers(5, 99)) for n in range(280)}
    parts = [
        {"id": id, "audio": "a", "start": start / 100, "duration": length / 100}
        for id, (start, length) in spans.items()
    ]
    parts.insert(100, rows[1])
    whole = features_of(tmp_path / "whole", write_lines(tmp_path / "whole.jsonl", rows), **MEL)
    found = features_of(tmp_path / "parts", write_lines(tmp_path / "m.jsonl", parts), cpu=2, **MEL)
    assert list(found) == [row["id"] for row in parts]
    np.testing.assert_array_equal(found["b"], whole["b"])
    for id, (start, length) in spans.items():
        np.testing.assert_array_equal(found[id], whole["a"][start : start + length - 2])


@pytest.mark.parametrize("ending", ["ogg", "opus", "mp3", "flac"])
def test_files_that_were_joined_are_read_one_after_the_other(tmp_path, ending):
    first, second = (encode(tmp_path / "a", speech(2, seed), ending) for seed in (0, 1))
    tag = b"TAG" + bytes(125) if ending != "flac" else b""
    found = read(tmp_path, {"1": first, "2": second, "both": first + tag + second + tag})
    np.testing.assert_array_equal(found["both"][:198], found["1"])
    np.testing.assert_array_equal(found["both"][200:], found["2"])
    row = {"id": "late", "audio": "both", "start": 2.5, "end": 3}
    late = features_of(tmp_path / "late", write_lines(tmp_path / "m.jsonl", [row]), **MEL)
    np.testing.assert_array_equal(late["late"], found["2"][50:98])
    assert "cut short" in refusal(tmp_path, first + second[:-30])
    other = encode(tmp_path / "a", speech(1), ending, rate=8000)
    assert "change after 2 s" in refusal(tmp_path, first + other)


def test_files_that_were_written_to_a_pipe_are_read_to_their_end(tmp_path):
    # A loud start makes an estimate from the first frame far too short.
    samples = np.concatenate(
        [np.random.default_rng(0).uniform(-0.4, 0.4, RATE), np.zeros(4 * RATE)]
    )
    frames = mp3_frames(encode(tmp_path / "a", samples, "mp3"))
    wav, flac = (encode(tmp_path / "a", samples, ending) for ending in ("wav", "flac"))
    files = {"mp3": b"".join(frames[1:]), "flac": flac[:22] + bytes(4) + flac[26:], "whole": wav}
    files["tagged"] = b"ID3\3\0\0\0\0\0\x10" + bytes(16) + files["mp3"] + b"APETAGEX" + bytes(99)
    for size in (0xFFFFFFFF, 0x7FFFF000, 0):
        files[hex(size)] = wav[:40] + struct.pack("<I", size) + wav[44:]
    found = read(tmp_path, files)
    assert len(found.pop("mp3")) == len(found.pop("tagged")) == (576 * len(frames[1:]) - 240) // 160
    for each in found.values():
        np.testing.assert_allclose(each[:90], found["whole"][:90], atol=0.01)
        assert len(each) == 498
    assert "cut short" in refusal(tmp_path, files["mp3"][:-9])
    assert "cut short" in refusal(tmp_path, files["flac"][: len(flac) // 2])


def test_what_is_missing_from_the_middle_or_the_header_is_noticed(tmp_path):
    def spoilt(content):
        middle = len(content) // 2
        return content[:middle] + bytes(700) + content[middle + 700 :]

    ogg, mp3, flac, wav = (
        encode(tmp_path / "a", speech(6), ending) for ending in ("ogg", "mp3", "flac", "wav")
    )
    pages, frames = ogg_pages(ogg), mp3_frames(mp3)
    for content, message in [
        (b"".join(pages[:-1]), "lacks its last page"),
        (b"".join(pages[:3] + pages[4:]), "damaged at byte"),
        (spoilt(ogg), "damaged at byte"),
        (b"".join(frames[:-1]), "its header counts"),
        (spoilt(mp3), "its header counts"),
        (spoilt(b"".join(frames[1:])), "damaged at byte"),
        (b"".join(frames[1:3]) + bytes(99) + b"".join(frames[4:]), "damaged at byte"),
        (b"".join(frames[1:50]) + bytes(9000), "damaged at byte"),
        (spoilt(flac), "damaged after"),
        (2 * encode(tmp_path / "a", speech(1), "sph"), "a second file begins"),
        (wav[:40] + struct.pack("<I", 8000) + wav[44:], "are not counted in its header"),
    ]:
        assert message in refusal(tmp_path, content, "features")
    notes = b"LIST" + struct.pack("<I", 204) + b"INFO" + bytes(200)
    found = read(tmp_path, {"noted": wav + notes, "padded": wav + bytes(999)})
    assert [len(each) for each in found.values()] == [598, 598]


def test_a_channel_is_chosen_in_every_format_of_list(tmp_path):
    sides = np.stack([speech(1, seed) for seed in (0, 1)], 1)
    write_wav(tmp_path / "call.wav", sides, RATE)
    alone = {str(n): write_wav(tmp_path / "a", sides[:, n], RATE).read_bytes() for n in (0, 1)}
    expected = read(tmp_path, alone)
    rows = [{"id": str(n), "audio": "call.wav", "channel": n} for n in (0, 1)]
    write_lines(tmp_path / "m.jsonl", rows)
    (tmp_path / "m.csv.gz").write_bytes(
        gzip.compress(b"id,wav,Channel\n0,call.wav,A\n1,call.wav,B")
    )
    (tmp_path / "kaldi").mkdir()
    (tmp_path / "kaldi/wav.scp").write_text("0 call.wav\n1 call.wav\n")
    (tmp_path / "kaldi/reco2file_and_channel").write_text("0 call A\n1 call B\n")
    with zipfile.ZipFile(tmp_path / "m.zip", "w") as archive:
        index = [{"seq_name": str(n), "file": "call.wav", "channel": n} for n in (0, 1)]
        archive.writestr("m.txt", repr(index))
        archive.write(tmp_path / "call.wav", "m/call.wav")
    for name in ("m.jsonl", "m.csv.gz", "kaldi", "m.zip"):
        corpus = Job(tmp_path / f"corpus-{name}", "corpus", manifest=tmp_path / name).ok()
        np.testing.assert_equal(features_of(corpus / "mel", corpus / "corpus", **MEL), expected)


def test_a_gzipped_list_is_read_to_its_end_or_refused(tmp_path):
    def corpus(content):
        (tmp_path / "m.gz").write_bytes(content)
        return Job(tmp_path / str(len(content)), "corpus", manifest=tmp_path / "m.gz")

    write_wav(tmp_path / "a.wav", speech(1), RATE)
    rows = b"".join(b"%d,a.wav\n" % number for number in range(9000))
    content = gzip.compress(b"id,audio\n") + gzip.compress(rows)
    assert corpus(content).ok().value("utterances") == 9000
    for missing in (1, 8, 5000):
        assert "cut short" in corpus(content[:-missing]).error()


def test_a_corpus_stores_times_in_seconds(tmp_path):
    write_wav(tmp_path / "a.wav", speech(2), RATE)
    rows = [{"duration": 0.5}, {"start_sample": 16000, "duration_ms": 250}]
    manifest = write_lines(tmp_path / "m.jsonl", [{"audio": "a.wav"} | row for row in rows])
    job = Job(tmp_path / "job", "corpus", manifest=manifest).ok()
    stored = read_lines(job / "corpus/manifest.jsonl")
    assert [(row.get("start"), row["end"]) for row in stored] == [(None, 0.5), (1, 1.25)]
    assert job.value("seconds") == 0.75


def test_a_folder_passes_over_no_recording(tmp_path):
    (folder := tmp_path / "audio").mkdir()
    encode(folder / "a.wav", speech(1), "wav")
    encode(folder / "b.au", speech(1), "au")
    (folder / "a.m4a").write_text("the original of a.wav")
    assert Job(tmp_path / "1", "corpus", folder=folder).ok().value("utterances") == 2
    (folder / "a.m4a").rename(folder / "c.m4a")
    assert "c.m4a" in Job(tmp_path / "2", "corpus", folder=folder).error()


def test_resampling_keeps_the_band_and_folds_nothing_into_it(tmp_path):
    tones = {(RATE, 1000), (RATE, 7200), (48000, 8300), (44100, 12000)}
    tones |= {(rate, hertz) for rate in (22050, 44100, 48000) for hertz in (1000, 7200)}
    files = {}
    for rate, hertz in tones:
        samples = 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate // 2) / rate)
        files[f"{rate} {hertz}"] = write_wav(tmp_path / "a", samples, rate).read_bytes()
    found = read(tmp_path, files)
    level = {name: 10 * np.log10(np.exp(it[10:-10]).sum(1).mean()) for name, it in found.items()}
    for rate, hertz in tones:
        if hertz < RATE / 2:
            assert level[f"{rate} {hertz}"] == pytest.approx(level[f"{RATE} {hertz}"], abs=0.05)
        else:
            assert level[f"{rate} {hertz}"] < level[f"{RATE} 1000"] - 80
