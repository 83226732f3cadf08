"""Inputs and outputs that jobs read from copies on their node's own disk."""

import contextlib
import fcntl
import json
import os
import random
import re
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import ROOT, command, eventually, overwrite_unnoticed, until_exists

OUT = {"out": "out"}
BLOCK = 4096
# Prints each file that it is given, and where the kernel says that it was read from.
READER = """
import os, sys
for path in sys.argv[1:]:
    with open(path) as file:
        print(file.read(20).strip(), os.readlink(f"/proc/self/fd/{file.fileno()}"))
"""
READ = f'{sys.executable} -S "$T/reader.py"'


@pytest.fixture
def cairn(cairn):
    cairn.write("reader.py", READER)
    cairn.scratch = cairn.folder / f"scratch/cairn-{os.geteuid()}"
    cairn.write(".cairn/site.yaml", f"scratch: {cairn.scratch.parent}\n")
    return cairn


def staged(path, **more):
    return {"path": path, "stage": True, **more}


def reading(name, paths='"$IN"', then="true", **job):
    return command(f"{READ} {paths} > out; {then}", env={"IN": name}, outputs=OUT, **job)


def was_read(cairn, job):
    """For each file, its text and whether that came from a copy."""
    lines = [line.split(" ", 1) for line in cairn.get(f"{job}.out").splitlines()]
    return [(text, place.startswith(f"{cairn.scratch}/")) for text, place in lines]


def copies(cairn):
    """The first words of the whole ones."""
    folders = [f for f in cairn.scratch.glob("*.*") if not f.name.startswith(("new-", "old-"))]
    return sorted((folder / "0").read_text()[:20].strip() for folder in folders)


@contextlib.contextmanager
def scratch_locked(cairn):
    """As by another worker. Whoever wants to stage waits meanwhile."""
    cairn.scratch.mkdir(parents=True, exist_ok=True)
    with (cairn.scratch / "lock").open("w") as lock:
        fcntl.fcntl(lock, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 1, 0))
        yield


def await_staging(cairn, job):
    eventually(lambda: "staging " in cairn.jobs()[job].get("progress", {}).get("message", ""))


def test_two_workers_and_many_jobs_copy_once(cairn):
    for name in ("data", "twin"):
        cairn.write(name, "same\n" + " " * (8 << 20))
    cairn.write("plain", "plain")
    inputs = {"data": staged("data"), "twin": staged("twin"), "plain": "plain"}
    jobs = {f"j{n}": reading("$twin" if n % 2 else "$data", salt=n) for n in range(6)}
    jobs["other"] = reading("$plain")
    cairn.server()
    cairn.worker("--cpus", 3)
    cairn.worker("--cpus", 3)
    cairn("run", cairn.experiment(jobs, inputs=inputs))
    assert [was_read(cairn, f"j{n}") for n in range(6)] == [[("same", True)]] * 6
    assert was_read(cairn, "other") == [("plain", False)]
    assert sum("copying 8M took" in cairn("logs", f"j{n}").stdout for n in range(6)) == 1
    assert copies(cairn) == ["same"]
    assert cairn.scratch.stat().st_mode & 0o777 == 0o700


def test_folders_manifests_outputs_and_neighbours(cairn):
    for name in ("folder/sub/a", "near/b.wav", "far/c.wav", "huge/d", "lists/beside"):
        cairn.write(name, Path(name).stem)
    (cairn.folder / "folder/link").symlink_to("sub/a")
    rows = [{"audio": "../near/b.wav"}, {"audio": str(cairn.folder / "far/c.wav")}]
    cairn.write("lists/all.jsonl", "\n".join(map(json.dumps, rows)))
    inputs = {
        "folder": "folder",
        "list": {"path": "lists/all.jsonl", "manifest": True},
        "huge": {"path": "huge", "id": "v1"},
    }
    paths = (
        '"$FOLDER/sub/a" "$FOLDER/link" "${LIST%/*}/../near/b.wav" "$T/far/c.wav" "$HUGE/d" '
        '"$MADE" "$MADE.index" "${LIST%/*}/beside"'
    )
    use = reading("", paths, needs={"stage": True})
    use["with"]["env"] = {name.upper(): f"${name}" for name in inputs} | {"MADE": "$make.out"}
    make = command("echo made > out; echo index > out.index", outputs=OUT)
    cairn("run", cairn.experiment({"make": make, "use": use}, inputs=inputs))
    assert was_read(cairn, "use") == [
        *((text, True) for text in ("a", "a", "b", "c", "d", "made")),
        ("index", False),
        ("beside", False),
    ]


def test_results_and_provenance_are_the_same_without_it(cairn):
    cairn.write("data/words", "words\n").chmod(0o640)
    cairn.write("main.py", "import helper")
    cairn.write("helper.py", "")
    cairn.write("settings", ". ./nothing 2>/dev/null || true\n")
    run = f"""mkdir out; cd out; echo "$DATA" > path; ln -s "$DATA/words" link
        cp -rp "$DATA" copy; tar cf - -C "$DATA" words | tar xf -; cat < "$DATA/words" > read
        stat -c %a copy/words > mode; . "$SETTINGS"; {sys.executable} -S -B "$MAIN" """
    inputs = {"data": "data", "main": "main.py", "settings": "settings"}
    job = command(run, env={name.upper(): f"${name}" for name in inputs}, outputs=OUT)
    file = cairn.experiment({"a": job}, inputs=inputs)
    found = []
    for stage in ("true", "false"):
        home = cairn.folder / f"home-{stage}"
        arguments = ["--set", f"jobs.a.needs.stage={stage}", "--scratch", cairn.scratch.parent]
        cairn("run", file, *arguments, env={"CAIRN_HOME": str(home)})
        record = json.loads((home / "results/e/a/provenance.json").read_text())
        same = {key: record[key] for key in ("id", "params", "inputs", "sources")}
        found.append((same, record["outputs"]["out"]["digest"]))
    assert len(copies(cairn)) == 3
    assert found[0] == found[1]
    assert str(cairn.folder / "helper.py") in [file["path"] for file in found[0][0]["sources"]]


def test_the_least_recently_used_goes_but_never_what_is_read(cairn):
    inputs = {name: staged(cairn.write(name, name).name) for name in "abcde"}
    cairn.write("large", "large".ljust(3 * BLOCK))
    inputs["large"] = staged("large")
    cairn.server()
    cairn.worker("--cpus", 4, "--scratch-limit", f"{2 * BLOCK}B")
    salts = iter(range(100))

    def use(name):
        cairn("run", cairn.experiment({"a": reading(f"${name}", salt=next(salts))}, inputs=inputs))
        time.sleep(0.02)  # File times move in ticks.
        return was_read(cairn, "e/a")[0][1]

    assert all(map(use, "abac"))
    assert copies(cairn) == ["a", "c"]
    assert not use("large")
    assert "not staged: it takes 12K, and the limit" in cairn("logs", "e/a").stdout
    assert copies(cairn) == ["a", "c"]

    def hold(name):
        waits = f'touch "$T/holds-{name}"; {until_exists("go")}'
        cairn(
            "submit", cairn.experiment({"h": reading(f"${name}", then=waits)}, name, inputs=inputs)
        )
        cairn.await_file(f"holds-{name}")

    hold("a")
    assert use("c") and use("d")
    assert copies(cairn) == ["a", "d"]
    hold("d")
    assert not use("e")
    assert "running jobs read too much" in cairn("logs", "e/a").stdout
    cairn.write("go", "")
    cairn("wait")


def test_a_damaged_copy_is_never_used(cairn):
    for name in "xy":
        cairn.write(f"data/{name}", "right")
    damages = [
        lambda copy: None,
        lambda copy: overwrite_unnoticed(copy / "1", "wrong"),
        lambda copy: overwrite_unnoticed(copy / "1", "r"),
        lambda copy: (copy / "0").unlink(),
        lambda copy: (copy / "stamp").unlink(),
    ]
    for salt, damage in enumerate(damages):
        for copy in cairn.scratch.glob("*.*"):
            damage(copy)
        job = reading("$data", '"$IN/x" "$IN/y"', salt=salt)
        cairn("run", cairn.experiment({"a": job}, inputs={"data": staged("data")}))
        assert was_read(cairn, "a") == [("right", True)] * 2
        assert "copying" in cairn("logs", "a").stdout
        assert len(list(cairn.scratch.glob("*.*"))) == 1


def test_a_copy_that_changes_or_vanishes_while_the_job_runs(cairn):
    for name in ("a", "b"):
        cairn.write(name, name)
    find = f'copy=$({READ} "$IN" | cut -d" " -f2-)'
    changes = {"a": 'chmod u+w "$copy"; echo z > "$copy"', "b": 'rm -f "$copy"'}
    jobs = {
        name: command(f'{find}; {change}; {READ} "$IN" > out', env={"IN": f"${name}"}, outputs=OUT)
        for name, change in changes.items()
    }
    cairn("run", cairn.experiment(jobs, inputs={n: staged(n) for n in jobs}), status=1)
    assert "was changed while the job ran" in cairn.jobs()["a"]["detail"]
    assert was_read(cairn, "b") == [("b", False)]


def test_an_original_without_its_digest_is_made_again(cairn):
    jobs = {"make": command("echo right > out", outputs=OUT)}
    cairn("run", cairn.experiment(jobs))
    overwrite_unnoticed(cairn.path("make.out"), "wrong\n")
    cairn("run", cairn.experiment(jobs | {"use": reading("$make.out", needs={"stage": True})}))
    assert was_read(cairn, "use") == [("right", True)]
    assert copies(cairn) == ["right"]


def test_inputs_with_an_id_are_told_apart_and_followed(cairn):
    inputs = {name: staged(cairn.write(name, f"{name}1").name, id="v1") for name in "ab"}
    for salt, expected in enumerate(["a1", "a2"]):
        cairn.write("a", expected)
        time.sleep(0.05)
        jobs = {name: reading(f"${name}", salt=f"{name}{salt}") for name in inputs}
        cairn("run", cairn.experiment(jobs, inputs=inputs))
        assert was_read(cairn, "a") + was_read(cairn, "b") == [(expected, True), ("b1", True)]


def test_a_copy_that_is_cancelled_or_killed_leaves_nothing(cairn):
    with cairn.write("huge", "").open("w") as huge:
        huge.truncate(2 << 30)
    cairn.write("small", "small")
    inputs = {"huge": staged("huge", id="v1"), "small": staged("small")}
    file = cairn.experiment({"a": reading("$huge")}, inputs=inputs)
    cairn.server()
    worker = cairn.worker()

    def drafts():
        return list(cairn.scratch.glob("new-*"))

    def freeze_in_mid_copy():
        cairn("submit", file)
        eventually(drafts)
        worker.send_signal(signal.SIGSTOP)

    freeze_in_mid_copy()
    cairn("cancel", "a")
    worker.send_signal(signal.SIGCONT)
    eventually(lambda: not drafts())
    cairn.await_state("a", "cancelled")
    assert copies(cairn) == []

    freeze_in_mid_copy()
    worker.kill()
    worker.wait()
    cairn("cancel", "a")
    assert drafts()
    cairn.worker()
    cairn("run", cairn.experiment({"b": reading("$small")}, "f", inputs=inputs))
    assert (drafts(), copies(cairn)) == ([], ["small"])


def test_a_gang_starts_together_and_the_wait_is_not_its_time(cairn):
    cairn.write("data", "data")
    needs = {"nodes": 2, "time": "2s", "silence": "2s"}
    job = command('touch "$T/started-$RANK"', env={"IN": "$data"}, needs=needs)
    cairn.server()
    cairn.worker()
    cairn.worker("--scratch", "elsewhere")
    with scratch_locked(cairn):
        cairn("submit", cairn.experiment({"a": job}, inputs={"data": staged("data")}))
        eventually(lambda: list(cairn.folder.glob("elsewhere/*/*/stamp")), "the other's copy")
        await_staging(cairn, "a")
        time.sleep(2)
        assert not list(cairn.folder.glob("started-*"))
    cairn("wait")
    assert cairn.outcomes("a") == ["succeeded"]


def test_copying_does_not_use_up_an_allocation(cairn):
    cairn.write("data", "data")
    cairn.server()
    cairn("submit", cairn.experiment({"a": reading("$data")}, inputs={"data": staged("data")}))
    with scratch_locked(cairn):
        cairn.worker("--time-left", "12s", "--grace", "0.1s")
        cairn("wait")
    assert was_read(cairn, "a") == [("data", False)]
    assert "a third of the worker's time" in cairn("logs", "a").stdout


def test_a_job_goes_where_its_input_is(cairn):
    inputs = {name: staged(cairn.write(name, name).name) for name in "ab"}
    cairn.server()
    for name in inputs:
        cairn.worker("--name", name, "--label", name, "--scratch", f"disk-{name}")
    first = {name: reading(f"${name}", needs={"labels": [name]}) for name in inputs}
    cairn("run", cairn.experiment(first, inputs=inputs))
    for name in inputs:
        cairn("run", cairn.experiment({"x": reading(f"${name}", salt=1)}, inputs=inputs))
        assert cairn.json("info", "x")["attempts"][0]["workers"] == [name]


def test_where_scratch_is(cairn):
    cairn.write("data", "data")
    salts = iter(range(100))

    def log(*flags, **env):
        job = reading("$data", salt=next(salts))
        cairn("run", cairn.experiment({"a": job}, inputs={"data": staged("data")}), *flags, env=env)
        assert was_read(cairn, "a")[0][0] == "data"
        return cairn("logs", "a").stdout

    assert f"in {cairn.folder}/me/cairn-" in log("--scratch", "$T/${WHO}", WHO="me")
    assert "names $NOBODY, which is not set" in log("--scratch", "$T/$NOBODY")
    assert "not staged: this worker's scratch folder is `none`" in log("--scratch", "none")
    cairn.scratch.parent.mkdir()
    cairn.scratch.symlink_to(cairn.folder / "me")
    assert "is not a folder of yours" in log()
    (cairn.home / "site.yaml").unlink()
    on_disk = str(cairn.folder / "me")
    assert f"in {on_disk}/cairn-" in log(SLURM_TMPDIR="/dev/shm", TMPDIR=on_disk)
    cairn.write(".cairn/site.yaml", "scratch: relative\n")
    assert "site.yaml:1: scratch must be an absolute path" in cairn.says("plan", "e.yaml", status=2)


def test_a_full_disk(cairn):
    disk = cairn.scratch.parent
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]).returncode != 0:
        pytest.skip("a small disk needs root")
    try:
        cairn.write("scratch/others", " " * (900 << 10))
        cairn.write("data", "data".ljust(200 << 10))
        cairn("run", cairn.experiment({"a": reading("$data")}, inputs={"data": staged("data")}))
        assert was_read(cairn, "a") == [("data", False)]
        assert "is too full" in cairn("logs", "a").stdout
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_random_jobs_read_the_right_bytes_within_the_limit(cairn):
    chance = random.Random(17)
    names = [f"i{n}" for n in range(8)]
    for name in names:
        cairn.write(name, f"{name}\n".ljust(chance.randrange(100, 3 * BLOCK)))
    jobs = {}
    for n in range(60):
        chosen = chance.sample(names, 3)
        run = f'[ "$(head -qn1 $IN | xargs)" = "{" ".join(chosen)}" ]'
        jobs[f"j{n}"] = command(run, env={"IN": [f"${name}" for name in chosen]}, salt=n)
    cairn.server()
    for _ in range(2):
        cairn.worker("--cpus", 3, "--scratch-limit", f"{8 * BLOCK}B")
    cairn("run", cairn.experiment(jobs, inputs={name: staged(name) for name in names}))
    assert 0 < sum(f.stat().st_size for f in cairn.scratch.glob("*/0")) <= 8 * BLOCK


def test_python_and_the_manual(cairn):
    cairn.write("data", "data")
    recipe = cairn.write(
        "recipe.py",
        f"import cairn\ne = cairn.Experiment()\nrun = {READ + ' $IN > out'!r}\n"
        "data = e.input('data', stage=True)\n"
        "a = e.command('a', run=run, env={'IN': data}, outputs={'out': 'out'})\n"
        "e.command('b', run=run, env={'IN': a.out}, outputs={'out': 'out'}, needs={'stage': True})",
    )
    cairn("run", recipe)
    assert was_read(cairn, "a") == [("data", True)]
    assert str(cairn.scratch) in cairn.get("b.out").split()[-1]

    experiment, site = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/writing/staging.md").read_text(), re.S
    )
    cairn.write("train.hdf", "")
    cairn.write(".cairn/site.yaml", site)
    cairn("submit", cairn.write("e.yaml", experiment))
    script = cairn("scale", "slurm", "--dry-run").stdout
    assert "--scratch=$TMPDIR" in script and f"--scratch-limit={2 << 40}B" in script


def test_a_redirected_input_keeps_its_time_and_mode(cairn):
    big = cairn.write("big", "x" * (2 << 20))
    big.chmod(0o755)
    os.utime(big, (1000, 1000))
    job = command('stat -c "%a %Y" - < "$IN" > out', env={"IN": "$big"}, outputs=OUT)
    cairn("run", cairn.experiment({"job": job}, inputs={"big": staged("big")}))
    assert (cairn.get("job.out"), len(copies(cairn))) == ("755 1000", 1)
