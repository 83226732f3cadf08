"""What `doctor` says of PyTorch and GPUs, and what jobs do when that PyTorch has changed."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from by_hand import PROGRAMS, STAND_IN, toy_speech, write_features
from harness import ROOT

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
TRAINING = {"train": "$data", "model": {"layers": [{"type": "lstm", "units": 4}]}, "num_epochs": 1}


def findings(said):
    return {finding["subject"]: finding for finding in said["findings"]}


def test_it_describes_pytorch_also_outside_a_workspace(cairn):
    said = cairn.json("doctor", env=NO_GPU)
    assert said["torch"]["version"].partition("+")[0] == torch.__version__.partition("+")[0]
    assert said["torch"]["cuda"] == torch.version.cuda
    assert said["torch"]["nccl"] == ".".join(map(str, torch.cuda.nccl.version()))
    assert Path(said["torch"]["python"]).samefile(sys.executable)
    assert {75, 80, 90, 120} <= set(said["gpu_architectures"])
    assert said["gpus"] == []
    assert all(finding["ok"] for finding in said["findings"])
    assert not cairn.home.exists()
    text = cairn("doctor", env=NO_GPU).stdout
    for fact in (*said["torch"].values(), "sm_90", findings(said)["gpus"]["text"]):
        assert fact in text


def test_checking_gpus_fails_without_one(cairn):
    assert "GPU" in cairn.says("doctor", "--gpu", env=NO_GPU, status=1)
    said = cairn.json("doctor", "--gpu", env=NO_GPU, status=1)
    assert said["ok"] is False and "GPU" in said["report"]
    assert "not both" in cairn.says("doctor", "--gpu", "--rebuild", status=2)


class Installation:
    """The built programs, as if installed for a user's PyTorch whose files a test may change."""

    def __init__(self, cairn):
        self.prefix, self.torch = cairn.folder / "my prefix", cairn.folder / "env/torch"
        shutil.copytree(PROGRAMS, self.prefix / "bin")
        self.libraries = self.prefix / "lib/cairn"
        self.libraries.mkdir(parents=True)
        for file in (PROGRAMS.parent / "lib/cairn").glob("*.so"):
            (self.libraries / file.name).symlink_to(file)
        self.record = json.loads((PROGRAMS.parent / "lib/cairn/pytorch.json").read_text())
        (self.torch / "lib").mkdir(parents=True)
        shutil.copy(Path(self.record["folder"], "version.py"), self.torch)
        for name in self.record["library_sizes"]:
            (self.torch / "lib" / name).symlink_to(Path(self.record["folder"], "lib", name))
        repair = ["install", "PREFIX", "--python", sys.executable]
        self.change(folder=str(self.torch), is_users=True, repair=repair)
        cairn.env["PATH"] = f"{self.prefix / 'bin'}:{cairn.env['PATH']}"

    def change(self, **fields):
        self.record |= fields
        (self.libraries / "pytorch.json").write_text(json.dumps(self.record))

    def edit_version(self, old, new):
        file = self.torch / "version.py"
        file.write_text(file.read_text().replace(old, new))

    def cut_short(self, file):
        file.unlink()
        file.write_text("cut short")


@pytest.fixture
def installation(cairn):
    return Installation(cairn)


CHANGES = {
    "replaced by 9.1.0": lambda it: it.edit_version(torch.__version__, "9.1.0"),
    "replaced by another build": lambda it: it.edit_version(torch.version.git_version, "0" * 40),
    "has been removed": lambda it: shutil.rmtree(it.torch),
    "libc10.so has changed": lambda it: it.cut_short(it.torch / "lib/libc10.so"),
    "cannot be loaded": lambda it: it.cut_short(it.libraries / "libcairn_trainer.so"),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_a_changed_pytorch_is_named_with_the_remedy(cairn, installation, cause):
    CHANGES[cause](installation)
    write_features(cairn.folder / "data", toy_speech(4, seed=1))
    jobs = {"train": {"kind": "train", "with": TRAINING}}
    cairn("run", cairn.experiment(jobs, inputs={"data": {"path": "data"}}), status=1)
    finding = findings(cairn.json("doctor", status=1))["pytorch"]
    assert not finding["ok"]
    remedy = [str(ROOT / "dev"), "install", str(installation.prefix), "--python", sys.executable]
    for message in (cairn.json("info", "train")["detail"], finding["text"]):
        assert cause in message
        assert shlex.split(message.split("`")[1]) == remedy


def test_cuda_libraries_that_do_not_load_are_a_problem(cairn, installation):
    installation.cut_short(installation.libraries / "libcairn_trainer_cuda.so")
    finding = findings(cairn.json("doctor", status=1))["gpus"]
    assert not finding["ok"] and "libcairn_trainer_cuda.so" in finding["text"]
    (installation.libraries / "libcairn_trainer_cuda.so").unlink()  # As with --cpu.
    assert cairn.json("doctor")["torch"]["cuda"] == ""


def test_a_gpu_is_listed_and_checked(cairn):
    said = cairn.json("doctor", env=STAND_IN)
    assert said["gpus"][0]["name"] in findings(said)["gpu 0"]["text"]
    checked = cairn.json("doctor", "--gpu", env=STAND_IN)
    assert checked["ok"] and said["gpus"][0]["name"] in checked["report"]


def test_the_remedy_without_the_clone(cairn, installation):
    installation.change(clone="/gone", python="/gone/python")
    finding = findings(cairn.json("doctor", status=1))["python"]
    assert not finding["ok"]
    assert "run `./dev install" in finding["text"] and "in a clone of cairn" in finding["text"]


def test_which_python_captures(cairn, installation):
    def chosen(*folders, **variables):
        path = ":".join(map(str, [installation.prefix / "bin", *folders]))
        said = cairn.json("doctor", env={"PATH": path, **variables})
        return findings(said)["python"]["text"].rpartition(" ")[2]

    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", cairn.folder / "bare"], check=True
    )
    (cairn.folder / "torch").mkdir()  # In the current folder, and no PyTorch.
    with_torch, bare = Path(sys.executable).parent, cairn.folder / "bare/bin"
    own = installation.record["python"]
    assert chosen(with_torch) == own
    assert chosen(with_torch, CAIRN_PYTHON="mine") == "mine"
    installation.change(is_users=False)
    assert chosen(with_torch) == "python3"
    assert chosen(bare) == chosen() == own
