"""Small corpora on disk, and what a stored corpus holds."""

import io
import wave
import zipfile

import numpy as np
from by_hand import Job, read_lines, write_wav

RATE = 8000


def sound(seconds=1.0, seed=0, channels=1):
    """(frames, channels) of noise that 16 bits hold exactly."""
    shape = (round(seconds * RATE), channels)
    return np.random.default_rng(seed).integers(-9000, 9000, shape) / 32768


def record(path, seconds=1.0, seed=0, channels=1):
    """Writes a WAV file of noise, and returns its samples."""
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = sound(seconds, seed, channels)
    write_wav(path, samples, RATE)
    return samples


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def start(home, kind="corpus", /, **params):
    """A job in a new folder below `home`, whose name hides it from a search for audio."""
    return Job(home / f".job-{len(list(home.glob('.job-*')))}", kind, **params)


def corpus_of(home, /, **params):
    return start(home, **params).ok() / "corpus"


def rows_of(corpus):
    return {row["id"]: row for row in read_lines(corpus / "manifest.jsonl")}


def column(corpus, field):
    return {name: row.get(field) for name, row in rows_of(corpus).items()}


def samples_of(corpus):
    """Each utterance's samples by its id, for a corpus of WAV files."""
    found = {}
    with zipfile.ZipFile(corpus / "audio.zip") as archive:
        for name, row in rows_of(corpus).items():
            with wave.open(io.BytesIO(archive.read(row["zip_member"]))) as file:
                width, rate = file.getsampwidth(), file.getframerate()
                raw = np.frombuffer(file.readframes(file.getnframes()), "u1").reshape(-1, width)
                # Zero bytes below each sample make it an int32, whatever its width.
                numbers = np.pad(raw, ((0, 0), (4 - width, 0))).view("<i4") / 2**31
                frames = numbers.reshape(-1, file.getnchannels())
            end = round(row["end"] * rate) if "end" in row else None
            frames = frames[round(row.get("start", 0) * rate) : end]
            found[name] = frames[:, np.atleast_1d(row.get("channel", range(frames.shape[1])))].mean(
                1
            )
    return found
