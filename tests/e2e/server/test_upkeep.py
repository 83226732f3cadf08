"""`backup` and `doctor` read the whole database while the scheduler goes on."""

import contextlib
import sqlite3
import subprocess

import pytest
from harness import ROOT, Cairn, command


def ask(path, statement):
    with contextlib.closing(sqlite3.connect(path, timeout=0)) as database:
        return [row[0] for row in database.execute(statement)]


def bulky(cairn, name):
    """It fills more of SQLite's log than would usually start a checkpoint."""
    job = command("true " + "x" * 100_000, salt=name, env={"N": "$n"}, needs={"labels": ["none"]})
    return cairn.experiment({"a": job | {"for": {"n": list(range(60))}}}, name)


@pytest.mark.parametrize("verb", [["backup", "copy.db"], ["doctor"]], ids=["backup", "doctor"])
def test_jobs_run_while_the_database_is_read(cairn, verb):
    library = cairn.folder / "slow.so"
    source = ROOT / "tests/e2e/server/slow_reader.c"
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library], check=True)
    cairn.server(env={"LD_PRELOAD": str(library)}), cairn.worker()
    cairn("run", cairn.experiment({"a": command("true")}, "before"))
    reading = cairn.start(*verb)
    cairn.await_file("paused")
    database = cairn.home / "cairn.db"
    frozen = database.read_bytes()

    cairn("submit", bulky(cairn, "bulky"))
    cairn("run", cairn.experiment({"b": command("echo meanwhile")}, "meanwhile"))
    assert (reading.poll(), database.read_bytes() == frozen) == (None, True)
    assert not (cairn.folder / "copy.db").exists()
    cairn.write("resume", "")
    reading.wait(60)
    if verb == ["doctor"]:
        assert "intact, with 62 jobs" in reading.log.read_text()
    else:
        assert reading.returncode == 0
        assert ask(cairn.folder / "copy.db", "PRAGMA integrity_check") == ["ok"]
        assert ask(cairn.folder / "copy.db", "SELECT name FROM experiments") == ["before"]
        assert not list(cairn.folder.glob(".partial-*"))

    # Checkpoints go on, and the second connection has left the first one its lock.
    cairn("submit", bulky(cairn, "later"))
    assert database.stat().st_size > len(frozen) + 10_000_000
    with pytest.raises(sqlite3.OperationalError, match="locked"):
        ask(database, "SELECT * FROM experiments")


def test_a_backup_has_all_that_was_acknowledged_whatever_the_folders_name(cairn):
    odd = Cairn(cairn.folder, home=cairn.folder / "a b%41?c#d")
    with contextlib.closing(odd):
        odd.server()
        for number in (1, 2):
            odd("submit", odd.experiment({"a": command("true")}, f"e{number}"))
            copy = odd.json("backup")["path"]
            assert ask(copy, "SELECT count(*) FROM experiments") == [number]
        assert "exists already" in odd.says("backup", copy, status=2)


def test_damage_that_loading_does_not_meet_is_found(cairn):
    cairn("run", cairn.experiment({"a": command("true")}))
    database = cairn.home / "cairn.db"
    [page] = ask(database, "SELECT rootpage FROM sqlite_schema WHERE name = 'points'")
    with database.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    assert cairn.states() == {"a": "done"}
    finding = cairn.json("doctor", status=1)["findings"][0]
    assert (finding["subject"], "is damaged" in finding["text"]) == ("database", True)
    assert "is damaged" in cairn.says("backup", "copy.db", status=1)
    assert not [*cairn.folder.glob(".partial-*"), *cairn.folder.glob("copy.db*")]
