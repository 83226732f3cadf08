"""Packs what the trainer needs on a GPU host besides PyTorch; `deploy/gpu-check --bundle` runs it.

The trainer's LibTorch half is compiled there, against that PyTorch. The rest travels compiled.
"""

import importlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
sys.path += [str(ROOT / "deploy/package"), str(ROOT / "tests")]
libraries = importlib.import_module("libraries")
by_hand = importlib.import_module("by_hand")

ARCHIVES = [
    "base/libcairn_base.a",
    "ops/kernels/libcairn_kernels.a",
    "proto/spec/libcairn_kinds.a",
    "storage/files/libcairn_files.a",
    "storage/formats/libcairn_formats.a",
    "storage/formats/libcairn_hdf.a",
    "storage/formats/libcairn_manifest.a",
    "worker/data/libcairn_data.a",
    "worker/graph/libcairn_graph.a",
    "worker/job/libcairn_job.a",
    "worker/returnn/libcairn_returnn.a",
    "worker/train/libcairn_train_plan.a",
]
# The host's PyTorch has these, or training does not use them.
LEFT_OUT = ("libtorch", "libc10", "libonnx", "libprotobuf", "libgomp", "libomp")
MOST_MEBIBYTES = 50
TRAINING = {
    "train": "features",
    "dev": "features",
    "model": {"layers": [{"type": "normalize"}, {"type": "lstm", "units": 32}]},
    "batch": {"max_sequences": 16},
    "learning_rate": 0.01,
    "num_epochs": 3,
}


def assemble(folder: Path) -> None:
    (folder / "lib").mkdir()
    for archive in ARCHIVES:
        shutil.copy(BUILD / archive, folder / "lib")
    names, _ = libraries.dynamic_section(BUILD / "bin/cairn-torch")
    direct = {
        name: (libraries.ENVIRONMENT / "lib" / name).resolve()
        for name in names
        if not name.startswith(LEFT_OUT) and not libraries.OF_THE_MACHINE.fullmatch(name)
    }
    libraries.gather(direct | libraries.needed_by(list(direct.values())), folder / "lib")
    for name in ("absl", "nlohmann"):
        shutil.copytree(libraries.ENVIRONMENT / "include" / name, folder / "include" / name)
    by_hand.write_features(folder / "features", by_hand.toy_speech(128, seed=1))
    command = [str(BUILD / "tests/bin/job_file"), "train"]
    job = subprocess.check_output(command, input=json.dumps(TRAINING), text=True)
    (folder / "job.json").write_text(job)


def main(archive: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        assemble(Path(scratch))
        subprocess.run(["tar", "-czf", archive, "-C", scratch, "."], check=True)
    mebibytes = archive.stat().st_size / 2**20
    if mebibytes >= MOST_MEBIBYTES:
        sys.exit(f"{archive} has grown to {mebibytes:.0f} MiB; add to LEFT_OUT what is not needed")
    print(f"Wrote {archive} ({mebibytes:.0f} MiB); take it along.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
