"""Sharing, steering and keeping a workspace."""

import json
import subprocess

import pytest
from harness import command, emit, eventually, is_alive, overwrite_unnoticed, until_exists

OUT = {"out": "out"}
GATED = command(f'echo >> "$T/starts"; {until_exists("go")}; echo shared > out', outputs=OUT)


def copy_of(reference, note=""):
    return command(f'cp "$IN" out # {note}', env={"IN": reference}, outputs=OUT)


def test_two_experiments_share_a_run_and_cancelling_one_leaves_it(cairn):
    cairn.server(), cairn.worker()
    cairn("submit", cairn.experiment({"a": GATED, "after": copy_of("$a.out")}, name="one"))
    cairn("submit", cairn.experiment({"b": GATED}, name="two"))
    cairn.await_file("starts")
    assert "goes on running" in cairn.says("cancel", "one")
    assert cairn.states() == {"a": "cancelled", "after": "cancelled", "b": "running"}
    cairn.write("go", "")
    cairn("wait")
    assert (cairn.get("b.out"), len(cairn.lines("starts"))) == ("shared", 1)
    cairn("retry", "one")
    cairn("wait")
    assert (cairn.get("after.out"), len(cairn.lines("starts"))) == ("shared", 1)


def test_settings_that_disagree_are_reconciled_aloud(cairn):
    show = 'cp "$CAIRN_JOB" out'
    cairn.server()
    first = command(show, outputs=OUT, needs={"cpu": 3, "mem": "1G", "time": "1h"})
    second = command(show, outputs=OUT, needs={"cpu": 2, "mem": "2G"})
    cairn("submit", cairn.experiment({"a": first}, name="one"))
    assert "3 cpu, 2G" in cairn.says("submit", cairn.experiment({"a": second}, name="two"))
    cairn.worker("--cpus", 4)
    cairn("wait")
    needs = json.loads(cairn.get("a.out"))["needs"]
    assert (needs["cpu"], needs["memory_bytes"], needs["time_seconds"]) == (3, 2 << 30, 0)


def test_a_new_submission_drops_what_waits_and_spares_what_runs(cairn):
    cairn.server(), cairn.worker()
    cairn("submit", cairn.experiment({"a": GATED, "after": copy_of("$a.out")}))
    cairn.await_file("starts")
    old = cairn.jobs()["a"]["id"][:12]
    said = cairn.says("run", cairn.experiment({"a": command("true")}))
    assert "dropped" in said and f"cairn cancel {old}" in said
    cairn.write("go", "")
    cairn("wait", old)
    assert cairn.get(f"{old}.out") == "shared"
    assert cairn.states() == {"a": "done"}


@pytest.mark.parametrize("target", ["one", "one/after"])
def test_a_wait_outlasts_a_cancelled_job_that_goes_on_for_another_experiment(cairn, target):
    cairn.server(), cairn.worker()
    cairn("submit", cairn.experiment({"a": GATED, "after": copy_of("$a.out")}, name="one"))
    cairn("submit", cairn.experiment({"b": GATED}, name="two"))
    cairn.await_file("starts")
    cairn("cancel", "one/a")
    waiting = cairn.start("wait", target)
    with pytest.raises(subprocess.TimeoutExpired):
        waiting.wait(0.5)
    cairn.write("go", "")
    assert waiting.wait(60) == 0
    assert cairn.states("one")["after"] == "done"


def test_forgetting_the_last_experiment_that_had_a_job_stops_it_also_after_a_restart(cairn):
    server, _ = cairn.server(), cairn.worker()
    cairn("submit", cairn.experiment({"a": GATED}, name="one"))
    cairn.await_file("starts")
    job = cairn.jobs()["a"]["id"]
    cairn("submit", cairn.experiment({"a": GATED}, name="two"))
    for name in ("one", "two"):
        cairn("submit", cairn.experiment({"other": command("true")}, name=name))
    server.kill()
    server.wait()
    cairn.server()
    cairn("forget", "two")
    eventually(lambda: cairn.outcomes(job) == ["cancelled"], "the job to stop")


def test_retry_hold_and_release(cairn):
    flaky = command('[ -e "$T/go" ] && touch out', outputs=OUT, retries=1)
    cairn.server(), cairn.worker()
    cairn("run", cairn.experiment({"a": flaky, "b": copy_of("$a.out")}), status=1)
    assert cairn.jobs()["a"]["attempts"] == 2
    cairn.write("go", "")
    cairn("hold", "b")
    cairn("retry", "a")
    cairn("wait")
    assert cairn.states() == {"a": "done", "b": "held"}
    cairn("release", "b")
    cairn("wait")
    assert cairn.states() == {"a": "done", "b": "done"}


def changing(cairn):
    jobs = {"a": command('cat "$T/source" > out', outputs=OUT), "b": copy_of("$a.out")}
    return cairn.experiment(jobs | {"c": copy_of("$b.out"), "apart": command("true")})


def stale(cairn):
    return sorted(name for name, job in cairn.jobs().items() if job.get("stale"))


def test_a_different_rebuild_makes_consumers_stale_until_they_are_rerun(cairn):
    cairn.write("source", "one")
    cairn("run", changing(cairn))
    cairn("rerun", "--alone", "a")
    cairn("run", changing(cairn))
    assert stale(cairn) == []

    cairn.write("source", "two")
    cairn("rerun", "--alone", "a")
    cairn("run", changing(cairn))
    assert (stale(cairn), cairn.get("c.out")) == (["b", "c"], "one")
    assert "rebuilt differently" in cairn.says("why", "b")

    cairn("rerun", "b")
    assert not (cairn.home / "results/e/c").exists()
    cairn("run", changing(cairn))
    assert (stale(cairn), cairn.get("c.out")) == ([], "two")
    attempts = {name: job["attempts"] for name, job in cairn.jobs().items()}
    assert attempts == {"a": 3, "b": 2, "c": 2, "apart": 1}


def test_verify_finds_a_flipped_byte_and_the_job_runs_again(cairn):
    cairn.write("source", "one")
    cairn("run", changing(cairn))
    cairn("verify")
    overwrite_unnoticed(cairn.path("b.out"), "onE")
    (bad,) = cairn.json("verify", status=1)["bad"]
    assert (bad["job"], bad["output"]) == ("e/b", "out")
    cairn("run", changing(cairn))
    assert cairn.get("b.out") == "one"
    cairn("verify")


def scored(size):
    report = (
        emit("value", output="score", value=size) + "; " + emit("metric", step=1, values={"x": 1})
    )
    return command(f"head -c {size} /dev/zero > out; echo a log line; {report}", outputs=OUT)


def test_gc_removes_only_what_no_experiment_needs(cairn):
    cairn("run", cairn.experiment({"a": scored(5000), "shared": scored(300)}))
    cairn("run", cairn.experiment({"shared": scored(300)}, name="other"))
    old_id, old_file = cairn.jobs("e")["a"]["id"], cairn.path("a.out")
    cairn("run", cairn.experiment({"a": scored(70)}))

    dry = cairn.json("gc")
    assert (dry["total_count"], dry["total_bytes"], old_file.exists()) == (1, 5000, True)
    assert cairn.json("gc", "--apply")["total_bytes"] == 5000
    assert not old_file.exists() and cairn.json("gc").get("total_count", 0) == 0
    cairn("verify")
    assert cairn.get(f"{old_id}.score") == "5000"
    assert "a log line" in cairn.says("logs", old_id)
    assert cairn.json("plot", old_id)["jobs"][0]["curves"][0]["values"] == [1]
    assert "removed" in cairn.says("get", f"{old_id}.out", status=1)
    assert json.loads((old_file.parent.parent / "provenance.json").read_text())["outputs"]["out"][
        "removed"
    ]

    cairn("forget", "other")
    assert cairn.json("gc", "--apply")["total_bytes"] == 300
    cairn("run", cairn.experiment({"a": scored(5000)}))
    assert cairn.path("a.out").stat().st_size == 5000


def test_gc_spares_the_candidates_of_a_pending_choice_and_a_running_jobs_inputs(cairn):
    candidate = command('echo "$N" > out', env={"N": "$n"}, outputs=OUT) | {"for": {"n": [2, 1]}}
    choice = {"kind": "select", "over": ["n"], "with": {"metric": "$try.out", "files": "$try.out"}}
    reader = command(
        f'touch "$T/starts"; {until_exists("go")}; cp "$IN" out', env={"IN": "$a.out"}, outputs=OUT
    )
    cairn.server()
    cairn("submit", cairn.experiment({"try": candidate, "best": choice}))
    cairn("hold", "best")
    cairn("submit", cairn.experiment({"a": scored(9), "reader": reader}, name="old"))
    cairn.worker()
    cairn("wait", "e")
    cairn.await_file("starts")
    stray = cairn.jobs("old")["reader"]["id"]
    cairn("run", cairn.experiment({"new": command("true")}, name="old"))
    assert cairn.json("gc", "--apply").get("total_count", 0) == 0
    cairn.write("go", "")
    cairn("release", "best")
    cairn("wait", "e", stray)
    assert (cairn.get("best.file"), cairn.path(f"{stray}.out").stat().st_size) == ("1", 9)


def test_a_drained_worker_finishes_its_job_and_exits(cairn):
    cairn.server()
    worker = cairn.worker("--name", "w", "--cpus", 2)
    cairn("submit", cairn.experiment({"a": GATED, "after": copy_of("$a.out")}))
    cairn.await_file("starts")
    cairn("worker", "drain", "w")
    cairn.write("go", "")
    assert worker.wait(60) == 0
    assert cairn.states() == {"a": "done", "after": "ready"}
    eventually(lambda: "no worker is connected" in cairn.says("why", "after"))


def test_a_rerun_spares_other_experiments(cairn):
    source = command('cat "$T/source" > out', outputs=OUT)
    cairn.write("source", "one")
    cairn("run", cairn.experiment({"a": source, "long": copy_of("$a.out")}, name="big"))
    cairn("run", cairn.experiment({"a": source}, name="toy"))
    cairn.write("source", "two")
    cairn("rerun", "toy")
    cairn("run", "toy.yaml")
    assert (cairn.get("long.out"), stale(cairn)) == ("one", ["long"])


def test_a_job_that_resumed_across_a_different_rebuild_is_stale(cairn):
    run = f"""[ -n "$CAIRN_RESUME" ] && exec cp "$CAIRN_RESUME" out
cp "$IN" state; {emit("resume", path="state")}; exit 1"""
    jobs = {
        "a": command('cat "$T/source" > out', outputs=OUT),
        "b": command(run, env={"IN": "$a.out"}, outputs=OUT),
    }
    cairn.write("source", "one")
    cairn("run", cairn.experiment(jobs), status=1)
    cairn.write("source", "two")
    cairn("rerun", "--alone", "a")
    cairn("run", "e.yaml")
    assert (cairn.get("b.out"), stale(cairn)) == ("one", ["b"])
    cairn("doctor", "--rebuild")
    cairn("run", "e.yaml")
    assert (cairn.get("b.out"), stale(cairn)) == ("one", ["b"])


def test_cancel_takes_a_name_for_the_job_before_the_experiment(cairn):
    cairn(
        "submit", cairn.experiment({"train": command("true"), "other": command(":")}, name="train")
    )
    cairn("cancel", "train")
    assert cairn.states() == {"train": "cancelled", "other": "ready"}


@pytest.mark.parametrize("home", ["train", "e"])
def test_rerun_takes_a_name_for_the_sweep_before_the_experiment(cairn, home):
    sweep = command("true", env={"N": "$n"}) | {"for": {"n": [1, 2]}}
    other = {"other": command('echo >> "$T/starts"')}
    cairn("run", cairn.experiment(other, name="train"))
    cairn("run", cairn.experiment(other | {"train": sweep}, name=home))
    assert "was taken for the job" in cairn.says("rerun", "train")
    assert cairn.states(home + "/") == {
        "other": "done",
        "train[n=1]": "ready",
        "train[n=2]": "ready",
    }


def test_forget_stops_what_an_earlier_submission_left_running(cairn):
    cairn.server(), cairn.worker()
    run = f'echo $$ > "$T/pid.new"; mv "$T/pid.new" "$T/pid"; {until_exists("never")}'
    cairn("submit", cairn.experiment({"a": command(run)}))
    pid = int(cairn.await_file("pid").read_text())
    assert "left running" in cairn.says("submit", cairn.experiment({"b": command("true")}))
    cairn("forget", "e")
    assert not is_alive(pid)


def test_forget_does_not_follow_a_users_link(cairn):
    cairn("run", cairn.experiment({"a": command("true")}))
    precious = cairn.write("corpus/precious", "")
    precious.chmod(0o444)
    (cairn.home / "results/e/corpus").symlink_to(precious.parent)
    cairn("forget", "e")
    assert precious.exists() and not (cairn.home / "results/e/a").exists()


def test_gc_spares_an_earlier_attempt_that_a_result_links_to(cairn):
    jobs = {
        "a": command("echo $CAIRN_ATTEMPT > out", outputs=OUT),
        "b": command('mkdir out; ln -s "$IN" out/link', env={"IN": "$a.out"}, outputs=OUT),
    }
    cairn("run", cairn.experiment(jobs))
    for _ in range(2):
        cairn("rerun", "--alone", "a")
        cairn("run", "e.yaml")
    removed = [item["path"] for item in cairn.json("gc", "--apply")["garbage"]]
    assert [path.rpartition("/")[2] for path in removed] == ["attempt-2"]
    assert (cairn.path("b.out") / "link").read_text() == "1\n"


def test_an_emptied_provenance_file_is_written_again(cairn):
    cairn("run", cairn.experiment({"a": command("true")}))
    provenance = cairn.home / "results/e/a/provenance.json"
    provenance.write_text("")
    cairn("run", "e.yaml")
    assert json.loads(provenance.read_text())["kind"] == "command"


def test_a_large_sweep_is_found_in_the_store_after_a_rebuild(cairn):
    """So many jobs make the server list the store, in place of asking for each."""
    sweep = command("true", env={"N": "$n"})
    cairn("run", cairn.experiment({"a": sweep | {"for": {"n": list(range(5990, 6000))}}}))
    cairn("doctor", "--rebuild")
    file = cairn.experiment({"a": sweep | {"for": {"n": list(range(6000))}}})
    assert cairn.json("plan", file, "--summary")["counts"]["done"] == 10
