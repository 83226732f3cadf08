"""Runs built-in jobs from job files, with no server: for tests and benchmarks of the jobs alone."""

import json
import os
import shutil
import socket
import subprocess
import wave
from pathlib import Path

import numpy as np
from harness import ROOT

PROGRAMS = Path(shutil.which("cairn-task") or ROOT / "build/bin/cairn-task").parent
# The variable under which a job's GPU is the device of tests/stand_in.
STAND_IN = {"CAIRN_ACCELERATOR": str(PROGRAMS.parent / "tests/lib/libcairn_stand_in.so")}


class Job:
    """One attempt in `folder`. With `supervised`, it reports events as it would to a worker."""

    def __init__(self, folder, kind, /, *, supervised=True, cpu=1, gpu=0, env=(), **params):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        filled = subprocess.run(
            [PROGRAMS.parent / "tests/bin/job_file", kind],
            input=json.dumps(params, default=str),
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
        file = json.loads(filled.stdout) | {"needs": {"cpu": cpu, "gpu": gpu}}
        (self.folder / "job.json").write_text(json.dumps(file))
        variables = os.environ | {name: str(value) for name, value in dict(env).items()}
        if supervised:
            variables["CAIRN_EVENTS"] = str(self.folder / "events")
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                [PROGRAMS / file["program"], "job.json"],
                cwd=self.folder,
                env=variables,
                stdout=log,
                stderr=log,
            )

    def __truediv__(self, name):
        return self.folder / name

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def wait(self):
        try:
            return self.process.wait(timeout=300)
        finally:
            self.process.kill()

    def ok(self):
        assert self.wait() == 0, self.log
        return self

    def error(self):
        """Waits for the job, checks that it has failed, and gives its log."""
        assert self.wait() == 1, self.log
        return self.log

    def events(self, name):
        lines = (self.folder / "events").read_text().splitlines()
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def value(self, output):
        return next(event["value"] for event in self.events("value") if event["output"] == output)


def gang_variables(size, address="127.0.0.1"):
    """What a worker adds to the environment of each rank."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"WORLD_SIZE": size, "MASTER_ADDR": address, "MASTER_PORT": port}
    shared["LOCAL_WORLD_SIZE"] = size
    return [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(size)]


class Attempts:
    """Does for one training what the scheduler does between its attempts."""

    def __init__(self, folder, params, ranks=1, kind="train", variables=()):
        self.folder, self.params, self.ranks, self.kind = folder, params, ranks, kind
        self.published, self.state, self.count, self.variables = {}, "", 0, dict(variables)

    def start(self, **params):
        """Starts the next attempt with what earlier ones published and saved, and gives rank 0."""
        self.count += 1
        home = self.folder / str(self.count)
        for path, file in self.published.items():
            (home / "0" / path).parent.mkdir(parents=True, exist_ok=True)
            if file.is_dir():
                shutil.copytree(file, home / "0" / path, copy_function=os.link)
            else:
                os.link(file, home / "0" / path)
        self.gang = [
            Job(
                home / str(rank),
                self.kind,
                env=env | self.variables | {"CAIRN_RESUME": self.state},
                **self.params | params,
            )
            for rank, env in enumerate(gang_variables(self.ranks))
        ]
        return self.gang[0]

    def collect(self):
        """Waits for all ranks, notes what rank 0 published and saved, and gives the exit codes."""
        codes, leader = [job.wait() for job in self.gang], self.gang[0]
        for event in leader.events("publish"):
            self.published[event["path"]] = leader / event["path"]
        for event in leader.events("resume"):
            self.state = leader / event["path"]
        return codes

    def run(self, **params):
        leader = self.start(**params)
        assert self.collect() == [0] * self.ranks, leader.log
        return leader


def read_scores(path):
    """Reads a learning_rates file as RETURNN does, by running it."""
    epochs = eval(Path(path).read_text(), {"EpochData": dict, "np": np})
    return {number: {"rate": e["learningRate"], **e["error"]} for number, e in epochs.items()}


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_lines(path, entries):
    Path(path).write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return path


def write_wav(path, samples, rate=8000, width=2):
    """`samples` is (frames,) or (frames, channels), within [-1, 1]."""
    numbers = np.round(np.asarray(samples) * 2 ** (8 * width - 1)).astype("<i4")
    with wave.open(str(path), "wb") as file:
        file.setparams((numbers.size // len(numbers), width, rate, 0, "NONE", ""))
        file.writeframes(numbers.reshape(-1, 1).view("u1")[:, :width].tobytes())
    return path


def write_features(folder, sequences, settings=None):
    """Writes what a `features` job does, from {id: (frames, text)}."""
    folder.mkdir(parents=True)
    frames = np.concatenate([frames for frames, _ in sequences.values()]).astype("float32")
    np.save(folder / "frames.npy", frames)
    entries = [{"id": id, "frames": len(f), "text": text} for id, (f, text) in sequences.items()]
    write_lines(folder / "manifest.jsonl", entries)
    description = {"format": 1, "dim": frames.shape[1], "settings": settings}
    (folder / "features.json").write_text(json.dumps(description))
    return folder


def features_of(folder, corpus, **params):
    """Runs a `features` job, and returns each utterance's frames by its id."""
    job = Job(folder, "features", corpus=corpus, **params).ok()
    entries = read_lines(job / "features/manifest.jsonl")
    ends = np.cumsum([entry["frames"] for entry in entries])
    parts = np.split(np.load(job / "features/frames.npy"), ends[:-1])
    return {entry["id"]: part for entry, part in zip(entries, parts, strict=True)}


def toy_speech(count, seed):
    """Sequences in which each letter is a few noisy frames around a vector of its own."""
    random = np.random.default_rng(seed)
    sequences = {}
    for number in range(count):
        text = " ".join(random.choice(["ab", "ba", "cab", "c"], random.integers(1, 4)))
        sounds = [i for c in text for i in [" abc".index(c)] * random.integers(3, 6)]
        frames = 3 * np.eye(6)[sounds] + 1 + 0.3 * random.standard_normal((len(sounds), 6))
        sequences[f"toy-{seed}-{number}"] = (frames.astype("float32"), text)
    return sequences
