"""Running, waiting, steering and keeping, with and without a server."""

import os
import pty
import signal
from pathlib import Path

pytest_plugins = ["user"]

CHAIN = """
name: chain
jobs:
  first:
    kind: command
    with: {run: 'echo x >> "$LAB/runs"; test ! -e "$LAB/fail" && echo one > o', outputs: {o: o}}
  second: {kind: command, with: {run: [cp, $first.o, o], outputs: {o: o}}}
"""


def gated(user, name):
    """An experiment whose job starts, and ends once the file NAME.go exists."""
    user.write(
        f"{name}.yaml",
        f"""
        jobs:
          {name}-job:
            kind: command
            with:
              run: |
                echo '{{"event":"progress","done":3,"total":8,"unit":"epoch"}}' >> "$CAIRN_EVENTS"
                echo before; echo x >> "$LAB/{name}.started"
                until test -e "$LAB/{name}.go"; do sleep 0.02; done; echo after
        """,
    )
    return f"{name}.yaml"


def test_a_second_run_runs_nothing(user):
    user.write("chain.yaml", CHAIN)
    assert str(user.home / "results" / "chain") in user.cairn("run", "chain.yaml")
    assert "nothing to run" in user.cairn("run", "chain.yaml")
    assert user.json("run", "chain.yaml")["counts"] == {"done": 2}
    assert (user.folder / "runs").read_text() == "x\n"


def test_progress_is_redrawn_on_a_terminal(user):
    user.environment["TERM"] = "xterm"
    ours, theirs = pty.openpty()
    run = user.start("run", gated(user, "a"), stdout=theirs)
    os.close(theirs)
    shown = b""
    while b"epoch 3/8" not in shown or b"A\x1b[J" not in shown:
        shown += os.read(ours, 4096)
    assert "epoch 3/8" in user.cairn("info", "a-job")
    user.write("a.go", "")
    assert run.wait(30) == 0
    os.close(ours)


def test_ctrl_c_stops_an_embedded_run_and_the_next_goes_on(user):
    run = user.start("run", gated(user, "a"))
    user.until_exists("a.started")
    run.send_signal(signal.SIGINT)
    assert b"interrupted" in run.communicate(timeout=30)[1]
    assert run.returncode == 1
    assert user.states() == {"a-job": "ready"}
    user.write("a.go", "")
    assert user.json("run", "a.yaml")["jobs"][0]["attempts"] == 2


def test_ctrl_c_on_a_standing_server_only_stops_watching(user):
    user.serve()
    user.work()
    run = user.start("run", gated(user, "a"))
    user.until_exists("a.started")
    run.send_signal(signal.SIGINT)
    assert b"the jobs go on" in run.communicate(timeout=30)[1]
    user.write("a.go", "")
    assert user.json("wait")["jobs"][0]["attempts"] == 1


def test_a_run_takes_over_from_another(user):
    first = user.start("run", gated(user, "a"), "--cpus", "1")
    user.until_exists("a.started")
    second = user.start("run", gated(user, "b"))
    user.until(lambda: "b-job" in user.states())
    first.terminate()
    user.until_exists("b.started")
    user.write("b.go", "")
    assert second.wait(30) == 0
    assert user.states() == {"a-job": "ready", "b-job": "done"}


def test_a_run_finishes_the_jobs_it_began_for_another(user):
    first = user.start("run", gated(user, "a"), "--cpus", "2")
    user.until_exists("a.started")
    second = user.start("run", gated(user, "b"))
    user.until_exists("b.started")
    user.write("a.go", "")
    assert b"finishing 1 job" in first.stderr.readline()
    user.write("b.go", "")
    assert (first.wait(30), second.wait(30)) == (0, 0)
    assert (user.folder / "b.started").read_text() == "x\n"


def test_run_wait_and_logs_outlast_a_restart(user):
    server = user.serve()
    user.work()
    run = user.start("run", gated(user, "a"))
    user.until_exists("a.started")
    wait = user.start("wait")
    logs = user.start("logs", "a-job", "-f")
    assert logs.stdout.readline() == b"before\n"
    server.kill()
    server.wait()
    assert b"went away" in run.stderr.readline()
    user.serve()
    user.write("a.go", "")
    assert logs.stdout.read() == b"after\n"
    assert [process.wait(30) for process in (run, wait, logs)] == [0, 0, 0]


def test_submit_without_a_server_waits_for_one(user):
    user.write("chain.yaml", CHAIN)
    assert "cairn server" in user.cairn("submit", "chain.yaml")
    for verb in (["wait"], ["logs", "first", "-f"]):
        assert "no server is running" in user.cairn(*verb, "--patience", "0.1s", status=1)
    wait = user.start("wait", "chain")
    user.serve()
    worker = user.work("--name", "w1", "--label", "fast,big", "--gpus", "4,5", "--mem", "1G")
    assert wait.wait(30) == 0
    offered = user.json("worker", "list")["workers"][0]["resources"]
    assert (offered["cpu"], offered["memory_bytes"], offered["labels"]) == (
        2,
        2**30,
        ["fast", "big"],
    )
    assert [gpu["id"] for gpu in offered["gpus"]] == ["4", "5"]
    assert "already running" in user.cairn("server", status=1)
    user.cairn("worker", "drain", "w1")
    assert worker.wait(30) == 0


def test_steering(user):
    user.write("chain.yaml", CHAIN)
    fail = user.write("fail", "")
    user.cairn("run", "chain.yaml", status=1)
    fail.unlink()
    assert "Retrying 1 job" in user.cairn("retry")
    user.cairn("hold", "first")
    assert user.states() == {"first": "held", "second": "waiting"}
    assert "did not run" in user.cairn("run", "chain.yaml", status=1)
    assert user.json("release")["affected_count"] == 1
    user.cairn("cancel", "first")
    assert user.states() == {"first": "cancelled", "second": "blocked"}
    user.cairn("run", "chain.yaml")
    user.cairn("rerun", "first", "--alone")
    assert user.states() == {"first": "ready", "second": "done"}
    user.cairn("run", "chain.yaml")
    user.cairn("rerun", "first")
    assert user.states() == {"first": "ready", "second": "waiting"}


def test_keeping(user):
    user.write("chain.yaml", CHAIN)
    user.cairn("run", "chain.yaml")
    assert "all intact" in user.cairn("verify")
    user.cairn("backup", "copy.db")
    assert (user.folder / "copy.db").read_bytes().startswith(b"SQLite")
    output = Path(user.json("path", "second.o")["path"])
    output.unlink()
    output.write_text("two\n")
    assert user.json("verify", status=1)["bad"][0]["job"] == "chain/second"
    user.cairn("run", "chain.yaml")
    output = Path(user.json("path", "second.o")["path"])
    user.cairn("forget", "chain")
    assert "Would remove" in user.cairn("gc")
    assert output.read_text() == "one\n"
    assert user.json("gc", "--apply")["applied"]
    assert not output.exists()


def test_doctor_finds_the_way_back_from_a_damaged_database(user):
    user.write("chain.yaml", CHAIN)
    user.cairn("run", "chain.yaml")
    assert all(finding["ok"] for finding in user.json("doctor")["findings"])
    (user.home / "cairn.db").write_bytes(b"rubbish" * 1000)
    assert "--rebuild" in user.json("doctor", status=1)["findings"][0]["text"]
    user.cairn("doctor", "--rebuild")
    user.cairn("run", "chain.yaml")
    assert (user.folder / "runs").read_text() == "x\n"
