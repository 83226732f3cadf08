"""`init`, `status --watch` and shell completion."""

import contextlib
import os
import re
import shutil
import subprocess

import pytest
from harness import command, eventually, until_exists


def test_the_starter_runs_unedited(cairn):
    assert "cairn run experiment.yaml" in cairn("init").stdout
    cairn("run", "experiment.yaml")
    assert cairn.get("report.text") == "the best rate is 0.2"
    assert "*" in cairn("table").stdout
    assert "loss" in cairn("plot", "train").stdout


def test_the_python_starter_is_written(cairn):
    cairn("init", "recipe.py")
    assert cairn.json("plan", "recipe.py")["counts"]["new"] > 1


def test_init_overwrites_nothing(cairn):
    cairn.write("experiment.yaml", "mine")
    assert "is there already" in cairn.says("init", status=2)
    assert cairn.lines("experiment.yaml") == ["mine"]
    assert "name a .yaml or .py file" in cairn.says("init", "a.toml", status=2)
    cairn("init", "new folder")
    cairn("plan", "new folder/experiment.yaml")


def test_status_is_watched_until_nothing_runs(cairn):
    cairn.start("run", cairn.experiment({"slow": command(until_exists("go"))}))
    eventually(lambda: cairn.states() == {"slow": "running"})
    watch = cairn.start("status", "--watch")
    eventually(lambda: "1 running" in watch.log.read_text())
    cairn.write("go", "")
    assert watch.wait(30) == 0
    lines = watch.log.read_text().splitlines()
    assert [line for line in lines if line.startswith("1 job")] == [
        "1 job: 1 running",
        "1 job: 1 done",
    ]


@pytest.fixture
def lab(cairn):
    fit = command("touch m", env={"N": "$n"}, outputs={"model": "m"}) | {"for": {"n": [1, "a b"]}}
    cairn("run", cairn.experiment({"fit": fit, "final": command("touch t", outputs={"text": "t"})}))
    return cairn


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["st"], ["status"]),
        (["worker", "dr"], ["drain"]),
        (["table", "--de"], ["--decimals"]),
        (["status", ""], ["e", "final", "fit"]),
        (["status", "e/"], ["e/final", "e/fit"]),
        (["info", "fi"], ["final", "fit["]),
        (["logs", "-f", "fit["], ["fit[n=1]", "fit[n=a b]"]),
        (["get", "fin"], ["final."]),
        (["get", "fit[n=1].m"], ["fit[n=1].model"]),
        (["kinds", "best_e"], ["best_epoch"]),
        (["run", ""], []),
        (["plot", "-o", "fi"], []),
    ],
)
def test_candidates(lab, words, expected):
    assert lab("complete", *words).stdout.splitlines() == expected


def in_shell(cairn, shell, script):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    return subprocess.run(
        [shell, "-c", script], env=cairn.env, capture_output=True, text=True, check=True
    ).stdout


def test_bash_quotes_labels(lab):
    script = r"""eval "$(cairn completion bash)"
        COMP_LINE='cairn info fit\[n=a' COMP_POINT=99; _cairn; printf '%s\n' "${COMPREPLY[@]}" """
    assert in_shell(lab, "bash", script) == "a\\ b\\]\n"


def test_fish(lab):
    script = "cairn completion fish | source; complete -C 'cairn why fin'"
    assert in_shell(lab, "fish", script) == "final\n"


def test_zsh(lab):
    script = r"""zmodload zsh/zpty; zpty shell zsh -fi
        zpty -w shell 'autoload compinit; compinit -uD; eval "$(cairn completion zsh)"'
        zpty -w shell $'cairn get fin\tte\t; echo END$?'
        zpty -r shell typed '*END[0-9]*'; print -r -- $typed"""
    assert "END0" in in_shell(lab, "zsh", script)


def test_an_unknown_shell_is_refused(cairn):
    assert "choose bash, fish or zsh" in cairn.says("completion", "tcsh", status=2)


def test_two_starters_do_not_replace_each_other(cairn):
    for name in ("a.yaml", "B.PY", "c.yaml"):
        cairn("init", name)
        cairn("submit", name)
    assert {job["experiment"] for job in cairn.json("status")["jobs"]} == {"a", "B", "c"}


def test_options_that_would_have_no_effect_are_refused(cairn):
    cairn.write("a.yaml", "x-run: &run {run: 'true'}\njobs: {a: {kind: command, with: *run}}")
    assert "aliases" in cairn.says("plan", "a.yaml", "--set", "x-run.run=false", status=2)
    assert "excludes" in cairn.says("status", "--summary", "--values", status=2)
    assert "a host alone" in cairn.says("server", "--advertise", "localhost:7000", status=2)


def test_an_empty_duration_is_refused(cairn):
    for words in (
        ["wait", "--patience"],
        ["logs", "a", "--patience"],
        ["scale", "slurm", "--interval"],
    ):
        assert f"{words[-1]}: '' is not a duration" in cairn.says(*words, "", status=2)


def test_diff_spells_needs_as_experiment_files_do(cairn):
    jobs = {
        name: command(name, needs={"mem": mem, "time": mem[0] + "h"})
        for name, mem in (("a", "1G"), ("b", "2G"))
    }
    cairn("submit", cairn.experiment(jobs))
    found = {each["field"]: each["second"] for each in cairn.json("diff", "a", "b")["differences"]}
    assert (found["needs.mem"], found["needs.time"]) == ('"2G"', '"2h00m"')


def test_diff_shows_each_setting(cairn):
    needs = {"cpu": 3, "gpu": 2, "gpu_mem": "8G", "labels": ["a100"], "mem": "1G", "stage": True}
    needs |= {"min_time": "1h", "silence": "2h", "time": "3h"}
    jobs = {"a": command("true"), "b": command(":", needs=needs, retries=4, priority=-5)}
    cairn("submit", cairn.experiment(jobs))
    differences = cairn.json("diff", "a", "b")["differences"]
    assert [(d["field"], d["first"], d["second"]) for d in differences if not d["hashed"]] == [
        ("needs.cpu", "1", "3"),
        ("needs.gpu", "0", "2"),
        ("needs.gpu_mem", "0", '"8G"'),
        ("needs.labels", "[]", '["a100"]'),
        ("needs.mem", "0", '"1G"'),
        ("needs.min_time", "0", '"1h00m"'),
        ("priority", "0", "-5"),
        ("retries", "0", "4"),
        ("needs.silence", "0", '"2h00m"'),
        ("needs.stage", "false", "true"),
        ("needs.time", "0", '"3h00m"'),
    ]


def test_watching_on_a_terminal_redraws_in_place(cairn):
    cairn.server(), cairn.worker()
    cairn("submit", cairn.experiment({"a": command(until_exists("go"))}))
    cairn.await_state("a", "running")
    ours, theirs = os.openpty()
    watch = cairn.start("status", "--watch", stdout=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    while b"running" not in screen:
        screen += os.read(ours, 4096)
    cairn.write("go", "")
    with contextlib.suppress(OSError):  # A terminal ends with an error.
        while piece := os.read(ours, 4096):
            screen += piece
    assert watch.wait() == 0
    assert re.search(rb"running.*\x1b\[\d*[AFH].*done", screen, re.DOTALL)
