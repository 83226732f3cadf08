"""Measures the trainer: ./dev bench train [lstm|waveforms|ranks|conformer|memory|gpu]..."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from by_hand import Job, gang_variables, read_lines, write_features, write_lines, write_wav

EPOCHS = 3  # The first warms up and is not counted.
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
BLSTM = {"layers": [{"type": "stack", "frames": 2}, *[{"type": "lstm", "units": 128}] * 2]}
CORPUS = "corpus/corpus"
MEL = {"sample_rate": 8000, "num_mels": 40, "normalize": "mean_variance"}
ALL_CORES = sorted(os.sched_getaffinity(0))


@contextmanager
def cores(count):
    os.sched_setaffinity(0, ALL_CORES[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, ALL_CORES)


def epoch_seconds(log):
    times = [float(seconds) for seconds in re.findall(r"([\d.]+) s training", log)]
    assert len(times) == EPOCHS, log
    return statistics.mean(times[1:])


def report(subject, details, ratio, target, at_most=False):
    met = ratio <= target if at_most else ratio >= target
    bound = f"{'at most' if at_most else 'at least'} {target}"
    print(
        f"{subject}: {details}; {ratio:.2f}x (target: {bound}){'' if met else ' MISSED'}",
        flush=True,
    )
    return met


def random_digits(folder, count):
    random = np.random.default_rng(0)
    lengths = np.clip(random.normal(42, 15, count), 14, 200).astype(int)
    sequences = {
        str(i): (random.standard_normal((n, 40), "float32"), WORDS[i % 10])
        for i, n in enumerate(lengths)
    }
    return write_features(folder, sequences)


def random_recordings(folder, count):
    """Segments of one recording of noise, as a corpus."""
    folder.mkdir()
    random = np.random.default_rng(0)
    write_wav(folder / "noise.wav", random.uniform(-0.3, 0.3, 3 * 8000))
    rows = [
        {"id": str(i), "audio": "noise.wav", "start": 0, "end": seconds, "text": WORDS[i % 10]}
        for i, seconds in enumerate(np.clip(random.normal(0.44, 0.15, count), 0.16, 2))
    ]
    return Job(folder, "corpus", manifest=write_lines(folder / "list", rows)).ok() / "corpus"


def digit_features(folder):
    """Also leaves their corpus at CORPUS."""
    recordings = os.environ.get("FSDD_RECORDINGS", "")
    if os.path.isdir(recordings):
        Job(
            folder / "corpus",
            "corpus",
            folder=os.path.abspath(recordings),
            include="_[1-4][0-9]$",
            text_from_id="^([0-9])_",
            replace_words=dict(enumerate(WORDS)),
        ).ok()
    else:
        print("FSDD_RECORDINGS names no folder, so noise of similar lengths stands in")
        random_recordings(folder / "corpus", 2400)
    return Job(folder / "mel", "features", corpus=folder / CORPUS, **MEL).ok() / "features"


def write_hdf(features, path):
    from returnn.datasets.hdf import SimpleHDFWriter

    letters, frames = sorted(set("".join(WORDS))), np.load(features / "frames.npy")
    writer = SimpleHDFWriter(str(path), dim=40, extra_type={"classes": (16, 1, "int32")})
    for entry in read_lines(features / "manifest.jsonl"):
        own, frames = frames[: entry["frames"]], frames[entry["frames"] :]
        labels = np.array([[letters.index(letter) for letter in entry["text"]]], "int32")
        writer.insert_batch(own[None], [len(own)], [entry["id"]], extra={"classes": labels})
    writer.close()


def train_blstm(folder, data, threads=1, ranks=1, sequences=32, **more):
    params = {"train": data, "model": BLSTM, "num_epochs": EPOCHS} | more
    params["batch"] = {"max_sequences": sequences, "sort_window": 10 * sequences}
    with cores(threads * ranks):
        gang = [
            Job(folder / str(rank), "train", cpu=threads, env=env, **params)
            for rank, env in enumerate(gang_variables(ranks))
        ]
    for job in gang:
        job.ok()
    return epoch_seconds(gang[0].log)


def bench_lstm(folder, features):
    write_hdf(features, folder / "train.hdf")
    for threads in (1, 2):
        home = folder / f"returnn{threads}"
        home.mkdir()
        env = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        env |= {"TRAIN_HDF": str(folder / "train.hdf"), "EPOCHS": str(EPOCHS)}
        command = [sys.executable, "-m", "returnn", Path(__file__).with_name("returnn_fsdd.config")]
        with cores(threads):
            run = subprocess.run(
                command, cwd=home, env=os.environ | env, capture_output=True, text=True
            )
        theirs = epoch_seconds(run.stdout + run.stderr)
        ours = train_blstm(folder / f"cairn{threads}", features, threads)
        details = f"cairn {ours:.2f} s, RETURNN {theirs:.2f} s"
        yield report(f"BLSTM epoch on {threads} thread(s)", details, theirs / ours, 1.5)


def bench_waveforms(folder, features):
    waves = {"data": folder / CORPUS, "front_end": {"type": "log_mel"} | MEL}
    ways = [{"data": features}, waves, waves | {"speed_perturbation": [0.9, 1.0, 1.1]}]
    rounds = [
        [train_blstm(folder / f"way{i}-{turn}", threads=2, **way) for i, way in enumerate(ways)]
        for turn in range(3)
    ]
    stored, plain, perturbed = np.median(rounds, axis=0)
    details = f"{plain:.2f} s ({perturbed:.2f} s at three speeds), stored features {stored:.2f} s"
    yield report("BLSTM epoch from waveforms", details, plain / stored, 1.15, at_most=True)


def bench_ranks(folder, features):
    one = train_blstm(folder / "one", features, sequences=64)
    two = train_blstm(folder / "two", features, ranks=2, sequences=64)
    yield report(
        "BLSTM epoch, batches of 64", f"2 ranks {two:.2f} s, 1 rank {one:.2f} s", one / two, 1.7
    )


def bench_conformer(folder, _):
    import reference_model
    import torch

    steps, random = 15, np.random.default_rng(0)
    frames = [random.standard_normal((400 - 4 * i, 80), "float32") for i in range(8)]
    text = "the quick brown fox jumps over it"
    sequences = {
        f"{step}-{i}": (own, text) for step in range(steps) for i, own in enumerate(frames)
    }
    layers = [
        {"type": "conv_subsampling", "units": 144, "channels": 32},
        {"type": "conformer", "blocks": 4},
    ]
    params = {"model": {"layers": layers}, "batch": {"max_sequences": 8, "sort_window": 1}}
    features = write_features(folder / "long", sequences)
    with cores(2):
        job = Job(
            folder / "conformer", "train", cpu=2, train=features, **params, num_epochs=EPOCHS
        ).ok()
        saved = torch.load(job / "checkpoint.pt")
        description = json.loads(saved["cairn_model"])
        model = reference_model.Model(description, len(saved["model"]["output.bias"]))
        adam = torch.optim.Adam(model.parameters(), fused=True)
        labels = torch.tensor([description["labels"]["labels"].index(letter) for letter in text])
        torch.set_num_threads(2)
        ends = []
        for _ in range(EPOCHS * steps):
            adam.zero_grad()
            reference_model.ctc_loss(
                model, [torch.from_numpy(x) for x in frames], [labels] * 8
            ).backward()
            adam.step()
            ends.append(time.perf_counter())
    ours, theirs = epoch_seconds(job.log) / steps, statistics.mean(np.diff(ends[steps - 1 :]))
    details = f"cairn {1000 * ours:.0f} ms, eager PyTorch {1000 * theirs:.0f} ms"
    yield report("Conformer step on 2 threads", details, theirs / ours, 1.8)


def peak_mebibytes(job):
    # A child's ru_maxrss starts at its parent's, which holds all the frames.
    peak = 0
    while job.process.poll() is None:
        with suppress(OSError, TypeError):
            status = Path(f"/proc/{job.process.pid}/status").read_text()
            peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
        time.sleep(0.005)
    job.ok()
    return peak / 1024


def bench_memory(folder, _):
    model = {
        "layers": [
            {"type": "normalize"},
            {"type": "stack", "frames": 2},
            {"type": "lstm", "units": 16},
        ]
    }
    sources = {
        "features": (random_digits, None),
        "waveforms": (random_recordings, {"type": "log_mel"} | MEL),
    }
    for name, (make, front_end) in sources.items():
        small, large = (
            peak_mebibytes(
                Job(
                    folder / f"run-{name}{n}",
                    "train",
                    train=make(folder / f"{name}{n}", n),
                    front_end=front_end,
                    model=model,
                )
            )
            for n in (3000, 30000)
        )
        details = f"{large:.0f} MiB for 30,000 utterances, {small:.0f} MiB for 3,000"
        yield report(f"Peak memory from {name}", details, large / small, 1.1, at_most=True)


def bench_gpu(folder, _):
    import gpu_rows
    import torch

    if torch.cuda.is_available():
        yield from gpu_rows.training_rows(folder)
    else:
        print("There is no GPU, so its rows are left out")


def main():
    parts = {
        "lstm": bench_lstm,
        "waveforms": bench_waveforms,
        "ranks": bench_ranks,
        "conformer": bench_conformer,
        "memory": bench_memory,
        "gpu": bench_gpu,
    }
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as name:
        features = digit_features(Path(name))
        met = [met for part in sys.argv[1:] or parts for met in parts[part](Path(name), features)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
