"""Workers with limited time, and the scaler's settings. ../slurm has the real thing."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from harness import command, emit, eventually, until_exists

SAVES_WHEN_WARNED = f"""
[ -z "$CAIRN_RESUME" ] || exec cp "$CAIRN_RESUME" out
save() {{ echo saved > state; {emit("resume", path="state")}; exit 0; }}
trap save TERM
echo $$ > "$T/started"
while :; do sleep 0.05; done
"""


def test_a_worker_offers_only_what_slurm_granted(cairn, nvml):
    granted = {"SLURM_JOB_ID": "77", "SLURM_CPUS_ON_NODE": "3", "SLURM_MEM_PER_CPU": "100"}
    granted |= {"SLURM_JOB_END_TIME": str(int(time.time()) + 3600), "SLURMD_NODENAME": "n5"}
    cairn.env.pop("CUDA_VISIBLE_DEVICES", None)
    cairn.server()
    cairn.worker(env=granted | nvml)
    (worker,) = cairn.json("worker", "list")["workers"]
    assert (worker["name"], worker["allocation"]) == ("n5-77", "77")
    has = worker["resources"]
    assert (has["cpu"], has["memory_bytes"], has.get("gpus", [])) == (3, 300 << 20, [])
    assert 3400 < worker["seconds_left"] < 3590
    cairn("submit", cairn.experiment({"long": command("true", needs={"time": "2h"})}))
    assert "left (give needs.min_time" in cairn.says("why", "long")


def test_a_job_is_warned_before_the_end_and_goes_on_without_a_retry(cairn):
    cairn.server()
    cairn("submit", cairn.experiment({"job": command(SAVES_WHEN_WARNED, outputs={"out": "out"})}))
    assert cairn.worker("--time-left", "66s", "--grace", "60s").wait(timeout=50) == 0
    assert cairn.worker("--idle", "0.2s").wait(timeout=50) == 0
    assert cairn.get("job.out") == "saved"
    assert cairn.outcomes("job") == ["preempted", "succeeded"]


def test_a_job_that_is_signalled_before_its_worker_has_not_failed(cairn):
    cairn.server()
    worker = cairn.worker(env={"SLURM_JOB_ID": "1"})
    job = f'echo $$ > "$T/pid.new"; mv "$T/pid.new" "$T/pid"; {until_exists("never")}'
    cairn("submit", cairn.experiment({"job": command(job)}))
    os.kill(int(cairn.await_file("pid").read_text()), signal.SIGTERM)
    time.sleep(0.1)
    worker.terminate()
    assert worker.wait() == 0
    assert cairn.outcomes("job") == ["preempted"]


@pytest.mark.parametrize("in_slurm", [True, False])
def test_a_job_that_leaves_just_before_its_run_is_signalled_has_not_finished(cairn, in_slurm):
    # Slurm may signal the job first. Elsewhere the supervisor's signal tells what is coming.
    age, variables = (2.5, {"SLURM_JOB_ID": "1"}) if in_slurm else (0, {})
    job = f'trap "exit 0" TERM; sleep {age}; echo $PPID $$ > "$T/pids"; {until_exists("never")}'
    run = cairn.start("run", cairn.experiment({"job": command(job)}), env=variables)
    supervisor, shell = map(int, eventually(lambda: cairn.lines("pids"))[0].split())
    for pid in [shell] if in_slurm else [supervisor, shell]:
        os.kill(pid, signal.SIGTERM)
    while Path(f"/proc/{shell}").exists():
        time.sleep(0.002)
    time.sleep(0.03)
    run.terminate()
    run.wait()
    assert cairn.outcomes("job") == ["preempted"]


def test_a_program_under_a_shell_keeps_its_grace_when_all_are_signalled(cairn):
    cairn.write("slow.sh", SAVES_WHEN_WARNED.replace("echo saved", "sleep 3; echo saved"))
    job = command('echo $PPID $$ > "$T/pids"; sh "$T/slow.sh"; true', outputs={"out": "out"})
    cairn.server()
    worker = cairn.worker("--grace", "60s", env={"SLURM_JOB_ID": "1"})
    cairn("submit", cairn.experiment({"job": job}))
    eventually(lambda: cairn.lines("started"))
    supervisor, shell = map(int, cairn.lines("pids")[0].split())
    for pid in (supervisor, shell):
        os.kill(pid, signal.SIGTERM)
    eventually(lambda: not Path(f"/proc/{shell}").exists())
    worker.terminate()
    worker.wait()
    assert list(cairn.home.glob("store/*/*/attempt-1.kept/*/state"))


@pytest.mark.parametrize(("saves", "outcome"), [(True, "preempted"), (False, "error")])
def test_a_job_that_saves_and_interrupts_itself_goes_on_elsewhere(cairn, saves, outcome):
    save = f"echo > state; {emit('resume', path='state')}" if saves else "true"
    cairn.server()
    worker = cairn.worker(env={"SLURM_JOB_ID": "1"})
    cairn("submit", cairn.experiment({"job": command(f"{save}; kill -INT 0")}))
    if saves:
        assert worker.wait(timeout=50) == 0
    cairn.await_state("job", "ready" if saves else "failed")
    assert cairn.outcomes("job") == [outcome]


def test_a_worker_on_demand_does_not_wait_for_ever(cairn):
    assert "found no server for 0.3s" in cairn.says("worker", "--idle", "0.3s", status=1)
    assert "leaves jobs no time" in cairn.says("worker", "--time-left", "5s", status=1)


@pytest.fixture
def without_slurm(cairn, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/cairn").symlink_to(shutil.which("cairn"))
    cairn.env["PATH"] = str(tmp_path / "bin")


@pytest.mark.usefixtures("without_slurm")
def test_a_dry_run_prints_the_batch_script(cairn):
    needs = {"cpu": 4, "mem": "20G", "gpu": 2, "nodes": 3, "labels": ["fast"]}
    cairn("submit", cairn.experiment({"big": command("true", needs=needs)}))
    cairn.write(
        ".cairn/site.yaml",
        """
        slurm:
          account: speech
          sbatch: [--qos=long, "--comment=it's mine"]
          pools:
            gpu: {partition: "a,b", gpu: 4, gres: "gpu:a100", time: 1-12:00:00, labels: [fast],
                  wrapper: [apptainer, exec, --nv, my image.sif], setup: module load cuda}
        """,
    )
    result = cairn("scale", "slurm", "--dry-run")
    options = ["nodes=3", "cpus-per-task=4", "mem=20680M", "gres=gpu:a100:2", "time=36:00:00"]
    options += ["partition=a,b", "account=speech", "qos=long", 'comment="it\'s mine"']
    assert {f"#SBATCH --{option}" for option in options} < set(result.stdout.splitlines())
    for text in ("module load cuda", "apptainer exec --nv 'my image.sif'", "--label=fast"):
        assert text in result.stdout
    assert "1 x 3 nodes of 4 cpu, 20G, 2 GPU in pool gpu, for e/big" in result.stderr
    assert "squeue is not on PATH" in cairn.says("scale", "slurm", status=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slurm: {partiton: a}", "did you mean 'partition'"),
        ("slurm: {mem: 64}", "mem: "),
        ("slurm: {time: 1m}", "raise time or lower grace"),
        ("slurm: {cpu: 0}", "cpu must be a whole number from 1"),
        ("slurm: {sbatch: [-p, gpu]}", "--NAME=VALUE, not '-p'"),
        ("slurm: {sbatch: --mem=4G}", "--mem is the scaler's to choose"),
        ("slurm: {mem_option: cpu}", "one of mem, mem-per-cpu, mem-per-gpu, none"),
        ("slurm: {clusters: all}", "give each cluster's name"),
        ("slurm: {server: {gpu: 1}}", "'gpu'"),
        ("slurm: {server: {time: 1h, handover: 1h}}", "lower handover"),
        ('slurm: {account: "a\\n#SBATCH --exclusive"}', "one line"),
        ("slurm: {wrapper: run $HOME/image}", "no shell reads wrapper"),
        ("slurm: {pools: {a b: {}}}", "name a pool with"),
        ("slurm: {pools: [a]}", "pools must be a map"),
        ("format: 2", "reads format 1"),
    ],
)
def test_a_mistake_in_the_settings_is_named_with_its_line(cairn, text, message):
    cairn.write(".cairn/site.yaml", f"# Our cluster\n{text}\n")
    said = cairn.says("scale", "slurm", "--dry-run", status=2)
    assert "site.yaml:2: " in said
    assert message in said


def test_a_time_limit_does_not_grow_beyond_what_workers_have(cairn):
    cairn.server()
    run = f'[ "$CAIRN_ATTEMPT" = 2 ] || {until_exists("never")}'
    cairn("submit", cairn.experiment({"job": command(run, needs={"time": "3s"}, retries=1)}))
    for _ in range(2):
        cairn.worker("--time-left", "9.8s", "--grace", "1s", "--idle", "0.5s").wait(timeout=50)
    assert cairn.outcomes("job") == ["out_of_time", "succeeded"]
