"""A real preemption, of a worker that a batch script has started without srun."""

import shlex

from harness import command, eventually
from scaling import attempts, stand_in

LEAVES_AT_NOTICE = 'trap "exit 0" TERM; touch "$T/started"; while :; do sleep 0.05; done'


def start_by_hand(cairn, slurm, words, **variables):
    settings = [f"{name}={value}" for name, value in (cairn.env | variables).items()]
    script = shlex.join(["exec", "env", *settings, "cairn", *map(str, words)])
    options = ["--partition=preemptible", "--cpus-per-task=4", f"--chdir={cairn.folder}"]
    slurm("sbatch", *options, "--wrap", script)


def preempt(slurm):
    slurm("sbatch", "--nodelist=n1", "--cpus-per-task=4", "--output=/dev/null", "--wrap", "true")


def test_a_step_that_leaves_at_a_notice_which_its_worker_missed_has_not_finished(cairn, slurm):
    cairn("submit", cairn.experiment({"job": command(["srun", "sh", "-c", LEAVES_AT_NOTICE])}))
    start_by_hand(cairn, slurm, ["worker"])
    cairn.await_file("started")
    preempt(slurm)
    assert eventually(lambda: attempts(cairn, "job")[0].get("outcome")) == "preempted"
    eventually(lambda: not slurm.queue(), "the worker to leave")
    assert len(attempts(cairn, "job")) == 1


def test_slurm_is_asked_only_about_jobs_that_ran_a_step(cairn, slurm):
    jobs = {"plain": command("true"), "step": command("srun true")}
    cairn("submit", cairn.experiment(jobs))
    counting = stand_in(cairn, "squeue", 'echo >> "$T/asked"; exec $REAL "$@"')
    start_by_hand(cairn, slurm, ["worker"], **counting)
    cairn("wait", timeout=60)
    assert [cairn.outcomes(job) for job in jobs] == [["succeeded"]] * 2
    assert len(cairn.lines("asked")) == 1
    assert not list(cairn.home.glob("store/*/*/*.srun"))


def test_nor_has_such_a_step_finished_under_cairn_run(cairn, login_node):
    file = cairn.experiment({"job": command(["srun", "sh", "-c", LEAVES_AT_NOTICE])})
    start_by_hand(cairn, login_node, ["run", file])
    cairn.await_file("started")
    preempt(login_node)
    assert eventually(lambda: attempts(cairn, "job")[0].get("outcome")) == "preempted"
