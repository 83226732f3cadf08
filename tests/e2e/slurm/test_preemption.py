"""Slurm's signals to the steps of a worker that a batch script has started without srun."""

import shlex
import shutil
import time

import pytest
import slurm_cluster
from harness import command, eventually, until_exists
from scaling import attempts, stand_in


def leaves_at_notice(status=0):
    script = f'trap "exit {status}" TERM USR1; touch "$T/started"; while :; do sleep 0.05; done'
    return {"job": command(["srun", "sh", "-c", f'[ "$CAIRN_ATTEMPT" = 1 ] || exit 0; {script}'])}


def start_by_hand(cairn, slurm, words, *options, **variables):
    settings = [f"{name}={value}" for name, value in (cairn.env | variables).items()]
    script = shlex.join(["exec", "env", *settings, shutil.which("cairn"), *map(str, words)])
    options += ("--partition=preemptible", "--cpus-per-task=4", f"--chdir={cairn.folder}")
    return slurm("sbatch", "--parsable", *options, "--wrap", script).strip()


def give_notice(slurm, allocation, how):
    if how == "preemption":
        slurm("sbatch", "--nodelist=n1", "--cpus-per-task=4", "--output=/dev/null", "--wrap=true")
    else:
        slurm("scancel", f"--signal={how}", allocation)


@pytest.mark.parametrize(("how", "status"), [("preemption", 0), ("TERM", 0), ("USR1", 1)])
def test_a_step_that_leaves_at_a_notice_has_neither_finished_nor_failed(cairn, slurm, how, status):
    cairn("submit", cairn.experiment(leaves_at_notice(status)))
    # The signal of `sbatch --signal` comes near the allocation's end, and a preemption at any time.
    now = int(time.time())
    late = {"SLURM_JOB_START_TIME": now - 36000, "SLURM_JOB_END_TIME": now + 3600}
    allocation = start_by_hand(cairn, slurm, ["worker"], **({} if how == "preemption" else late))
    cairn.await_file("started")
    give_notice(slurm, allocation, how)
    assert eventually(lambda: attempts(cairn, "job")[0].get("outcome")) == "preempted"
    eventually(lambda: not slurm.queue(), "the worker to leave")
    assert len(attempts(cairn, "job")) == 1


def test_nor_has_such_a_step_finished_under_cairn_run(cairn, login_node):
    allocation = start_by_hand(cairn, login_node, ["run", cairn.experiment(leaves_at_notice())])
    cairn.await_file("started")
    give_notice(login_node, allocation, "USR1")
    eventually(lambda: not login_node.queue(), "the run to end")
    assert cairn.outcomes("job") == ["worker_lost", "succeeded"]


def test_nor_under_a_run_that_shares_the_worker_of_one_outside_its_allocation(cairn, login_node):
    waits = {"waits": command(f'touch "$T/serving"; {until_exists("never")}')}
    cairn.start("run", "--cpus=2", cairn.experiment(waits, name="first"))
    cairn.await_file("serving")
    allocation = start_by_hand(cairn, login_node, ["run", cairn.experiment(leaves_at_notice())])
    cairn.await_file("started")
    give_notice(login_node, allocation, "USR1")
    eventually(lambda: not login_node.queue(), "the second run to end")
    assert cairn.outcomes("e/job") == ["worker_lost", "succeeded"]


def test_a_job_that_ends_its_own_sentinel_fails_in_the_end_and_costs_no_worker(cairn, slurm):
    ends_it = """
    srun true
    case $CAIRN_ATTEMPT in
      1) kill -TERM $(cat "$T/sentinel") ;;
      2) kill -KILL $(cat "$T/sentinel") ;;
      *) scancel --signal=USR1 $SLURM_JOB_ID ;;
    esac
    while squeue --steps --format=%j | grep sentinel; do sleep 0.05; done
    """
    cairn("submit", cairn.experiment({"job": command(ends_it)}))
    notes = 'case "$*" in *cairn-sentinel*) echo $$ > "$T/sentinel";; esac; exec $REAL "$@"'
    allocation = start_by_hand(cairn, slurm, ["worker"], **stand_in(cairn, "srun", notes))
    cairn("wait", status=1, timeout=120)
    assert cairn.outcomes("job") == ["worker_lost"] * 10
    said = cairn.says("why", "job")
    assert "with scancel or by killing every srun" in said
    assert "start the worker with srun" in said
    assert allocation in slurm.queue("RUNNING")


def test_a_signal_that_ends_a_starting_sentinel_does_not_fail_the_job(cairn, slurm):
    first_hangs = (
        """[ -e "$T/starting" ] || exec $REAL sh -c 'touch "$T/starting"; exec sleep 60'"""
    )
    slow = stand_in(cairn, "srun", f'{first_hangs}; exec $REAL "$@"')
    srun = shutil.which("srun", path=slurm_cluster.PATH)
    cairn("submit", cairn.experiment({"job": command([srun, "true"])}))
    allocation = start_by_hand(cairn, slurm, ["worker"], **slow)
    cairn.await_file("starting")
    give_notice(slurm, allocation, "TERM")
    cairn("wait", timeout=60)
    assert cairn.outcomes("job") == ["succeeded"]


@pytest.mark.parametrize("how", ["preemption", "stop"])
def test_nor_does_an_allocation_that_is_ending_and_starts_no_sentinel(cairn, slurm, how):
    refuses = {
        "preemption": f'touch "$T/starting"; {until_exists("refuse")}; exit 1',
        "stop": "(sleep 0.1; kill $PPID) >/dev/null 2>&1 & exit 1",
    }[how]
    srun = shutil.which("srun", path=slurm_cluster.PATH)
    cairn("submit", cairn.experiment({"job": command([srun, "true"])}))
    allocation = start_by_hand(cairn, slurm, ["worker"], **stand_in(cairn, "srun", refuses))
    if how == "preemption":
        cairn.await_file("starting")
        give_notice(slurm, allocation, how)
        asks = ["squeue", "--noheader", f"--jobs={allocation}", "--Format=PreemptTime"]
        eventually(lambda: slurm(*asks)[0].isdigit(), "the preemption")
        cairn.write("refuse", "")
    eventually(lambda: not slurm.queue(), "the worker to leave")
    assert cairn.outcomes("job") == ["preempted"]


def test_only_a_job_with_steps_gets_a_sentinel_and_that_takes_nothing_from_them(cairn, slurm):
    everything = "--exclusive --immediate=10 --cpus-per-task=4 --mem=1G --gres=gpu:2"
    steps = 'squeue --noheader --steps --format=%j > "$T/steps"'
    jobs = {
        "plain": command("true"),
        "steps": command(f"unset SLURM_OVERLAP; srun {everything} {steps}; srun true"),
    }
    cairn("submit", cairn.experiment(jobs))
    counting = stand_in(cairn, "srun", 'echo "$*" >> "$T/calls"; exec $REAL "$@"')
    options = ["--mem=1G", "--gres=gpu:2"]
    start_by_hand(cairn, slurm, ["worker"], *options, CUDA_VISIBLE_DEVICES="", **counting)
    cairn("wait", timeout=60)
    assert [cairn.outcomes(job) for job in jobs] == [["succeeded"]] * 2
    assert sum("cairn-sentinel" in call for call in cairn.lines("calls")) == 1
    assert "cairn-sentinel" in cairn.lines("steps")
    eventually(lambda: "sentinel" not in slurm("squeue", "--steps", "--format=%j"), "its end")
    assert not list(cairn.home.glob("store/*/*/*.srun"))


@pytest.mark.parametrize("cause", ["No such file", "no more steps"])
def test_no_step_starts_without_its_sentinel(cairn, slurm, cause):
    srun = shutil.which("srun", path=slurm_cluster.PATH)
    cairn(
        "submit",
        cairn.experiment({"job": command([srun, "/bin/touch", cairn.folder.as_posix() + "/ran"])}),
    )
    refusing = stand_in(cairn, "srun", "echo no more steps >&2; exit 1")
    variables = {"PATH": "/nowhere"} if cause == "No such file" else refusing
    start_by_hand(cairn, slurm, ["worker"], **variables)
    cairn("wait", status=1)
    (attempt,) = attempts(cairn, "job")
    assert cause in attempt["message"]
    assert "start the worker with srun" in attempt["message"]
    assert not (cairn.folder / "ran").exists()


def test_a_batch_script_that_a_job_submits_waits_for_no_sentinel(cairn, slurm):
    script = 'until [ -e "$T/go" ]; do sleep 0.05; done; srun touch "$T/ran"'
    submits = ["sbatch", "--nodelist=n2", "--partition=main", "--chdir=/", "--output=/dev/null"]
    cairn("submit", cairn.experiment({"job": command([*submits, "--wrap", script])}))
    start_by_hand(cairn, slurm, ["worker"])
    cairn("wait", timeout=60)
    cairn.write("go", "")
    cairn.await_file("ran")
