"""Trains a few steps over NCCL, and compares the losses with those of one rank on the CPU."""

import json
import math
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import torch


def train(build: Path, folder: Path, ranks: int, gpus: int) -> list[float]:
    """Each epoch's loss."""
    job = json.loads((build / "bundle/job.json").read_text()) | {"needs": {"cpu": 1, "gpu": gpus}}
    job["params"] |= dict.fromkeys(("train", "dev"), str(build / "bundle/features"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    gang = []
    for rank in range(ranks):
        home = folder / str(rank)
        home.mkdir(parents=True)
        (home / "job.json").write_text(json.dumps(job))
        variables = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "MASTER_PORT": port}
        variables["LOCAL_WORLD_SIZE"] = ranks
        env = os.environ | {name: str(value) for name, value in variables.items()}
        env |= {"MASTER_ADDR": "127.0.0.1", "CAIRN_EVENTS": str(home / "events")}
        gang.append(subprocess.Popen([build / "bin/train", "job.json"], cwd=home, env=env))
    try:
        if any(process.wait(timeout=300) != 0 for process in gang):
            raise SystemExit("FAILED training: see its output above")
    finally:
        for process in gang:
            process.kill()
    events = map(json.loads, (folder / "0/events").read_text().splitlines())
    return [event["values"]["train_loss_ctc"] for event in events if event["event"] == "metric"]


def main(build: Path, emulate: bool) -> int:
    ranks = 2 if emulate else min(torch.cuda.device_count(), 2)
    with tempfile.TemporaryDirectory() as scratch:
        expected = train(build, Path(scratch, "cpu"), ranks=1, gpus=0)
        losses = train(build, Path(scratch, "gang"), ranks, gpus=0 if emulate else ranks)
    print(f"{ranks} rank(s) over {'Gloo' if emulate else 'NCCL'}: {losses}; the CPU: {expected}")
    agree = all(math.isclose(a, b, rel_tol=0.02) for a, b in zip(losses, expected, strict=True))
    learns = losses[-1] < losses[0]
    print("The training agrees and learns." if agree and learns else "FAILED training")
    return 0 if agree and learns else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2] == "ON"))
