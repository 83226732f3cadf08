"""Recordings in which each word is a tone of its own, and a small training on them."""

import numpy as np
from by_hand import Job, write_lines, write_wav
from toy_models import COMMON

TONES = {"a": 400, "b": 1200, "c": 2600}
MEL = {"sample_rate": 8000, "num_mels": 12}
LOG_MEL = {"type": "log_mel"} | MEL
LAYERS = [{"type": "normalize"}, {"type": "stack", "frames": 2}, {"type": "lstm", "units": 8}]
WAVEFORM_LAYERS = [{"type": "stack", "frames": 200}, {"type": "lstm", "units": 4}]
TRAINING = COMMON | {"model": {"layers": LAYERS}}


def toy_corpus(folder, count, seed, stated_rate=8000):
    """Writes the recordings and list.jsonl, and gives the corpus that a job makes of them."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        words = random.choice(list(TONES), random.integers(1, 4))
        parts = [np.zeros(300)]
        for word in words:
            time = np.arange(random.integers(600, 900)) / 8000
            parts += [0.4 * np.sin(2 * np.pi * TONES[word] * time), np.zeros(400)]
        samples = np.concatenate(parts)
        write_wav(folder / f"{number}.wav", random.normal(samples, 0.01), stated_rate)
        rows.append({"audio": f"{number}.wav", "text": " ".join(words)})
    manifest = write_lines(folder / "list.jsonl", rows)
    return Job(folder / "job", "corpus", manifest=manifest).ok() / "corpus"
