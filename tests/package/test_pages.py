"""The README, the tutorial and the how-to pages, followed as they are printed.

The reader is a stranger with an installation, on a machine that has no network. Tones stand in for
the spoken digits, unless CAIRN_FSDD names that folder; with `pytest -s`, that gives the output to
print on a page.
"""

import array
import contextlib
import json
import math
import os
import re
import shutil
import wave
from pathlib import Path

import pytest
import slurm_cluster
from harness import ROOT
from installed import run
from reader import Reader, is_like

pytestmark = pytest.mark.parametrize("prefix", ["direct"], indirect=True, scope="session")


@pytest.fixture
def offline(stranger):
    """The words that run a program in a network namespace which has only loopback."""
    if not shutil.which("ip"):
        pytest.skip("network namespaces need iproute2")
    name = stranger.folder.name
    run("ip", "netns", "add", name)
    try:
        run("ip", "-n", name, "link", "set", "lo", "up")
        # Slurm resolves no name on a machine whose only address is 127.0.0.1.
        run("ip", "-n", name, "address", "add", "127.0.0.2/8", "dev", "lo")
        yield ["nsenter", f"--net=/run/netns/{name}"]
    finally:
        run("ip", "netns", "delete", name)


@pytest.fixture
def reader(prefix, stranger, offline):
    path = f"{prefix}/bin:{prefix}/lib/cairn/python/bin:/usr/bin:/bin"
    shell = stranger.command(f"PATH={path}", f"HOME={stranger.folder}", "bash")
    with contextlib.closing(Reader(stranger.folder, [*offline, *shell])) as reader:
        yield reader


def installed_page(prefix, name):
    return (prefix / "share/cairn/docs" / name).read_text()


def give_recordings(reader, indices=(0, 5, 10, 11)):
    folder = reader.folder / "recordings"
    if real := os.environ.get("CAIRN_FSDD"):
        shutil.copytree(real, folder)
        return
    folder.mkdir()
    for digit in range(10):
        for index in indices:
            count = 2400 + 16 * (digit + index)
            tone = (int(n * math.sin(n * (0.2 + 0.25 * digit))) for n in range(count))
            with wave.open(str(folder / f"{digit}_jackson_{index}.wav"), "wb") as file:
                file.setparams((1, 2, 8000, 0, "NONE", ""))
                file.writeframes(array.array("h", tone).tobytes())


def give_packages(reader, *patterns):
    """Copies packages from the environment of tests/peers.txt, since the reader has no network."""
    if not (python := os.environ.get("CAIRN_PEERS_PYTHON")):
        pytest.skip("CAIRN_PEERS_PYTHON is not set; ./dev test install sets it")
    peers = Path(run(python, "-c", "import site; print(site.getsitepackages()[0])").strip())
    folder = reader.folder / "site-packages"
    folder.mkdir()
    run("cp", "--archive", *(path for it in patterns for path in peers.glob(it)), folder)
    reader(f"export PYTHONPATH={folder}")


def jobs_of(reader):
    return {job["name"]: job for job in json.loads(reader("cairn status --json"))["jobs"]}


def test_a_page_that_is_wrong_is_noticed(reader):
    assert is_like("units wer\n32 1.333\n128 0.6667*\n...", "units  wer\n 32  90*\n128  100\nend")
    for wrong in ("sh\nfalse", "sh\ntrue # fails", "console\n$ echo a\nb", "python\nunnamed = 1"):
        with pytest.raises(AssertionError):
            reader.follow(f"```{wrong}\n```")
    reader.follow("> **Not run by the tests:** it fails.\n\n```sh\nfalse\n```")


def test_the_readme(reader):
    give_recordings(reader)
    # What starts with ./dev needs the clone. .ci/run runs that, and so made this installation.
    page = re.sub(r"^\./dev .*\n", "", (ROOT / "README.md").read_text(), flags=re.M)
    reader.follow(page)
    assert [job["state"] for job in jobs_of(reader).values()] == ["done"] * 7


def test_the_tutorial(prefix, reader):
    give_recordings(reader)
    reader.follow(installed_page(prefix, "tutorial.md"))

    failures = [said for line, said in reader.said.items() if "# fails" in line]
    assert len(failures) == 2
    assert all(re.search(r"digits\.py.*\d+.*KeyError: 'txt'", said, re.S) for said in failures)
    jobs = jobs_of(reader)
    assert {job["state"] for job in jobs.values()} == {"done"}
    assert jobs["long"]["id"] == jobs["train[units=96,rate=0.001]"]["id"]
    assert jobs["long"]["attempts"] == 2
    assert json.loads(reader("cairn get errors_by_speaker.result"))
    scores = {it: float(reader(f"cairn get 'tune[scale={it}].wer'")) for it in (0.0, 0.3, 0.6)}
    assert reader("cairn get best.label.scale") == str(min(scores, key=scores.get))
    tested = json.loads(reader("cairn info --json 'test_recognize[system=averaged & tuned]'"))
    assert "best" in tested["params"]["prior_scale"]
    assert r"averaged \& tuned" in (reader.folder / "results.tex").read_text()
    assert (reader.folder / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert (reader.folder / "digits.onnx").stat().st_size > 100_000
    checkpoints = reader.folder.glob(".cairn/store/*/*/*/models/epoch.*.pt")
    assert {path.parents[2].name for path in checkpoints} == {jobs["long"]["id"]}


class OfflineSlurm(slurm_cluster.Slurm):
    """Slurm in the reader's network namespace, where a server may listen on all addresses."""

    def __init__(self, offline):
        super().__init__()
        self.offline = offline

    def __call__(self, *words):
        return super().__call__(*self.offline, *words)

    def start_daemon(self, name, *words):
        super().start_daemon(name, *self.offline, *words)


def test_training_on_slurm(prefix, reader, offline):
    if reason := slurm_cluster.why_not():
        pytest.skip(reason)
    give_recordings(reader)
    with contextlib.closing(OfflineSlurm(offline)) as slurm:
        slurm.start()
        reader(f"export SLURM_CONF={slurm.env['SLURM_CONF']}")
        try:
            reader.follow(installed_page(prefix, "how-to/slurm.md"))
        finally:
            reader("kill $(jobs -p); wait")
            slurm.clear()
    assert {job["state"] for job in jobs_of(reader).values()} == {"done"}
    (attempt,) = json.loads(reader("cairn info train --json"))["attempts"]
    assert len(set(attempt["workers"])) == 2


def test_a_model_and_a_loss_of_ones_own(prefix, reader):
    give_recordings(reader)
    reader.follow(installed_page(prefix, "how-to/own-model.md"))
    assert list(jobs_of(reader)) == ["data", "train_capture", "train"]


def test_decoding_with_a_language_model(prefix, reader):
    give_recordings(reader, range(12))
    reader.follow(installed_page(prefix, "how-to/language-model.md"))
    lines = reader("cairn get beam.hypotheses").splitlines()
    heard = {word for line in lines for word in json.loads(line)["text"].split()}
    assert heard and heard <= set((reader.folder / "words.txt").read_text().split())


def test_moving_from_sisyphus(prefix, reader):
    give_packages(reader, "returnn", "h5py*", "tree", "wrapt", "attr", "absl")
    reader("export RETURNN_CACHE_DIR=$HOME")  # Otherwise it is left behind in /var/tmp.
    reader.follow(installed_page(prefix, "how-to/from-sisyphus.md"))
    assert reader("cairn get 'count_weights[rate=0.1].result'") == str(9 * 2 + 2)


def test_deploying_an_export(prefix, reader):
    give_recordings(reader, range(50))
    give_packages(reader, "sherpa_onnx*")
    reader.follow(installed_page(prefix, "how-to/deploy.md"))
    assert reader.said["python3 listen.py"] == "whole: 7\nstream: 7\nsherpa-onnx: 7\n"


def test_no_how_to_page_is_left_out(prefix):
    pages = (prefix / "share/cairn/docs/how-to").iterdir()
    assert all(f'"how-to/{page.name}"' in Path(__file__).read_text() for page in pages)
