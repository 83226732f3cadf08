"""Measures what features cost, with and without a change of sample rate: ./dev bench features"""

import resource
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from by_hand import Job, write_lines, write_wav

UTTERANCES, SECONDS = 120, 10


def cpu_seconds(folder, manifest):
    job = Job(folder, "features", corpus=manifest)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    job.ok()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    for rate in (16000, 44100, 48000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            noise = np.random.default_rng(0).uniform(-0.3, 0.3, rate * SECONDS)
            files = [write_wav(folder / f"{n}.wav", noise, rate) for n in range(UTTERANCES)]
            manifest = write_lines(folder / "list", [{"audio": file.name} for file in files])
            least = min(cpu_seconds(folder / "job", manifest) for _ in range(3))
            print(
                f"WAV at {rate} Hz: {least * 3600 / UTTERANCES / SECONDS:.1f} CPU seconds an hour"
            )


if __name__ == "__main__":
    main()
