"""The verbs that look at jobs."""

import json
import re
import xml.etree.ElementTree as ElementTree
from pathlib import Path
from subprocess import PIPE

import pytest
from harness import command, until_exists

LAB = r"""
name: lab
jobs:
  fit:
    kind: command
    for: {n: [1, 2]}
    with:
      run: |
        say() { echo "$1" >> "$CAIRN_EVENTS"; }
        for step in 1 2 3; do
          say '{"event": "metric", "step": '$step', "values": {"loss": '$((N * 9 / step))'}}'
          echo "line $step"
        done
        say '{"event": "value", "output": "score", "value": '$N'.5}'
        printf 'a\377b' > model; mkdir more
      env: {N: $n}
      outputs: {model: model, more: more}
      values: [score]
"""

BROKEN = r"""
name: broken
jobs:
  bad:
    kind: command
    for: {tag: ["\e[2J"]}
    with:
      run: printf 'the \033]0;x\007 cause \377\n'; exit 3
      outputs: {o: o}
  after: {kind: command, with: {run: [cat, $bad.o]}}
  fine: {kind: command, with: {run: "true"}}
"""


@pytest.fixture
def lab(cairn):
    cairn.write("lab.yaml", LAB)
    cairn("run", "lab.yaml")
    return cairn


def test_every_verb_has_help_with_an_example(cairn):
    verbs = re.findall(r"^  (\w+)  ", cairn.says("--help"), re.MULTILINE)
    assert len(verbs) >= 25
    for verb in [*verbs, "worker list", "worker drain", "scale slurm", "notify test"]:
        assert f"\n  cairn {verb}" in cairn.says(*verb.split(), "--help")
    assert re.fullmatch(r"cairn \d+\.\d+\.\d+\n", cairn.says("--version"))


def test_bad_usage_names_the_nearest_word(cairn):
    assert "did you mean 'status'?" in cairn.says("stauts", status=2)
    assert "did you mean '--summary'?" in cairn.says("status", "--sumary", status=2)
    assert "did you mean 'failed'?" in cairn.says("status", "--state", "faild", status=2)
    assert "JOB is required" in cairn.says("info", status=2)
    assert "--cpus" in cairn.says("worker", "--cpus", "0", status=2)
    assert "--mem" in cairn.says("worker", "--mem", "4", status=2)
    assert "--cpus does not apply" in cairn.says("worker", "--cpus", "2", "list", status=2)
    assert cairn.says("help", "run") == cairn.says("run", "--help")
    assert "a verb is required" in cairn.says(status=2)
    assert cairn.json("info", status=2)["error"]["code"] == "invalid_argument"


def test_looking_leaves_no_workspace(cairn):
    cairn.write("lab.yaml", LAB)
    assert cairn.json("plan", "lab.yaml")["counts"] == {"new": 2}
    assert cairn.json("status")["jobs"] == []
    assert cairn.json("info", "fit", status=2)["error"]["code"] == "not_found"
    assert "command" in [kind["name"] for kind in cairn.json("kinds")["kinds"]]
    assert "min | max" in cairn.says("kinds", "select")
    assert "did you mean 'select'?" in cairn.says("kinds", "selct", status=2)
    assert "no workspace" in cairn.says("backup", status=2)
    for verb in ("wait", "gc", "doctor", "worker list"):
        cairn(*verb.split())
    assert not cairn.home.exists()


def test_status_and_plan(lab):
    status = lab.json("status")
    assert status["counts"] == {"done": 2}
    first = status["jobs"][0]
    assert [first[key] for key in ("name", "kind", "state", "attempts")] == [
        "fit[n=1]",
        "command",
        "done",
        1,
    ]
    assert lab.states(first["id"][:8]) == {"fit[n=1]": "done"}
    assert "jobs" not in lab.json("status", "--summary")
    assert lab.json("status", "--state", "failed")["jobs"] == []
    assert re.search(r"fit\[n=2\] +done .* score 2.5", lab.says("status", "--values"))
    changed = ("lab.yaml", "--set", "jobs.fit.for.n=[1, 3]")
    assert lab.json("plan", *changed)["counts"] == {"new": 1, "done": 1}
    assert "env.X" in lab.says("plan", "lab.yaml", "--set", "jobs.fit.with.env.X=1")


def test_info_why_and_diff(lab):
    assert re.search(r"loss +3 +at 3", lab.says("info", "lab/fit[n=1]"))
    info = lab.json("info", "fit[n=2]")
    assert (info["state"], info["params"]["env"]) == ("done", {"N": "2"})
    assert info["attempts"][0]["outcome"] == "succeeded"
    assert lab.json("why", "fit[n=1]")["job"]["state"] == "done"
    assert "env.N" in lab.says("diff", "fit[n=1]", "fit[n=2]")
    assert len(lab.json("diff", "fit[n=1]", "fit[n=2]")["differences"]) == 1
    assert "did you mean 'fit'?" in lab.says("info", "fitt", status=2)


@pytest.mark.parametrize("served", [False, True])
def test_logs_get_and_path(lab, served):
    if served:
        lab.server()
    assert lab.says("logs", "fit[n=1]") == "line 1\nline 2\nline 3\n"
    assert lab.says("logs", "fit[n=1]", "-f", "-n", "1") == "line 3\n"
    assert lab.json("logs", "fit[n=1]", "-n", "1") == {"text": "line 3\n", "attempt": 1}
    assert lab.says("get", "fit[n=2].score") == "2.5\n"
    assert lab.json("get", "fit[n=2].score")["value"] == 2.5
    assert lab("get", "fit[n=1].model", text=False).stdout == b"a\xffb"
    assert Path(lab.says("path", "fit[n=1].model").rstrip("\n")).read_bytes() == b"a\xffb"
    assert "is a folder" in lab.says("get", "fit[n=1].more", status=2)
    assert "is a value" in lab.says("path", "fit[n=1].score", status=2)


def test_a_long_log_is_whole_and_does_not_hold_the_database(cairn):
    cairn.write("e.yaml", "jobs: {a: {kind: command, with: {run: yes 語語 | head -n 500000}}}")
    cairn("run", "e.yaml")
    assert cairn.json("logs", "a")["text"] == "語語\n" * 500000
    unread = cairn.start("logs", "a", stdout=PIPE)
    unread.stdout.read(1)
    assert cairn.states() == {"a": "done"}


def test_plot(lab):
    assert "fit[n=2] loss  last 6, lowest 6 at 3" in lab.says("plot", "fit", "--log")
    lab("plot", "fit", "-o", "loss.svg")
    assert len(ElementTree.parse(lab.folder / "loss.svg").findall(".//{*}polyline")) == 2
    assert lab.json("plot", "fit[n=1]")["jobs"][0]["curves"][0]["values"] == [9, 4, 3]
    assert "did you mean 'loss'?" in lab.says("plot", "--curve", "los", status=2)


def test_logs_of_one_rank(cairn):
    cairn.server()
    cairn.worker("--cpus", "2")
    cairn("run", cairn.experiment({"gang": command('echo "rank $RANK"', ranks=2)}))
    assert cairn.says("logs", "gang") == "rank 0\n"
    for rank in (0, 1):
        assert cairn.says("logs", "gang", "--rank", rank) == f"rank {rank}\n"
    assert "rank" in cairn.says("logs", "gang", "--rank", 2, status=2)


def test_logs_of_an_earlier_attempt(cairn):
    flaky = command('echo "try $CAIRN_ATTEMPT"; test "$CAIRN_ATTEMPT" = 2', retries=1)
    cairn("run", cairn.experiment({"flaky": flaky}))
    assert cairn.says("logs", "flaky") == "try 2\n"
    for attempt in (1, 2):
        shown = cairn.json("logs", "flaky", "--attempt", attempt)
        assert shown == {"text": f"try {attempt}\n", "attempt": attempt}
    assert "attempt" in cairn.says("logs", "flaky", "--attempt", 3, status=2)


def test_path_of_an_unfinished_output(cairn):
    run = f'echo half > o; touch "$T/started"; {until_exists("go")}; echo whole > o'
    running = cairn.start("run", cairn.experiment({"slow": command(run, outputs={"o": "o"})}))

    def unfinished():
        return Path(cairn("path", "slow.o", "--unfinished").stdout.rstrip("\n"))

    cairn.await_file("started")
    assert "running" in cairn.says("path", "slow.o", status=1)
    assert unfinished().read_text() == "half\n"
    cairn.write("go", "")
    assert running.wait(30) == 0
    assert unfinished() == cairn.path("slow.o")
    assert unfinished().read_text() == "whole\n"


def test_a_failure_is_shown_with_its_text_made_safe(cairn):
    def printed(*arguments, **options):
        # Text mode would turn a stray carriage return into a harmless newline.
        return cairn.says(*arguments, text=False, **options).decode()

    cairn.write("broken.yaml", BROKEN)
    shown = printed("run", "broken.yaml", status=1)
    assert "the \\x1b]0;x\\x07 cause \ufffd" in shown
    assert "1 done, 1 failed, 1 blocked" in shown
    assert "bad[tag=\\x1b[2J]" in printed("why", "after")
    for verb in (["status"], ["info", "bad"], ["why", "bad"], ["plan", "broken.yaml"]):
        shown += printed(*verb) + json.dumps(cairn.json(*verb))
    shown += printed("wait", status=1)
    assert not re.search("[\x00-\x09\x0b-\x1f]", shown)
    assert cairn.json("wait", status=1)["counts"] == {"done": 1, "failed": 1, "blocked": 1}
    assert cairn("logs", "bad", text=False).stdout == b"the \x1b]0;x\x07 cause \xff\n"
