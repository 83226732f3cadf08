"""Compares six minutes of speech with an hour: ./dev bench long_audio"""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from by_hand import Job, write_features

LETTERS = " abcdefghijklmnopqrstuvwxyz"
LAYERS = [
    {"type": "stack", "frames": 4},
    {"type": "linear", "units": 64},
    {"type": "conformer", "blocks": 2, "heads": 4},
]
# Ten times the speech may cost so many times as much.
MOST_GROWTH = 15


def speech(random, seconds):
    """About 13 letters a second, each of them some noisy frames around a vector of its own."""
    sounds = random.integers(1, len(LETTERS), int(seconds * 12.5))
    sounds[5:-1:6] = 0
    frames = 3 * np.eye(40)[np.repeat(sounds, random.integers(6, 11, len(sounds)))]
    return random.normal(frames), "".join(LETTERS[it] for it in sounds)


def write_long(folder, seconds):
    sequences = {"long": speech(np.random.default_rng(seconds), seconds)}
    return write_features(folder / str(seconds), sequences, {"hop": 0.01})


def cost(job):
    _, status, usage = os.wait4(job.process.pid, 0)
    assert status == 0, job.log
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    random, missed = np.random.default_rng(0), False
    with tempfile.TemporaryDirectory() as name:
        folder, settings = Path(name), {"hop": 0.01}
        short = {str(n): speech(random, 3) for n in range(200)}
        training = {"model": {"layers": LAYERS}, "batch": {"max_sequences": 8}, "num_epochs": 4}
        data = write_features(folder / "short", short, settings)
        job = Job(folder / "train", "train", train=data, learning_rate=0.003, **training).ok()
        # A job's peak of memory would include that of the process that starts it.
        with ProcessPoolExecutor(1) as elsewhere:
            long = list(elsewhere.map(write_long, [folder] * 2, (360, 3600)))
        for kind in ("recognize", "align"):
            given = {"checkpoint": job / "checkpoint.pt"}
            costs = [cost(Job(folder / kind, kind, features=it, **given)) for it in long]
            for length, (seconds, megabytes) in zip(("6 minutes", "1 hour"), costs, strict=True):
                print(f"{kind}, {length}: {seconds:.1f} CPU seconds, {megabytes:.0f} MB")
            missed |= bool(np.any(np.divide(costs[1], costs[0]) > MOST_GROWTH))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
