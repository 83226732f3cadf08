"""Processes die, disks fill and files vanish; nothing is lost or done twice."""

import contextlib
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import Cairn, command, emit, eventually, is_alive, until_exists

COUNTED = 'echo "$CAIRN_ATTEMPT" >> "$T/starts"; '
# A grandchild in a session of its own that ignores SIGTERM, and whose parent is gone.
STUBBORN = """(setsid sh -c 'trap "" TERM HUP; echo $$ > "$T/pid.new"; mv "$T/pid.new" "$T/pid";
    while :; do sleep 1; done' &); """


def kill(process):
    process.send_signal(signal.SIGKILL)
    process.wait()


def stubborn_pid(cairn):
    return int(cairn.await_file("pid").read_text())


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_job_lives_through_a_killed_server(cairn, ends_meanwhile):
    run = COUNTED + until_exists("go") + '; echo result > out; touch "$T/ended"'
    jobs = {
        "a": command(run, outputs={"out": "out"}),
        "b": command('cp "$IN" out', env={"IN": "$a.out"}, outputs={"out": "out"}),
    }
    server, _ = cairn.server(), cairn.worker()
    cairn("submit", cairn.experiment(jobs))
    waiting = cairn.start("wait")
    cairn.await_file("starts")
    kill(server)
    if ends_meanwhile:
        cairn.write("go", "")
        cairn.await_file("ended")
    assert cairn.states()["a"] == "running"
    cairn.server()
    cairn.write("go", "")
    assert waiting.wait(60) == 0
    assert cairn.get("b.out") == "result"
    assert cairn.lines("starts") == ["1"]


def test_each_job_runs_once_through_many_server_kills(cairn):
    seed = random.randrange(1 << 30)
    print("seed", seed)
    chance = random.Random(seed)
    cairn.start("worker", "--cpus", 2)
    cairn.start("worker", "--cpus", 2)
    expected = []
    for turn in range(6):
        server = cairn.server()
        job = command('echo "$N" >> "$T/ran"; touch out', env={"N": "$n"}, outputs={"out": "out"})
        names = [f"{turn}-{n}" for n in range(150)]
        cairn("submit", cairn.experiment({"a": job | {"for": {"n": names}}}, name=f"e{turn}"))
        expected += names
        time.sleep(chance.random() / 5)
        kill(server)
    cairn.server()
    cairn("wait")
    assert cairn.json("status", "--summary")["counts"]["done"] == len(expected)
    assert sorted(cairn.lines("ran")) == sorted(expected)
    assert len(list(cairn.home.glob("results/*/*/out"))) == len(expected)


def test_a_submit_can_be_repeated(cairn):
    server, _ = cairn.server(), cairn.worker()
    file = cairn.experiment({"a": command(COUNTED + until_exists("go"))})
    cairn("submit", file)
    cairn.await_file("starts")
    kill(server)
    cairn.server()
    cairn("submit", file)
    cairn.write("go", "")
    cairn("wait")
    assert cairn.lines("starts") == ["1"]


def test_nothing_survives_a_killed_worker_and_the_job_runs_elsewhere(cairn):
    cairn.server("--lease", "3s")
    first = cairn.worker(start_new_session=True)
    run = COUNTED + f'[ "$CAIRN_ATTEMPT" = 2 ] || {{ {STUBBORN} sleep 1000; }}'
    cairn("submit", cairn.experiment({"a": command(run)}))
    pid = stubborn_pid(cairn)
    os.killpg(first.pid, signal.SIGKILL)
    eventually(lambda: not is_alive(pid), "the grandchild to die")
    cairn.worker()
    cairn("wait")
    outcomes = [attempt["outcome"] for attempt in cairn.json("info", "a")["attempts"]]
    assert outcomes == ["worker_lost", "succeeded"]


def test_nothing_survives_a_killed_supervisor_and_no_retry_is_spent(cairn):
    run = f'[ "$CAIRN_ATTEMPT" = 2 ] || {{ echo $PPID > "$T/supervisor"; {STUBBORN} sleep 1000; }}'
    running = cairn.start("run", cairn.experiment({"a": command(run)}))
    pid = stubborn_pid(cairn)
    os.kill(int(cairn.lines("supervisor")[0]), signal.SIGKILL)
    assert running.wait(60) == 0
    assert not is_alive(pid)
    assert cairn.outcomes("a") == ["worker_lost", "succeeded"]


def test_nothing_survives_a_worker_and_its_supervisor_that_are_killed_together(cairn):
    cairn.server()
    worker = cairn.worker()
    run = f'sleep 1000 & echo $PPID $$ $! > "$T/pids"; {STUBBORN} sleep 1000'
    cairn("submit", cairn.experiment({"a": command(run)}))
    stubborn = stubborn_pid(cairn)
    supervisor, *others = map(int, cairn.lines("pids")[0].split())

    def pipes():
        return {os.readlink(file) for file in Path(f"/proc/{supervisor}/fd").iterdir()}

    def knows_both_groups():
        with contextlib.suppress(FileNotFoundError):
            return sum(name.startswith("pipe:") for name in pipes()) >= 2

    eventually(knows_both_groups, "the supervisor to see the new session")
    os.kill(supervisor, signal.SIGSTOP)
    kill(worker)
    os.kill(supervisor, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, [stubborn, *others])), "the job's processes to die")


def test_a_job_that_is_lost_in_every_attempt_fails_in_the_end(cairn):
    file = cairn.experiment({"a": command("kill -KILL $PPID; sleep 1000")})
    said = cairn.says("run", file, status=1)
    assert "10 attempts in a row were lost (last: its supervisor was killed)" in said
    assert cairn.outcomes("a") == ["worker_lost"] * 10


def test_nothing_survives_a_cancel(cairn):
    cairn.server(), cairn.worker()
    job = command(f'trap "exit 0" TERM; {STUBBORN} sleep 1000 & wait')
    cairn("submit", cairn.experiment({"a": job}))
    pid = stubborn_pid(cairn)
    cairn("cancel", "a")
    eventually(lambda: not is_alive(pid), "the grandchild to die")
    cairn("wait")
    assert cairn.states() == {"a": "cancelled"}


def test_nothing_survives_a_job_that_succeeds(cairn):
    cairn("run", cairn.experiment({"a": command(STUBBORN + until_exists("pid"))}))
    assert not is_alive(stubborn_pid(cairn))


def test_a_thawed_worker_touches_nothing_that_was_published(cairn):
    run = [
        COUNTED + '[ "$CAIRN_ATTEMPT" = 2 ] || ' + until_exists("go"),
        'echo "$CAIRN_ATTEMPT" | tee out > part',
        emit("publish", output="parts.1", path="part"),
        'touch "$T/ended-$CAIRN_ATTEMPT"',
    ]
    cairn.server("--lease", "2s")
    frozen = cairn.worker("--name", "frozen")
    job = command("; ".join(run), outputs={"out": "out"}, parts=["parts"])
    cairn("submit", cairn.experiment({"a": job}))
    cairn.await_file("starts")
    frozen.send_signal(signal.SIGSTOP)
    cairn.write("go", "")
    cairn.await_file("ended-1")
    other = cairn.worker()
    cairn("wait")
    kill(other)
    frozen.send_signal(signal.SIGCONT)

    # It is good for new work, which comes after its late report.
    cairn("run", cairn.experiment({"b": command("true")}, name="later"))
    assert cairn.get("a.out") == cairn.get("a.parts.1") == "2"
    assert (cairn.home / "results/e/a/out").read_text() == "2\n"
    outcomes = [attempt["outcome"] for attempt in cairn.json("info", "a")["attempts"]]
    assert outcomes == ["worker_lost", "succeeded"]
    cairn("verify")


def test_a_frozen_server_does_not_blame_its_workers(cairn):
    server, _ = cairn.server("--lease", "2s"), cairn.worker()
    cairn("submit", cairn.experiment({"a": command(COUNTED + until_exists("go"))}))
    cairn.await_file("starts")
    server.send_signal(signal.SIGSTOP)
    time.sleep(3)
    server.send_signal(signal.SIGCONT)
    assert cairn.states() == {"a": "running"}
    cairn.write("go", "")
    cairn("wait")
    assert cairn.lines("starts") == ["1"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_goes_on_from_there(cairn, how):
    save = f"echo saved > state; {emit('resume', path='state')}"
    slow = f"""[ "$CAIRN_ATTEMPT" = 1 ] || exec sh -c 'cat ${{CAIRN_RESUME:-/dev/null}} > out'
save() {{ {save}; exit 0; }}; trap save TERM
echo $$ > "$T/pid.new"; mv "$T/pid.new" "$T/pid"; sleep 1000 & wait"""
    jobs = {
        "quick": command(COUNTED + "touch out", outputs={"out": "out"}),
        "slow": command(slow, env={"IN": "$quick.out"}, outputs={"out": "out"}),
    }
    running = cairn.start("run", cairn.experiment(jobs))
    pid = stubborn_pid(cairn)
    running.send_signal(how)
    assert running.wait(60) != 0
    eventually(lambda: not is_alive(pid), "the job to stop")
    assert cairn.states() == {"quick": "done", "slow": "ready"}
    cairn("run", cairn.experiment({"x": command("true")}, name="unrelated"))
    assert cairn.states("e")["slow"] == "ready"
    cairn("run", cairn.experiment(jobs))
    assert cairn.lines("starts") == ["1"]
    assert cairn.get("slow.out") == ("saved" if how == signal.SIGINT else "")


def test_a_stopped_worker_costs_no_retry(cairn):
    cairn.server()
    first = cairn.worker()
    cairn(
        "submit",
        cairn.experiment({"a": command(COUNTED + '[ "$CAIRN_ATTEMPT" = 2 ] || sleep 1000')}),
    )
    cairn.await_file("starts")
    first.terminate()
    assert first.wait(60) == 0
    cairn.worker()
    cairn("wait")
    assert cairn.json("info", "a")["attempts"][0]["outcome"] == "preempted"


@pytest.fixture
def small_disk(tmp_path):
    """Mounts 8 MiB at a folder."""
    mounted = []

    def mount(folder):
        folder.mkdir(parents=True)
        arguments = ["mount", "-t", "tmpfs", "-o", "size=8M", "tmpfs", folder]
        if subprocess.run(arguments, capture_output=True).returncode != 0:
            pytest.skip("filling a disk needs the right to mount one")
        mounted.append(folder)

    yield mount
    for folder in mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    subprocess.run(["dd", "if=/dev/zero", f"of={folder}/filler", "bs=4k"], capture_output=True)
    return folder / "filler"


def alarm_of(cairn):
    return cairn.json("status", status=None).get("alarm")


def test_a_full_store_fails_visibly_and_caches_nothing(cairn, small_disk):
    small_disk(cairn.home / "store")
    filler = cairn.home / "store/filler"
    filler.write_bytes(bytes(6 << 20))
    careless = command("head -c 4M /dev/zero > out; true", outputs={"out": "out"})
    file = cairn.experiment({"a": careless})
    assert "the disk is full" in cairn.says("run", file, status=1)
    assert "No space left" in cairn.says("run", file, status=1)
    assert cairn.states() == {"a": "failed"}
    filler.unlink()
    cairn("run", file)
    assert cairn.path("a.out").stat().st_size == 4 << 20


def test_a_full_disk_under_the_database_loses_nothing(cairn, small_disk):
    small_disk(cairn.home)
    (cairn.folder / "roomy").mkdir()
    (cairn.home / "store").symlink_to(cairn.folder / "roomy")
    cairn.server(), cairn.worker()
    job = command(COUNTED + until_exists("go") + "; echo result > out", outputs={"out": "out"})
    cairn("submit", cairn.experiment({"a": job}))
    cairn.await_file("starts")
    filler = fill(cairn.home)
    refused = cairn.experiment({"b": command("true")}, name="refused")
    assert "No space left" in cairn.says("submit", refused, status=1)
    assert "free some space" in cairn.says("doctor", status=1)
    cairn.write("go", "")
    # The alarm begins when the job's end cannot be recorded.
    assert "No space left" in eventually(lambda: alarm_of(cairn), "the alarm")
    assert "No space left" in cairn.says("doctor", status=1)
    filler.unlink()
    cairn("wait")
    assert cairn.states() == {"a": "done"}
    assert (cairn.get("a.out"), cairn.lines("starts")) == ("result", ["1"])
    cairn("run", refused)
    assert not alarm_of(cairn)


@pytest.mark.parametrize("obstacle", ["no room", "little room", "file size limit"])
def test_the_alarm_stays_on_until_a_jobs_end_can_be_recorded(cairn, small_disk, obstacle):
    small_disk(cairn.home)
    (cairn.folder / "roomy").mkdir()
    (cairn.home / "store").symlink_to(cairn.folder / "roomy")
    # Without its signal, the limit stands for a disk that has room and yet fails to write.
    server, _ = cairn.server(prefix=["env", "--ignore-signal=XFSZ"]), cairn.worker()
    # Its end takes more room in the database than any obstacle leaves.
    outputs = {f"out{n}": f"out{n}" for n in range(400)}
    run = COUNTED + until_exists("go") + "; touch " + " ".join(outputs)
    cairn("submit", cairn.experiment({"a": command(run, outputs=outputs)}))
    cairn.await_file("starts")
    limits = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    if obstacle == "file size limit":
        size = (cairn.home / "cairn.db-wal").stat().st_size
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (size, limits[1]))
    else:
        filler = fill(cairn.home)
        os.truncate(filler, filler.stat().st_size - (16 << 10 if obstacle == "little room" else 0))
    cairn.write("go", "")
    eventually(lambda: alarm_of(cairn), "the alarm")
    # Meanwhile the worker comes back and is turned away several times.
    until = time.monotonic() + 2.5
    while time.monotonic() < until:
        assert alarm_of(cairn)
    assert "written again" not in server.log.read_text()
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limits)
    (cairn.home / "filler").unlink(missing_ok=True)
    cairn("wait")
    assert (cairn.states(), cairn.lines("starts")) == ({"a": "done"}, ["1"])
    assert not alarm_of(cairn)


TOO_BIG = command("head -c 20M /dev/zero > out", outputs={"out": "out"})
FITS = command("head -c 4M /dev/zero > out", outputs={"out": "out"})


@pytest.mark.parametrize("standing", [False, True])
@pytest.mark.parametrize("reports_first", [False, True])
def test_after_a_job_has_filled_the_disk_gc_makes_room(cairn, small_disk, standing, reports_first):
    small_disk(cairn.home)
    if standing:
        cairn.server(), cairn.worker()
    # The events file has room for this line in its first block, and the database has none.
    point = emit("metric", step=1, values={"loss": 1})
    reporting = command(f"{point}; sleep 0.3; head -c 20M /dev/zero > out; {point}; sleep 1; false")
    file = cairn.experiment({"big": reporting if reports_first else TOO_BIG})
    assert "free some space" in cairn.says("run", file, status=1)
    assert "found the disk full" in cairn.says("gc", "--apply")
    cairn("run", cairn.experiment({"small": FITS}, name="next"))


@pytest.mark.parametrize("standing", [False, True])
def test_on_a_full_disk_one_can_look_forget_and_collect(cairn, small_disk, standing):
    small_disk(cairn.home)
    if standing:
        cairn.server(), cairn.worker()
    cairn("run", cairn.experiment({"old": FITS}))
    fill(cairn.home)
    later = cairn.experiment({"new": FITS | {"salt": "2"}}, name="later")
    assert "No space left" in cairn.says("run", later, status=1)
    assert cairn.states("e") == {"old": "done"}
    cairn("forget", "e")
    assert cairn.json("gc", "--apply")["total_bytes"] == 4 << 20
    cairn("run", cairn.experiment({"small": command("true")}, name="later"))


def test_a_wait_ends_while_nothing_can_be_recorded(cairn, small_disk):
    small_disk(cairn.home)
    cairn.server(), cairn.worker()
    cairn("submit", cairn.experiment({"a": command(COUNTED + until_exists("go"))}))
    cairn.await_file("starts")
    filler = fill(cairn.home)
    cairn.write("go", "")
    assert "`cairn wait` watches again" in cairn.says("wait", status=1)
    filler.unlink()
    cairn("wait")
    assert (cairn.states(), cairn.lines("starts")) == ({"a": "done"}, ["1"])


def chain(cairn, **more):
    jobs = {
        "a": command('echo a >> "$T/ran"; echo one > out', outputs={"out": "out"}),
        "b": command(
            'echo b >> "$T/ran"; cp "$IN" out; ' + emit("value", output="score", value=3),
            env={"IN": "$a.out"},
            outputs={"out": "out"},
        ),
    }
    return cairn.experiment(jobs | more)


@pytest.mark.parametrize("offset", [0, 4096])
def test_a_damaged_database_is_diagnosed_and_outputs_are_reused(cairn, offset):
    cairn("run", chain(cairn))
    with (cairn.home / "cairn.db").open("r+b") as database:
        database.seek(offset)
        database.write(b"\xab" * 20000)
    for verb in ("status", "doctor", "server"):
        assert "cairn doctor --rebuild" in cairn.says(verb, status=1)
    cairn("doctor", "--rebuild")
    assert cairn.json("plan", chain(cairn))["counts"]["done"] == 2
    cairn(
        "run", chain(cairn, c=command('cp "$IN" out', env={"IN": "$b.out"}, outputs={"out": "out"}))
    )
    assert cairn.lines("ran") == ["a", "b"]
    assert (cairn.get("c.out"), cairn.get("b.score")) == ("one", "3")
    assert not any(job.get("stale") for job in cairn.jobs().values())
    assert (
        len(json.loads((cairn.home / "results/e/a/provenance.json").read_text())["attempts"]) == 1
    )
    cairn("logs", "a")


def test_an_old_backup_does_not_overwrite_later_work(cairn):
    failing = command('echo "$CAIRN_ATTEMPT" | tee "$T/attempt" > evidence; [ -e "$T/go" ]')
    cairn("submit", chain(cairn, c=failing))
    cairn("backup", "saved.db")
    cairn("run", chain(cairn, c=failing), status=1)
    shutil.copy(cairn.folder / "saved.db", cairn.home / "cairn.db")
    cairn.write("go", "")
    cairn("run", chain(cairn, c=failing))
    assert cairn.lines("ran") == ["a", "b"]
    assert cairn.lines("attempt") == ["2"]
    assert sorted(path.read_text() for path in cairn.home.glob("store/*/*/*/evidence")) == [
        "1\n",
        "2\n",
    ]


@pytest.mark.parametrize("collected", [False, True])
def test_an_old_backup_does_not_bring_back_what_was_redone(cairn, collected):
    jobs = {
        "a": command('echo "$CAIRN_ATTEMPT" > out', outputs={"out": "out"}),
        "b": command(["cp", "$a.out", "out"], outputs={"out": "out"}),
    }
    file = cairn.experiment(jobs)
    cairn("run", file), cairn("backup", "saved.db"), cairn("rerun", "a"), cairn("run", file)
    if collected:
        cairn("gc", "--apply")
    shutil.copy(cairn.folder / "saved.db", cairn.home / "cairn.db")
    assert "nothing to run" in cairn.says("run", file)
    assert (cairn.get("a.out"), cairn.get("b.out"), cairn.jobs()["b"].get("stale", False)) == (
        "2",
        "2",
        False,
    )
    link = cairn.home / "results/e/b/out"
    link.unlink()
    cairn("run", file)
    assert link.read_text() == "2\n"


def test_a_backup_from_while_a_job_ran_does_not_redo_it(cairn):
    file = cairn.experiment({"a": command(COUNTED + until_exists("go"))})
    running = cairn.start("run", file)
    cairn.await_file("starts")
    cairn("backup", "saved.db")
    cairn.write("go", "")
    assert running.wait(60) == 0
    shutil.copy(cairn.folder / "saved.db", cairn.home / "cairn.db")
    cairn("run", file)
    assert cairn.lines("starts") == ["1"]


def test_files_are_kept_as_published_while_the_server_is_away(cairn):
    steps = [COUNTED + until_exists("go")]
    for step in (1, 2, 3):
        steps += [f"echo {step} > model", emit("publish", output=f"parts.{step}", path="model")]
        steps += [f'until grep -rqs {step} "$PWD.kept"; do sleep 0.02; done']
    server, _ = cairn.server(), cairn.worker()
    job = command("; ".join([*steps, 'touch "$T/ended"']), parts=["parts"])
    cairn("submit", cairn.experiment({"a": job}))
    cairn.await_file("starts")
    kill(server)
    cairn.write("go", "")
    cairn.await_file("ended")
    cairn.server()
    cairn("wait")
    assert [cairn.get(f"a.parts.{step}") for step in (1, 2, 3)] == ["1", "2", "3"]


def test_an_input_that_appears_late_is_waited_for(cairn):
    words = cairn.write("words.txt", "one")
    job = command('cp "$IN" out', env={"IN": "$words"}, outputs={"out": "out"})
    cairn.server()
    cairn("submit", cairn.experiment({"a": job}, inputs={"words": {"path": "words.txt"}}))
    hidden = words.rename(cairn.folder / "hidden")
    cairn.worker()
    cairn.await_state("a", "running")
    time.sleep(3)
    hidden.rename(words)
    cairn("wait")
    assert (cairn.get("a.out"), cairn.jobs()["a"]["attempts"]) == ("one", 1)


def test_an_output_deleted_by_hand_is_rebuilt_at_the_next_run(cairn):
    cairn("run", chain(cairn))
    cairn.path("a.out").unlink()
    assert "deleted" in cairn.says("get", "a.out", status=1)
    cairn("run", chain(cairn))
    assert (cairn.get("a.out"), cairn.lines("ran")) == ("one", ["a", "b", "a"])


@pytest.mark.parametrize("harm", ["delete", "edit"])
def test_an_output_harmed_after_submit_is_rebuilt_when_it_is_needed(cairn, harm):
    cairn.server()
    cairn("submit", chain(cairn))
    cairn("hold", "b")
    cairn.worker("--file-wait", "0.3s")
    cairn("wait")
    output = cairn.path("a.out")
    output.unlink()
    if harm == "edit":
        output.write_text("two\n")
    cairn("release", "b")
    cairn("wait")
    assert (cairn.get("b.out"), cairn.lines("ran")) == ("one", ["a", "a", "b"])


def test_a_workspace_can_be_moved(cairn):
    cairn("run", chain(cairn))
    moved = Cairn(cairn.folder, home=cairn.home.rename(cairn.folder / "elsewhere"))
    moved("run", chain(moved))
    assert (moved.home / "results/e/b/out").read_text() == "one\n"
    assert cairn.lines("ran") == ["a", "b"]
