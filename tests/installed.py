"""What the tests of installations share."""

import json
import subprocess

from by_hand import toy_speech, write_features

DIGITS = ["zero", "one", "two"]
# A cluster's modules put other versions of such libraries on LD_LIBRARY_PATH. The tests call those
# rivals, and check that an installation loads none of them.
RIVALS = [
    *("libstdc++.so.6", "libgcc_s.so.1", "libgomp.so.1", "libz.so.1", "libcrypto.so.3"),
    *("libtorch_cpu.so", "libtorch_cuda.so", "libc10.so", "libcupti.so.13", "libcudart.so.13"),
    *("libcublas.so.13", "libcublasLt.so.13", "libnvJitLink.so.13", "libnvrtc.so.13"),
    *("libcudnn.so.9", "libcudnn_graph.so.9", "libnccl.so.2"),
]
MODEL = """
import torch

class Net(torch.nn.Module):
    def __init__(self, input_dim, num_outputs):
        super().__init__()
        self.output = torch.nn.Linear(input_dim, num_outputs)

    def forward(self, x, lengths):
        return self.output(x), lengths
"""


def run(*words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def rival_libraries(folder):
    """Fills `folder` with libraries that end any process that loads them."""
    folder.mkdir()
    source = folder / "rival.c"
    source.write_text("#include <unistd.h>\n__attribute__((constructor)) void f() { _exit(99); }")
    run("gcc", "-shared", "-fPIC", source, "-o", folder / "rival")
    for name in RIVALS:
        (folder / name).symlink_to("rival")
    return folder


def check_the_speech_example(call, prefix, folder, *overrides):
    """Runs the installation's FSDD example on synthetic speech, and checks that all jobs end well.

    `call` runs a command in `folder`, and gives what it printed.
    """
    recordings = folder / "recordings"
    recordings.mkdir(exist_ok=True)
    for digit, word in enumerate(DIGITS):
        for index in (0, 5, 10, 11):
            run("flite", "-t", word, "-o", recordings / f"{digit}_flite_{index}.wav")
    cairn, example = prefix / "bin/cairn", prefix / "share/cairn/examples/fsdd/experiment.yaml"
    overrides = [f"--set={it}" for it in (f"inputs.recordings.path={recordings}", *overrides)]
    call(cairn, "run", example, "--cpus=2", *overrides)
    assert json.loads(call(cairn, "get", "test_score.word_errors"))["length"] == len(DIGITS)
    assert set(json.loads(call(cairn, "status", "--summary", "--json"))["counts"]) == {"done"}


def check_a_python_model(call, prefix, folder):
    write_features(folder / "data", toy_speech(8, seed=1))
    (folder / "model.py").write_text(MODEL)
    training = {"train": "$data", "model": {"python": "model.py:Net"}, "num_epochs": 1}
    jobs = {"train": {"kind": "train", "with": training}}
    experiment = {"inputs": {"data": {"path": "data"}}, "jobs": jobs}
    (folder / "captured.yaml").write_text(json.dumps(experiment))
    call(prefix / "bin/cairn", "run", "captured.yaml")
    info = json.loads(call(prefix / "bin/cairn", "info", "captured/train", "--json"))
    assert info["state"] == "done" and info["latest"]
