"""Experiment files through the whole program: mistakes, sweeps, and the ways people save them."""

import re
from pathlib import Path

import pytest

pytest_plugins = ["user"]

MANUAL = Path(__file__).parents[2] / "docs" / "experiments.md"

MISTAKES = {
    "kind": ("  a:\n    kind: comand\n", "e.yaml:[23]: .*did you mean 'command'"),
    "key": ("  a:\n    kind: command\n    wiht: {}\n", "e.yaml:4: .*did you mean 'with'"),
    "parameter": (
        "  a:\n    kind: command\n    with:\n      run: x\n      otputs: {}\n",
        "e.yaml:6: .*did you mean 'outputs'",
    ),
    "type": ("  a:\n    kind: command\n    with:\n      run: {a: b}\n", "e.yaml:5: .*run"),
    "output": (
        "  a: {kind: command, with: {run: x, outputs: {size: s}}}\n"
        "  b: {kind: command, with: {run: [cat, $a.sise]}}\n",
        "e.yaml:3: .*did you mean 'size'",
    ),
    "cycle": (
        "  a: {kind: command, with: {run: [cat, $b.o], outputs: {o: o}}}\n"
        "  b: {kind: command, with: {run: [cat, $a.o], outputs: {o: o}}}\n",
        "e.yaml:3: .*a -> b -> a",
    ),
    "input": (
        "  a: {kind: command, with: {run: [cat, $w]}}\ninputs:\n  w: {path: absent.txt}\n",
        "e.yaml:4: .*absent.txt",
    ),
    "duplicate": ("  a: {kind: command}\n  a: {kind: command}\n", "e.yaml:3: duplicate key 'a'"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_refused_before_anything_runs(user, mistake):
    jobs, message = MISTAKES[mistake]
    user.write("e.yaml", "jobs:\n" + jobs)
    for verb in ("plan", "run"):
        assert re.search(message, user.cairn(verb, "e.yaml", status=2))
    assert user.states() == {}


def test_a_late_mistake_in_a_large_file_submits_nothing(user):
    sweep = f"for: {{n: {list(range(20000))}}}, with: {{run: [echo, $n]}}"
    user.write(
        "e.yaml", f"jobs:\n  a: {{kind: command, {sweep}}}\n  b: {{kind: command, ranks: x}}"
    )
    assert "e.yaml:3" in user.cairn("submit", "e.yaml", status=2)
    assert user.states() == {}


def test_a_missing_file_is_bad_input(user):
    assert "absent.yaml" in user.cairn("run", "absent.yaml", status=2)
    assert not user.home.exists()


def test_the_examples_of_the_manual(user):
    first, total, tuning = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    user.write("words.yaml", first + total + tuning)
    user.write("words.txt", "one\nthree\n")
    script = '#!/bin/sh\necho "$@"; case $2 in 1.0) echo 4;; *) echo 9;; esac > wer.txt\n'
    user.write("bin/decode", script).chmod(0o755)
    user.environment["PATH"] += f":{user.folder}/bin"
    assert re.search(r"best .*scale=1.0", user.cairn("run", "words.yaml"))
    assert user.cairn("get", "largest.label.n") == "2\n"
    assert user.cairn("get", "total.all") == "4\n10\n"
    assert user.cairn("logs", "test") == "test 1.0\n"
    user.write("elsewhere/other.txt", "seven\n")
    user.cairn("run", "words.yaml", "--set", "inputs.words.path=elsewhere/other.txt")
    assert user.cairn("get", "total.all") == "6\n6\n"


def test_each_point_of_a_sweep_gets_its_own_choice(user):
    user.write(
        "e.yaml",
        """
        jobs:
          dev:
            kind: command
            for: {model: [1, 3], scale: [1, 2, 3]}
            with:
              run: echo $(((M - S) * (M - S))) > wer
              env: {M: $model, S: $scale}
              outputs: {wer: wer}
          best: {kind: select, over: [scale], with: {metric: $dev.wer}}
          test: {kind: command, with: {run: [echo, $model, $best.label.scale]}}
        """,
    )
    user.cairn("run", "e.yaml")
    assert [user.cairn("logs", f"test[model={n}]") for n in (1, 3)] == ["1 1\n", "3 3\n"]


def test_a_file_means_the_same_however_it_is_saved(user):
    clean = """name: é
inputs: {w: {path: mes données/é.txt}}
jobs:
  a:
    kind: command
    with:
      env: {RATE: 1e-3, LANGUAGE: no, W: $w}
      run: |
        echo $RATE $LANGUAGE
        cat "$W"
"""
    user.write("mes données/é.txt", "text\n")
    user.write("e.yaml", clean.encode())
    user.cairn("run", "e.yaml")
    assert user.cairn("logs", "a") == "1e-3 no\ntext\n"
    windows = clean.replace("\n", "\r\n")
    merged = "shared: &shared {kind: command}\n" + clean.replace("kind: command", "<<: *shared")
    for saved in (windows.encode("utf-8-sig"), windows.encode("utf-16"), merged.encode()):
        user.write("e.yaml", saved)
        assert user.json("plan", "e.yaml")["counts"] == {"done": 1}
    user.write("e.yaml", clean.encode("latin-1"))
    assert "e.yaml:1: this line is not UTF-8" in user.cairn("plan", "e.yaml", status=2)
