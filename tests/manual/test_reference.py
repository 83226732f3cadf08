"""The examples in the manual's reference pages work.

tests/package/test_pages.py follows the README, the tutorial and the how-to pages.
"""

import re
import subprocess
import textwrap

import pytest
import yaml
from harness import ROOT, command


def blocks(page, language):
    text = next(ROOT.glob(f"docs/*/{page}.md")).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def run_lines(cairn, block):
    for line in block.splitlines():
        subprocess.run(["bash", "-c", line], cwd=cairn.folder, env=cairn.env, check=True)


def test_experiments(cairn):
    words, total, tuning = blocks("experiments", "yaml")
    cairn.write("words.txt", "one\ntwo\n")
    cairn.write("other.txt", "a\nb\nc\n")
    decode = cairn.write("bin/decode", '#!/bin/sh\necho "$2" > wer.txt')
    decode.chmod(0o755)
    cairn.env["PATH"] += f":{decode.parent}"
    cairn("run", cairn.write("words.yaml", words + total + tuning))
    found = [cairn.get(name) for name in ("largest.value", "total.all", "test.wer")]
    assert found == ["8.0", "4\n8", "0.5"]
    run_lines(cairn, *blocks("experiments", "sh"))
    assert cairn.get("count[n=5].size") == "8"


def test_the_table(cairn):
    line, _, shown = blocks("cli", "console")[0].partition("\n")
    cairn("init")
    cairn("run", "experiment.yaml")
    assert cairn(*line.split()[2:]).stdout == shown


STATE = """
import pathlib

class start:
    epoch, loss = 0, 1.0

    def train_one_epoch(self):
        self.loss /= 2
        return self.loss

    def save(self, path):
        pathlib.Path(path).write_text(str(self.loss))
"""


def test_a_script_of_ones_own(cairn):
    cairn.write("train.py", STATE + blocks("jobs", "python")[0])
    cairn("run", cairn.experiment(yaml.safe_load(blocks("jobs", "yaml")[0])))
    assert (float(cairn.get("train.loss")), cairn.get("train.checkpoints.2")) == (0.5**30, "0.25")


def test_jobs_of_the_built_in_kinds_are_valid(cairn):
    def stand_in(output):
        return command(f"echo {output}", outputs={output: output})

    for name in ("model.py", "net.py", "data"):
        cairn.write(name, "")
    inputs = dict.fromkeys(("pieces", "lexicon", "weights", "config"), "data")
    stand_ins = {"dev_corpus": stand_in("corpus"), "lm": stand_in("arpa")}
    parts = ("train", "more", "dev", "clean", "test")
    others = {f"{part}_features": stand_in("features") for part in parts}
    others |= {"train": stand_in("checkpoint"), "dump": stand_in("hdf")} | stand_ins
    returnn = "r:\n  kind: returnn_training\n" + textwrap.indent(blocks("returnn", "yaml")[0], "  ")
    for block in [
        *blocks("training", "yaml"),
        *blocks("labels", "yaml"),
        *blocks("search", "yaml"),
        *blocks("modules", "yaml"),
        *blocks("capture", "yaml"),
        returnn,
    ]:
        jobs = yaml.safe_load(block)
        planned = cairn.json("plan", cairn.experiment(others | jobs, inputs=inputs))["jobs"]
        assert set(jobs) <= {job["name"].partition("[")[0] for job in planned}


def test_the_site_file(cairn):
    cairn("submit", cairn.experiment({"a": command("true", needs={"gpu": 1, "labels": ["a100"]})}))
    cairn.write(".cairn/site.yaml", "".join(blocks("clusters", "yaml")))
    assert "#SBATCH --qos=long" in cairn("scale", "slurm", "--dry-run").stdout


LENGTHS = """
class Masked(torch.nn.Module):
    def forward(self, x, lengths):
        return x * (torch.arange(x.shape[1]) < lengths[:, None])

model, x, lengths = Masked(), torch.randn(2, 9), torch.tensor([9, 4])
"""


@pytest.mark.parametrize(
    ("script", "check"),
    [
        (blocks("ops", "python"), "output.weight.grad.any()"),
        (
            [*blocks("export", "python"), LENGTHS, *blocks("capture", "python")],
            "open('am.onnx', 'rb').read()",
        ),
        (
            [
                "import torch; x, beta = torch.randn(3, 4), torch.ones(4)\n",
                *blocks("custom-ops", "python"),
            ],
            "torch.allclose(y, torch.nn.functional.silu(x))",
        ),
    ],
    ids=["ops", "export", "custom-ops"],
)
def test_python(cairn, script, check):
    (cairn.folder / "examples").symlink_to(ROOT / "examples")
    assert cairn.python("".join(script) + f"print(bool({check}))").stdout.endswith("True\n")
