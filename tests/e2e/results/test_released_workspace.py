"""A workspace of the first release opens with all its results, from each format of its database."""

import contextlib
import json
import sqlite3
import subprocess

import pytest
from harness import ROOT, Cairn, command

ARCHIVE = ROOT / "tests/data/released/workspace.tar.xz"


def ask(home, statement):
    with contextlib.closing(sqlite3.connect(home / "cairn.db")) as database:
        return database.execute(statement).fetchall()


def layout(home):
    schema = "SELECT type, name, sql FROM sqlite_schema ORDER BY name"
    return ask(home, "PRAGMA user_version"), ask(home, schema)


@pytest.fixture
def expected(cairn):
    """Unpacks the workspace, and gives what the release said of each job."""
    subprocess.run(["tar", "--no-same-owner", "-xpf", ARCHIVE], cwd=cairn.folder, check=True)
    return json.loads((cairn.folder / "expected.json").read_text())


@pytest.mark.parametrize("version", [1, 2])
def test_everything_is_there(cairn, expected, version):
    if version == 1:
        (cairn.folder / "format-1.db").replace(cairn.home / "cairn.db")
    assert ask(cairn.home, "PRAGMA user_version") == [(version,)]
    for address, job in expected.items():
        info = cairn.json("info", address)
        assert job == {
            "id": info["id"],
            "state": info["state"],
            "log": cairn("logs", address).stdout,
            "latest": info["latest"],
            "outcomes": [attempt["outcome"] for attempt in info["attempts"]],
            "outputs": {output["name"]: output["digest"] for output in info["outputs"]},
        }
    assert (cairn.get("count[n=2].size"), cairn.get("retired.out")) == ("2", "old")
    assert (cairn.home / "results/words/count[n=2]/out").read_text() == "1\n2\n"
    assert cairn.home.stat().st_mode & 0o077 == 0
    assert cairn.json("gc", "--apply")["total_count"] == 1  # The retired job.
    assert "all intact" in cairn.says("verify")

    fresh = Cairn(cairn.folder, home=cairn.folder / "fresh")
    fresh("submit", "words.yaml")
    assert layout(cairn.home) == layout(fresh.home)


@pytest.mark.parametrize("rebuild", [False, True])
def test_ids_stay_and_work_goes_on(cairn, expected, rebuild):
    if rebuild:
        cairn("doctor", "--rebuild")
    for name in ("words", "speech"):
        for job in cairn.json("plan", f"{name}.yaml")["jobs"]:
            was = expected[f"{name}/{job['name']}"]
            assert (job["id"], job["state"] == "done") == (was["id"], was["state"] == "done")
    jobs = json.loads((cairn.folder / "words.yaml").read_text())["jobs"]
    del jobs["broken"]
    jobs["more"] = command('cp "$IN" out', env={"IN": "$count[n=2].out"}, outputs={"out": "out"})
    cairn("run", cairn.experiment(jobs, name="words"))
    assert cairn.get("more.out") == "1\n2"
    assert cairn.outcomes("count[n=2]") in ([], ["succeeded"])
    cairn("submit", cairn.experiment({"a": command("true")}))
    assert "--partition=short" in cairn("scale", "slurm", "--dry-run").stdout
