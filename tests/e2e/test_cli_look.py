"""The verbs that look at jobs."""

import json
import re
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest

pytest_plugins = ["user"]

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
def lab(user):
    user.write("lab.yaml", LAB)
    user.cairn("run", "lab.yaml")
    return user


def test_every_verb_has_help_with_an_example(user):
    verbs = re.findall(r"^  (\w+)  ", user.cairn("--help"), re.MULTILINE)
    assert len(verbs) >= 25
    for verb in [*verbs, "worker list", "worker drain"]:
        assert f"\n  cairn {verb}" in user.cairn(*verb.split(), "--help")
    assert re.fullmatch(r"cairn \d+\.\d+\.\d+\n", user.cairn("--version"))


def test_bad_usage_names_the_nearest_word(user):
    assert "did you mean 'status'?" in user.cairn("stauts", status=2)
    assert "did you mean '--summary'?" in user.cairn("status", "--sumary", status=2)
    assert "did you mean 'failed'?" in user.cairn("status", "--state", "faild", status=2)
    assert "JOB is required" in user.cairn("info", status=2)
    assert "--cpus" in user.cairn("worker", "--cpus", "0", status=2)
    assert "--mem" in user.cairn("worker", "--mem", "4", status=2)
    assert "--cpus does not apply" in user.cairn("worker", "--cpus", "2", "list", status=2)
    assert user.cairn("help", "run") == user.cairn("run", "--help")
    assert "a verb is required" in user.cairn(status=2)
    assert user.json("info", status=2)["error"]["code"] == "invalid_argument"


def test_looking_leaves_no_workspace(user):
    user.write("lab.yaml", LAB)
    assert user.json("plan", "lab.yaml")["counts"] == {"new": 2}
    assert user.json("status")["jobs"] == []
    assert user.json("info", "fit", status=2)["error"]["code"] == "not_found"
    assert "command" in [kind["name"] for kind in user.json("kinds")["kinds"]]
    assert "min | max" in user.cairn("kinds", "select")
    assert "did you mean 'select'?" in user.cairn("kinds", "selct", status=2)
    assert "no workspace" in user.cairn("backup", status=2)
    for verb in ("wait", "gc", "doctor", "worker list"):
        user.cairn(*verb.split())
    assert not user.home.exists()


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
    assert re.search(r"fit\[n=2\] +done .* score 2.5", lab.cairn("status", "--values"))
    changed = ("lab.yaml", "--set", "jobs.fit.for.n=[1, 3]")
    assert lab.json("plan", *changed)["counts"] == {"new": 1, "done": 1}
    assert "env.X" in lab.cairn("plan", "lab.yaml", "--set", "jobs.fit.with.env.X=1")


def test_info_why_and_diff(lab):
    assert re.search(r"loss +3 +at 3", lab.cairn("info", "lab/fit[n=1]"))
    info = lab.json("info", "fit[n=2]")
    assert (info["state"], info["params"]["env"]) == ("done", {"N": "2"})
    assert info["attempts"][0]["outcome"] == "succeeded"
    assert lab.json("why", "fit[n=1]")["job"]["state"] == "done"
    assert "env.N" in lab.cairn("diff", "fit[n=1]", "fit[n=2]")
    assert len(lab.json("diff", "fit[n=1]", "fit[n=2]")["differences"]) == 1
    assert "did you mean 'fit'?" in lab.cairn("info", "fitt", status=2)


@pytest.mark.parametrize("served", [False, True])
def test_logs_get_and_path(lab, served):
    if served:
        lab.serve()
    assert lab.cairn("logs", "fit[n=1]") == "line 1\nline 2\nline 3\n"
    assert lab.cairn("logs", "fit[n=1]", "-f", "-n", "1") == "line 3\n"
    assert lab.json("logs", "fit[n=1]", "-n", "1") == {"text": "line 3\n", "attempt": 1}
    assert lab.cairn("get", "fit[n=2].score") == "2.5\n"
    assert lab.json("get", "fit[n=2].score")["value"] == 2.5
    assert lab.bytes("get", "fit[n=1].model")[0] == b"a\xffb"
    assert Path(lab.cairn("path", "fit[n=1].model").rstrip("\n")).read_bytes() == b"a\xffb"
    assert "is a folder" in lab.cairn("get", "fit[n=1].more", status=2)
    assert "is a value" in lab.cairn("path", "fit[n=1].score", status=2)


def test_a_long_log_is_whole_and_does_not_hold_the_database(user):
    user.write("e.yaml", "jobs: {a: {kind: command, with: {run: yes 語語 | head -n 500000}}}")
    user.cairn("run", "e.yaml")
    assert user.json("logs", "a")["text"] == "語語\n" * 500000
    unread = user.start("logs", "a")
    unread.stdout.read(1)
    assert user.states() == {"a": "done"}


def test_plot(lab):
    assert "fit[n=2] loss  last 6, lowest 6 at 3" in lab.cairn("plot", "fit", "--log")
    lab.cairn("plot", "fit", "-o", "loss.svg")
    assert len(ElementTree.parse(lab.folder / "loss.svg").findall(".//{*}polyline")) == 2
    assert lab.json("plot", "fit[n=1]")["jobs"][0]["curves"][0]["values"] == [9, 4, 3]
    assert "did you mean 'loss'?" in lab.cairn("plot", "--curve", "los", status=2)


def test_a_failure_is_shown_with_its_text_made_safe(user):
    user.write("broken.yaml", BROKEN)
    shown = user.cairn("run", "broken.yaml", status=1)
    assert "the \\x1b]0;x\\x07 cause \ufffd" in shown
    assert "1 done, 1 failed, 1 blocked" in shown
    assert "bad[tag=\\x1b[2J]" in user.cairn("why", "after")
    for verb in (["status"], ["info", "bad"], ["why", "bad"], ["plan", "broken.yaml"]):
        shown += user.cairn(*verb) + json.dumps(user.json(*verb))
    shown += user.cairn("wait", status=1)
    assert not re.search("[\x00-\x09\x0b-\x1f]", shown)
    assert user.json("wait", status=1)["counts"] == {"done": 1, "failed": 1, "blocked": 1}
    assert user.bytes("logs", "bad")[0] == b"the \x1b]0;x\x07 cause \xff\n"
