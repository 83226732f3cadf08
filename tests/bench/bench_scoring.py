"""Measures `score` on one long utterance with 10% errors: ./dev bench scoring [WORDS...]"""

import random
import resource
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from by_hand import Job
from harness import memory_of

VOCABULARY = 5000


def texts(count):
    """A reference, what a recogniser might make of it, and an unrelated text."""
    draw = random.Random(0)
    words = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 7))) for _ in range(VOCABULARY)]
    zipf = [1 / rank for rank in range(1, VOCABULARY + 1)]
    right, other = (draw.choices(words, zipf, k=count) for _ in range(2))
    heard = []
    for word, wrong in zip(right, other, strict=True):
        heard += draw.choices([[word], [wrong], [], [word, wrong]], [90, 6, 2, 2])[0]
    return right, heard, other


def measure(name, right, heard):
    with tempfile.TemporaryDirectory() as folder:
        files = {side: Path(folder) / f"{side}.trn" for side in ("reference", "hypotheses")}
        for file, words in zip(files.values(), (right, heard), strict=True):
            file.write_text(" ".join(words) + " (a-1)\n")
        job = Job(Path(folder) / "job", "score", **files)
        before, peak = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), 0
        # The kernel's own figure for a child's memory includes this process's.
        while job.process.poll() is None:
            with suppress(OSError, StopIteration):
                peak = memory_of(job.process.pid)
            time.sleep(0.005)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        wer = job.ok().value("wer")
    print(f"{len(right):7} words, {name:17} {seconds:6.2f} s {peak >> 20:5} MB   WER {wer:.1f}%")


def main():
    for count in map(int, sys.argv[1:] or [3_000, 30_000]):
        right, heard, other = texts(count)
        measure("plain", right, heard)
        if count > 100_000:
            continue
        choices = [f"{{ {word} / @ }}" if i % 50 == 0 else word for i, word in enumerate(right)]
        measure("with alternatives", choices, heard)
        measure("nearly all wrong", right, other)


if __name__ == "__main__":
    main()
