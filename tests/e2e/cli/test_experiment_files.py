"""Experiment files through the whole program: mistakes, sweeps, and the ways people save them."""

import re

import pytest
from harness import ROOT

MANUAL = ROOT / "docs/writing/experiments.md"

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
def test_a_mistake_is_refused_before_anything_runs(cairn, mistake):
    jobs, message = MISTAKES[mistake]
    cairn.write("e.yaml", "jobs:\n" + jobs)
    for verb in ("plan", "run"):
        assert re.search(message, cairn.says(verb, "e.yaml", status=2))
    assert cairn.states() == {}


def test_a_late_mistake_in_a_large_file_submits_nothing(cairn):
    sweep = f"for: {{n: {list(range(20000))}}}, with: {{run: [echo, $n]}}"
    cairn.write(
        "e.yaml", f"jobs:\n  a: {{kind: command, {sweep}}}\n  b: {{kind: command, ranks: x}}"
    )
    assert "e.yaml:3" in cairn.says("submit", "e.yaml", status=2)
    assert cairn.states() == {}


def test_a_missing_file_is_bad_input(cairn):
    assert "absent.yaml" in cairn.says("run", "absent.yaml", status=2)
    assert not cairn.home.exists()


def test_the_examples_of_the_manual(cairn):
    first, total, tuning = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    cairn.write("words.yaml", first + total + tuning)
    cairn.write("words.txt", "one\nthree\n")
    script = '#!/bin/sh\necho "$@"; case $2 in 1.0) echo 4;; *) echo 9;; esac > wer.txt\n'
    cairn.write("bin/decode", script).chmod(0o755)
    cairn.env["PATH"] += f":{cairn.folder}/bin"
    assert re.search(r"best .*scale=1.0", cairn.says("run", "words.yaml"))
    assert cairn.says("get", "largest.label.n") == "2\n"
    assert cairn.says("get", "total.all") == "4\n10\n"
    assert cairn.says("logs", "test") == "test 1.0\n"
    cairn.write("elsewhere/other.txt", "seven\n")
    cairn("run", "words.yaml", "--set", "inputs.words.path=elsewhere/other.txt")
    assert cairn.says("get", "total.all") == "6\n6\n"


def test_each_point_of_a_sweep_gets_its_own_choice(cairn):
    cairn.write(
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
    cairn("run", "e.yaml")
    assert [cairn.says("logs", f"test[model={n}]") for n in (1, 3)] == ["1 1\n", "3 3\n"]


def test_a_file_means_the_same_however_it_is_saved(cairn):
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
    cairn.write("mes données/é.txt", "text\n")
    cairn.write("e.yaml", clean.encode())
    cairn("run", "e.yaml")
    assert cairn.says("logs", "a") == "1e-3 no\ntext\n"
    windows = clean.replace("\n", "\r\n")
    merged = "shared: &shared {kind: command}\n" + clean.replace("kind: command", "<<: *shared")
    for saved in (windows.encode("utf-8-sig"), windows.encode("utf-16"), merged.encode()):
        cairn.write("e.yaml", saved)
        assert cairn.json("plan", "e.yaml")["counts"] == {"done": 1}
    cairn.write("e.yaml", clean.encode("latin-1"))
    assert "e.yaml:1: this line is not UTF-8" in cairn.says("plan", "e.yaml", status=2)
