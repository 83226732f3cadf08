"""One process has the database, also where the kernel's locks do not see to that."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, command, eventually

# Its processes cannot be looked up from here, like another machine's.
ELSEWHERE = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]


@pytest.fixture
def local_locks(cairn):
    library = cairn.folder / "local_locks.so"
    source = ROOT / "tests/e2e/server/local_locks.c"
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library], check=True)
    cairn.env["LD_PRELOAD"] = str(library)


@pytest.fixture
def elsewhere(local_locks):
    if subprocess.run([*ELSEWHERE, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs a namespace of process ids")
    return ELSEWHERE


def submit(cairn, name):
    cairn("submit", cairn.experiment({name: command(f"echo {name}")}, name=name))


def marks(cairn):
    return list(cairn.home.glob("*.held.*"))


def test_verbs_find_the_server_and_outlive_its_kill(cairn, local_locks):
    server = cairn.server()
    submit(cairn, "before")
    assert "already running" in cairn.says("server", status=1)
    assert "No server" not in cairn.says("status")
    cairn.python("import cairn; cairn.Client(patience=5).status()")
    submit(cairn, "after")
    server.kill()
    server.wait()
    assert set(cairn.states()) == {"before", "after"}
    assert not marks(cairn)


@pytest.mark.parametrize("apart", [False, True])
def test_verbs_without_a_server_take_turns(cairn, local_locks, request, apart):
    prefix = request.getfixturevalue("elsewhere") if apart else ()
    names = [f"e{n}" for n in range(8)]
    files = [cairn.experiment({name: command(f"echo {name}")}, name=name) for name in names]
    submitting = [cairn.start("submit", file, prefix=prefix) for file in files]
    assert [process.wait(100) for process in submitting] == [0] * len(names)
    assert sorted(cairn.states()) == names


def test_a_silent_machine_is_taken_over_and_can_do_no_harm(cairn, elsewhere):
    outer = cairn.server(prefix=elsewhere)
    submit(cairn, "before")
    cairn.python("import cairn; cairn.Client(patience=20).status()")
    assert "already running" in cairn.says("server", status=1)
    server = int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text())
    os.kill(server, signal.SIGSTOP)
    submit(cairn, "after")
    # Whatever it was about to write no longer reaches the workspace.
    opened = [os.readlink(link) for link in Path(f"/proc/{server}/fd").iterdir()]
    assert {path for path in opened if "cairn.db" in path} == {
        f"{cairn.home}/{name} (deleted)" for name in ("cairn.db", "cairn.db-wal")
    }
    os.kill(server, signal.SIGCONT)
    assert outer.wait(60) == 1
    assert "took it over" in outer.log.read_text()
    assert set(cairn.states()) == {"before", "after"}


def test_a_purge_leaves_the_server_in_charge(cairn, local_locks):
    server = cairn.server()
    submit(cairn, "before")
    for path in [*cairn.home.glob("*.lock"), *marks(cairn), cairn.home / "server.json"]:
        path.unlink()
    second = cairn.start("server")
    submit(cairn, "after")
    address = cairn.home / "server.json"
    eventually(lambda: address.exists() and second.poll() is not None, "the second to give up")
    assert json.loads(address.read_text())["pid"] == server.pid
    assert set(cairn.states()) == {"before", "after"}
