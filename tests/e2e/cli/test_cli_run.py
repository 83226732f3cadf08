"""Running, waiting, steering and keeping, with and without a server."""

import os
import pty
import signal
from pathlib import Path
from subprocess import PIPE

from harness import eventually

CHAIN = """
name: chain
jobs:
  first:
    kind: command
    with: {run: 'echo x >> "$T/runs"; test ! -e "$T/fail" && echo one > o', outputs: {o: o}}
  second: {kind: command, with: {run: [cp, $first.o, o], outputs: {o: o}}}
"""


def gated(cairn, name):
    """An experiment whose job starts, and ends once the file NAME.go exists."""
    cairn.write(
        f"{name}.yaml",
        f"""
        jobs:
          {name}-job:
            kind: command
            with:
              run: |
                echo '{{"event":"progress","done":3,"total":8,"unit":"epoch"}}' >> "$CAIRN_EVENTS"
                echo before; echo x >> "$T/{name}.started"
                until test -e "$T/{name}.go"; do sleep 0.02; done; echo after
        """,
    )
    return f"{name}.yaml"


def test_a_second_run_runs_nothing(cairn):
    cairn.write("chain.yaml", CHAIN)
    assert str(cairn.home / "results" / "chain") in cairn.says("run", "chain.yaml")
    assert "nothing to run" in cairn.says("run", "chain.yaml")
    assert cairn.json("run", "chain.yaml")["counts"] == {"done": 2}
    assert (cairn.folder / "runs").read_text() == "x\n"


def test_progress_is_redrawn_on_a_terminal(cairn):
    cairn.env["TERM"] = "xterm"
    ours, theirs = pty.openpty()
    run = cairn.start("run", gated(cairn, "a"), stdout=theirs)
    os.close(theirs)
    shown = b""
    while b"epoch 3/8" not in shown or b"A\x1b[J" not in shown:
        shown += os.read(ours, 4096)
    assert "epoch 3/8" in cairn.says("info", "a-job")
    cairn.write("a.go", "")
    assert run.wait(30) == 0
    os.close(ours)


def test_ctrl_c_stops_an_embedded_run_and_the_next_goes_on(cairn):
    run = cairn.start("run", gated(cairn, "a"), stderr=PIPE)
    cairn.await_file("a.started")
    run.send_signal(signal.SIGINT)
    assert b"interrupted" in run.communicate(timeout=30)[1]
    assert run.returncode == 1
    assert cairn.states() == {"a-job": "ready"}
    cairn.write("a.go", "")
    assert cairn.json("run", "a.yaml")["jobs"][0]["attempts"] == 2


def test_ctrl_c_on_a_standing_server_only_stops_watching(cairn):
    cairn.server()
    cairn.worker("--cpus", "2")
    run = cairn.start("run", gated(cairn, "a"), stderr=PIPE)
    cairn.await_file("a.started")
    run.send_signal(signal.SIGINT)
    assert b"the jobs go on" in run.communicate(timeout=30)[1]
    cairn.write("a.go", "")
    assert cairn.json("wait")["jobs"][0]["attempts"] == 1


def test_a_run_takes_over_from_another(cairn):
    first = cairn.start("run", gated(cairn, "a"), "--cpus", "1")
    cairn.await_file("a.started")
    second = cairn.start("run", gated(cairn, "b"))
    eventually(lambda: "b-job" in cairn.states())
    first.terminate()
    cairn.await_file("b.started")
    cairn.write("b.go", "")
    assert second.wait(30) == 0
    assert cairn.states() == {"a-job": "ready", "b-job": "done"}


def test_a_run_finishes_the_jobs_it_began_for_another(cairn):
    first = cairn.start("run", gated(cairn, "a"), "--cpus", "2", stderr=PIPE)
    cairn.await_file("a.started")
    second = cairn.start("run", gated(cairn, "b"))
    cairn.await_file("b.started")
    cairn.write("a.go", "")
    assert b"finishing 1 job" in first.stderr.readline()
    cairn.write("b.go", "")
    assert (first.wait(30), second.wait(30)) == (0, 0)
    assert (cairn.folder / "b.started").read_text() == "x\n"


def test_run_wait_and_logs_outlast_a_restart(cairn):
    server = cairn.server()
    cairn.worker("--cpus", "2")
    run = cairn.start("run", gated(cairn, "a"), stderr=PIPE)
    cairn.await_file("a.started")
    wait = cairn.start("wait")
    logs = cairn.start("logs", "a-job", "-f", stdout=PIPE)
    assert logs.stdout.readline() == b"before\n"
    server.kill()
    server.wait()
    assert b"went away" in run.stderr.readline()
    cairn.server()
    cairn.write("a.go", "")
    assert logs.stdout.read() == b"after\n"
    assert [process.wait(30) for process in (run, wait, logs)] == [0, 0, 0]


def test_submit_without_a_server_waits_for_one(cairn):
    cairn.write("chain.yaml", CHAIN)
    assert "cairn server" in cairn.says("submit", "chain.yaml")
    for verb in (["wait"], ["logs", "first", "-f"]):
        assert "no server is running" in cairn.says(*verb, "--patience", "0.1s", status=1)
    wait = cairn.start("wait", "chain")
    cairn.server()
    worker = cairn.worker(
        "--cpus", "2", "--name", "w1", "--label", "fast,big", "--gpus", "4,5", "--mem", "1G"
    )
    assert wait.wait(30) == 0
    offered = cairn.json("worker", "list")["workers"][0]["resources"]
    assert (offered["cpu"], offered["memory_bytes"], offered["labels"]) == (
        2,
        2**30,
        ["fast", "big"],
    )
    assert [gpu["id"] for gpu in offered["gpus"]] == ["4", "5"]
    assert "already running" in cairn.says("server", status=1)
    cairn("worker", "drain", "w1")
    assert worker.wait(30) == 0


def test_steering(cairn):
    cairn.write("chain.yaml", CHAIN)
    fail = cairn.write("fail", "")
    cairn("run", "chain.yaml", status=1)
    fail.unlink()
    assert "Retrying 1 job" in cairn.says("retry")
    cairn("hold", "first")
    assert cairn.states() == {"first": "held", "second": "waiting"}
    assert "did not run" in cairn.says("run", "chain.yaml", status=1)
    assert cairn.json("release")["affected_count"] == 1
    cairn("cancel", "first")
    assert cairn.states() == {"first": "cancelled", "second": "blocked"}
    cairn("run", "chain.yaml")
    cairn("rerun", "first", "--alone")
    assert cairn.states() == {"first": "ready", "second": "done"}
    cairn("run", "chain.yaml")
    cairn("rerun", "first")
    assert cairn.states() == {"first": "ready", "second": "waiting"}


def test_keeping(cairn):
    cairn.write("chain.yaml", CHAIN)
    cairn("run", "chain.yaml")
    assert "all intact" in cairn.says("verify")
    cairn("backup", "copy.db")
    assert (cairn.folder / "copy.db").read_bytes().startswith(b"SQLite")
    output = Path(cairn.json("path", "second.o")["path"])
    output.unlink()
    output.write_text("two\n")
    assert cairn.json("verify", status=1)["bad"][0]["job"] == "chain/second"
    cairn("run", "chain.yaml")
    output = Path(cairn.json("path", "second.o")["path"])
    cairn("forget", "chain")
    assert "Would remove" in cairn.says("gc")
    assert output.read_text() == "one\n"
    assert cairn.json("gc", "--apply")["applied"]
    assert not output.exists()


def test_doctor_finds_the_way_back_from_a_damaged_database(cairn):
    cairn.write("chain.yaml", CHAIN)
    cairn("run", "chain.yaml")
    assert all(finding["ok"] for finding in cairn.json("doctor")["findings"])
    (cairn.home / "cairn.db").write_bytes(b"rubbish" * 1000)
    assert "--rebuild" in cairn.json("doctor", status=1)["findings"][0]["text"]
    cairn("doctor", "--rebuild")
    cairn("run", "chain.yaml")
    assert (cairn.folder / "runs").read_text() == "x\n"
