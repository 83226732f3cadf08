"""Trains and recognises through `cairn run`, and compares the losses with those of one CPU.

usage: check_training.py gpu|cpu
One rank also trains over NCCL, and two if there are two GPUs. With `cpu`, two train over Gloo.
"""

import importlib
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

by_hand = importlib.import_module("by_hand")

MODELS = {
    "lstm": [{"type": "normalize"}, {"type": "lstm", "units": 32}],
    "conformer": [
        {"type": "linear", "units": 32},
        {"type": "conformer", "blocks": 1, "heads": 2, "dropout": 0},
    ],
}
EPOCHS = 3
TOLERANCE = 0.02


def training(model: str, data: str) -> dict[str, Any]:
    settings = {"batch": {"max_sequences": 16}, "learning_rate": 0.003, "num_epochs": EPOCHS}
    return {"train": data, "dev": data, "model": {"layers": MODELS[model]}, **settings}


def jobs_for(model: str, place: str, ranks: int, gpus: int) -> dict[str, Any]:
    name = f"{model}_{place}"
    # What a job needs does not count in its id, so the salt tells them apart.
    return {
        name: {
            "kind": "train",
            "with": training(model, "$data"),
            "ranks": ranks,
            "needs": {"cpu": ranks, "gpu": gpus},
            "salt": place,
        },
        f"{name}_recognize": {
            "kind": "recognize",
            "with": {"checkpoint": f"${name}.checkpoint", "features": "$data"},
            "needs": {"gpu": min(gpus, 1)},
        },
    }


def losses(folder: Path, job: str) -> list[float]:
    """Of each epoch; none if the job failed."""
    info = subprocess.run(["cairn", "info", job, "--json"], cwd=folder, capture_output=True)
    described = json.loads(info.stdout)
    if described.get("state") != "done":
        return []
    lines = Path(described["attempts"][-1]["path"] + ".events").read_text().splitlines()
    return [e["values"]["train_loss_ctc"] for e in map(json.loads, lines) if e["event"] == "metric"]


def losses_of_a_lone_rank(folder: Path, model: str, gpus: int) -> list[float]:
    """Started as a gang, which `cairn run` does only for several, it uses NCCL on a single GPU."""
    params = training(model, str(folder / "data"))
    job = by_hand.Job(folder / model, "train", gpu=gpus, env=by_hand.gang_variables(1)[0], **params)
    if job.wait() != 0:
        print(job.log)
        return []
    return [event["values"]["train_loss_ctc"] for event in job.events("metric")]


def main(device: str) -> int:
    places = {"2_cpus": (2, 0)} if device == "cpu" else {"1_gpu": (1, 1)}
    if device == "gpu" and torch.cuda.device_count() > 1:
        places["2_gpus"] = (2, 2)
    jobs: dict[str, Any] = {}
    for model in MODELS:
        for place, (ranks, gpus) in {"1_cpu": (1, 0), **places}.items():
            jobs |= jobs_for(model, place, ranks, gpus)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["CAIRN_HOME"] = str(folder / "workspace")
        os.environ.pop("CAIRN_SERVER", None)
        by_hand.write_features(folder / "data", by_hand.toy_speech(128, seed=1))
        experiment = {"inputs": {"data": {"path": "data"}}, "jobs": jobs}
        (folder / "check.yaml").write_text(json.dumps(experiment))
        run = ["cairn", "run", "check.yaml", "--quiet", "--cpus=4"]
        passed = subprocess.run(run, cwd=folder, check=False).returncode == 0
        for model in MODELS:
            expected = losses(folder, f"{model}_1_cpu")
            curves = {place: losses(folder, f"{model}_{place}") for place in places}
            curves["gang_of_1"] = losses_of_a_lone_rank(folder, model, int(device == "gpu"))
            for place, found in curves.items():
                agrees = (
                    len(found) == len(expected) == EPOCHS
                    and found[-1] < found[0]
                    and all(
                        math.isclose(*two, rel_tol=TOLERANCE)
                        for two in zip(found, expected, strict=True)
                    )
                )
                print("ok" if agrees else "FAILED", model, place, found, "and on one CPU", expected)
                passed &= agrees
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
