"""Slurm's signals to the steps of a worker that a batch script has started without srun."""

import shlex
import shutil

import pytest
import slurm_cluster
from harness import command, eventually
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
    allocation = start_by_hand(cairn, slurm, ["worker"])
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
    assert cairn.outcomes("job") == ["preempted", "succeeded"]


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
