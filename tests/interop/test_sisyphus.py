"""Sisyphus's own manager and workers on cairn.sisyphus.Engine.

Sisyphus and i6_core are not on PyPI: put checkouts of rwth-i6/sisyphus and rwth-i6/i6_core on
PYTHONPATH (docs/speech/sisyphus.md).
"""

import importlib.util
import shutil
import socket
import subprocess
import sys
import textwrap
from ast import literal_eval
from pathlib import Path

import pytest
from gpu_driver import Card
from harness import ROOT, eventually


def folder_of(package, member):
    spec = importlib.util.find_spec(package)
    folders = map(Path, (spec and spec.submodule_search_locations) or ())
    return next((folder for folder in folders if (folder / member).exists()), None)


pytestmark = pytest.mark.skipif(
    not folder_of("sisyphus", "engine.py"), reason="rwth-i6/sisyphus is not on PYTHONPATH"
)

SETTINGS = """
def engine():
    from cairn.sisyphus import Engine
    from sisyphus.engine import EngineSelector
    return {engine}

WAIT_PERIOD_JOB_FS_SYNC = WAIT_PERIOD_JOB_CLEANUP = WAIT_PERIOD_MTIME_OF_INPUTS = 0
WAIT_PERIOD_CACHE = PLOGGING_UPDATE_FILE_PERIOD = 0
WAIT_PERIOD_BETWEEN_CHECKS = 0.3
USE_VERBOSE_TRACEBACK = JOB_AUTO_CLEANUP = False
DEFAULT_ENVIRONMENT_KEEP.add("T")
"""
# Sisyphus remembers a task's state for a fixed ten seconds, which would be most of each test.
HASTE = """
import sisyphus.task
state = sisyphus.task.Task.state
sisyphus.task.Task.state = lambda task, engine, id=None, force=False: state(task, engine, id, True)
"""
JOBS = """
import os, subprocess, sys, time
from pathlib import Path
from sisyphus import Job, Task, gs

def note(name, text=""):
    with open(Path(os.environ["T"], name), "a") as file:
        print(text, file=file)

def wait_for(name):
    while not Path(os.environ["T"], name).exists():
        time.sleep(0.05)
"""


class Setup:
    def __init__(self, cairn):
        self.cairn = cairn

    def write(self, jobs, config, engine="Engine()"):
        (self.cairn.folder / "work").mkdir()
        self.cairn.write("settings.py", SETTINGS.format(engine=engine))
        self.cairn.write("recipe/jobs.py", JOBS + textwrap.dedent(jobs))
        header = HASTE + "from sisyphus import tk\nfrom jobs import *\n"
        self.cairn.write("config.py", header + textwrap.dedent(config))

    def manager(self, prefix=()):
        log = self.cairn.folder / f"manager-{len(self.cairn.started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "sisyphus", "manager", "-r", "config.py"],
                cwd=self.cairn.folder,
                env=self.cairn.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        process.log = log
        self.cairn.started.append(process)
        return process

    def await_output(self, name, timeout=120):
        path = self.cairn.folder / "output" / name
        eventually(path.exists, f"Sisyphus's output {name}", timeout)
        return path

    def job_folder(self, job):
        [folder] = self.cairn.folder.glob(f"work/**/{job}.*/job.save")
        return folder.parent

    def submissions(self, job, task):
        lines = (self.job_folder(job) / f"submit_log.{task}").read_text().splitlines()
        return list(map(literal_eval, lines))

    def jobs(self):
        return self.cairn.json("status")["jobs"]


@pytest.fixture
def setup(cairn):
    return Setup(cairn)


@pytest.fixture
def cluster(cairn):
    return cairn.server(), cairn.worker("--cpus", 4, "--name", "first", "--address", "127.0.0.1")


ARRAY = """
class Squares(Job):
    def __init__(self):
        self.out = self.output_path("sum")

    def tasks(self):
        rqmt = {"cpu": 2, "mem": "512M", "time": 0.5, "gpu": 1, "gpu_name": "a100"}
        yield Task("square", rqmt=rqmt, args=[[1], [2], [3]])
        yield Task("add", mini_task=True)

    def square(self, n):
        note("ran", f"{n} on GPU {os.environ['CUDA_VISIBLE_DEVICES']}")
        print("squaring", n)
        wait_for("go")
        Path(f"{n}.txt").write_text(str(n * n))

    def add(self):
        total = sum(int(path.read_text()) for path in Path().glob("*.txt"))
        Path(self.out.get_path()).write_text(str(total))
"""


def test_arrays_and_mini_tasks_run_once_through_restarts_of_manager_and_server(
    cairn, setup, driver
):
    driver.install(*(Card() for _ in range(6)))  # Tasks get their number, and not their UUID.
    setup.write(
        ARRAY, "tk.register_output('sum', Squares().out)", "Engine(mini_task_labels=['head'])"
    )
    manager = setup.manager()
    eventually(lambda: "start `cairn server`" in manager.log.read_text(), "the manager's advice")
    server = cairn.server()
    cairn.worker("--cpus", 4, "--gpus", "5", "--label", "a100", env=driver.env)
    cairn.worker("--cpus", 1, "--name", "head", "--label", "head")
    cairn.await_file("ran")
    assert sorted(job["state"] for job in setup.jobs()) == ["ready", "ready", "running"]
    needs = cairn.json("info", "square[id=2]")["needs"]
    assert (needs["cpu"], needs["memory_bytes"], needs["time_seconds"]) == (2, 512 << 20, 1800)

    for process in (manager, server):
        process.kill()
        process.wait()
    manager = setup.manager()
    cairn.server()
    eventually(
        lambda: "running(1)" in manager.log.read_text() or "queue(1)" in manager.log.read_text()
    )
    cairn.write("go", "")
    assert setup.await_output("sum").read_text() == "14"
    assert sorted(cairn.lines("ran")) == [f"{n} on GPU 5" for n in (1, 2, 3)]
    assert len(setup.submissions("Squares", "square")) == 1
    cairn("wait")
    assert [job["state"] for job in setup.jobs()] == ["done"] * 4
    assert cairn.json("info", "add[id=1]")["attempts"][0]["workers"] == ["head"]
    assert "squaring 2" in (setup.job_folder("Squares") / "log.square.2").read_text()
    assert "squaring 2" in cairn.says("logs", "square[id=2]")

    assert manager.wait(60) == 0
    subprocess.run(["rm", "-r", setup.job_folder("Squares")], check=True)
    assert setup.manager().wait(120) == 0
    assert len(cairn.lines("ran")) == 6


def test_a_task_that_raises_fails_here_too_and_runs_again_when_cleared(cairn, setup, cluster):
    jobs = """
        class Fragile(Job):
            def __init__(self):
                self.out = self.output_path("out")
            def tasks(self):
                yield Task("run")
            def run(self):
                Path(self.out.get_path()).write_text(Path(os.environ["T"], "mended").read_text())
        """
    inside_a_selector = "EngineSelector({'long': Engine()}, 'long')"
    setup.write(jobs, "tk.register_output('out', Fragile().out)", inside_a_selector)
    setup.manager().wait(60)
    [failed] = eventually(lambda: [job for job in setup.jobs() if job["state"] == "failed"])
    assert "error.run.1" in failed["detail"]
    assert "FileNotFoundError" in cairn.says("logs", failed["id"])
    cairn.write("mended", "fine")
    for name in ("log.run.1", "error.run.1"):
        (setup.job_folder("Fragile") / name).unlink()
    setup.manager()
    assert setup.await_output("out").read_text() == "fine"
    cairn("wait")
    assert [job["state"] for job in setup.jobs()] == ["done"]


def test_memory_grows_after_it_ran_out(cairn, setup, cluster):
    jobs = """
        class Hungry(Job):
            def __init__(self):
                self.out = self.output_path("out")
            def tasks(self):
                yield Task("run", resume="run", rqmt={"mem": 0.5})
            def run(self):
                held = b"x" * (600 << 20)
                time.sleep(1)
                Path(self.out.get_path()).touch()
        """
    setup.write(jobs, "tk.register_output('out', Hungry().out)")
    setup.manager()
    setup.await_output("out")
    assert [rqmt["mem"] for _, rqmt in setup.submissions("Hungry", "run")] == [0.5, 1]


def test_only_sisyphus_repeats_a_task_whose_worker_went_away(cairn, setup, cluster):
    jobs = """
        class Slow(Job):
            def __init__(self, resume):
                self.resume, self.out = resume, self.output_path("out")
            def tasks(self):
                yield Task("run", resume=self.resume)
            def run(self):
                note("ran", self.resume)
                wait_for("go")
                Path(self.out.get_path()).touch()
        """
    setup.write(jobs, "for r in ('run', None): tk.register_output(str(r), Slow(r).out)")
    manager = setup.manager()
    eventually(lambda: len(cairn.lines("ran")) == 2)
    cluster[1].terminate()
    cluster[1].wait()
    cairn.write("go", "")
    cairn.worker()
    setup.await_output("run")
    eventually(lambda: "interrupted_not_resumable" in manager.log.read_text())
    assert sorted(cairn.lines("ran")) == ["None", "run", "run"]


def test_a_task_that_cannot_start_is_not_submitted_for_ever(cairn, setup, cluster):
    setup.write(
        ARRAY.replace('"gpu": 1', '"gpu": 0'),
        "tk.register_output('sum', Squares().out)",
        "Engine(environment={'PYTHONHOME': '/absent'})",
    )
    manager = setup.manager()
    eventually(lambda: "queue_error(1)" in manager.log.read_text())
    assert "did not start" in manager.log.read_text()
    assert len(setup.submissions("Squares", "square")) == 1


def test_torchrun_meets_across_nodes_and_the_task_ends_with_its_last(cairn, setup, cluster):
    cairn.worker("--name", "second", "--address", "127.0.0.1")
    cairn.write(
        "rank.py",
        "import torch, torch.distributed as d\nd.init_process_group('gloo')\n"
        "total = torch.tensor(d.get_rank() + 1)\nd.all_reduce(total)\n"
        "open(f'total{d.get_rank()}', 'w').write(str(total.item()))\nd.destroy_process_group()",
    )
    jobs = """
        class Gang(Job):
            def __init__(self):
                self.out = self.output_path("out")
                self.set_env("GLOO_SOCKET_IFNAME", "lo")
            def tasks(self):
                yield Task("run", rqmt={"multi_node_slots": 2, "mem": 4})
            def run(self):
                torchrun = ["-mtorch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
                subprocess.check_call([sys.executable, *torchrun, os.environ["T"] + "/rank.py"])
                note("returning", os.environ["RANK"])
                if os.environ["RANK"] == "1":
                    wait_for("go")
                    hosts = gs.active_engine.get_job_node_hostnames()
                    Path(self.out.get_path()).write_text(str(hosts))
        """
    setup.write(jobs, "tk.register_output('out', Gang().out)")
    manager = setup.manager()
    eventually(lambda: len(cairn.lines("returning")) == 2, "both ranks", 180)
    folder = setup.job_folder("Gang")
    assert [(folder / f"work/total{rank}").read_text() for rank in (0, 1)] == ["3", "3"]
    with pytest.raises(subprocess.TimeoutExpired):
        manager.wait(2)
    assert not (folder / "finished.run.1").exists()
    cairn.write("go", "")
    assert setup.await_output("out").read_text() == str([socket.gethostname()] * 2)
    cairn("wait")


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_mpirun_is_started_once_and_finds_each_node(cairn, setup, two_hosts):
    cairn.server("--listen", "10.77.0.1", prefix=two_hosts[0])
    for name, host in zip(("first", "second"), two_hosts, strict=True):
        cairn.worker("--name", name, prefix=host, env={"WORKER": name, "SLURM_JOBID": "1"})
    jobs = f"""
        class Launching(Job):
            def __init__(self, nodes):
                self.nodes, self.out = nodes, self.output_path("out")
                self.distributed_launch_cmd, self.horovod_num_processes = "mpirun", 4
                self._sis_environment.keep(["WORKER", "SLURM_JOBID"])
            def tasks(self):
                yield Task("run", rqmt={{"multi_node_slots": self.nodes}})
            def run(self):
                note("ran", self.nodes)
                line = [{shutil.which("mpirun")!r}, "--allow-run-as-root", "-np", "4"]
                line += ["--bind-to", "none", "--map-by", "slot", "sh", "-c"]
                line += ["echo $OMPI_COMM_WORLD_RANK $WORKER $OMP_NUM_THREADS$RANK"]
                os.environ["OMP_NUM_THREADS"] = "3"
                for _ in range(2):
                    said = subprocess.check_output(line)
                Path(self.out.get_path()).write_bytes(said)
        """
    config = "for n in (1, 2): tk.register_output(str(n), Launching(n).out)"
    setup.write(jobs, config, "EngineSelector({'long': Engine()}, 'long')")
    setup.manager(two_hosts[0])
    for nodes in (1, 2):
        lines = sorted(map(str.split, setup.await_output(str(nodes)).read_text().splitlines()))
        ranks, names, threads = zip(*lines, strict=True)
        assert (ranks, threads) == (tuple("0123"), tuple("3333"))
        assert (names[0], names[2], len(set(names))) == (names[1], names[3], nodes)
    assert cairn.start("wait", prefix=two_hosts[0]).wait(60) == 0
    assert sorted(cairn.lines("ran")) == ["1", "2"]


@pytest.mark.skipif(not folder_of("i6_core", "returnn"), reason="i6_core is not on PYTHONPATH")
def test_i6_core_trains_and_picks_the_best_checkpoint_through_a_restart(cairn, setup, cluster):
    import torch

    script = "from returnn.__main__ import main\nif __name__ == '__main__':\n    main()"
    cairn.write("root/rnn.py", script)
    data = str(ROOT / "tests/data/returnn-files/hdf/dataset_writer.hdf")
    model = f"""
import os, time, torch
import returnn.frontend as rf

def get_model(**_):
    return torch.nn.ModuleDict({{"output": torch.nn.Linear(5, 4)}})

def train_step(*, model, extern_data, **_):
    context = rf.get_run_ctx()
    while context.epoch == 3 and not os.path.exists({str(cairn.folder / "go")!r}):
        time.sleep(0.1)
    logits = model.output(extern_data["data"].raw_tensor)
    classes = extern_data["classes"].raw_tensor
    context.mark_as_loss(torch.nn.functional.cross_entropy(logits.mT, classes.long()), "ce")
"""
    config = f"""
        from i6_core.returnn.config import ReturnnConfig
        from i6_core.returnn.training import GetBestPtCheckpointJob, ReturnnTrainingJob
        data = dict({{"class": "HDFDataset"}}, files=[{data!r}], cache_byte_size=0)
        settings = dict(
            backend="torch", behavior_version=21, train=data, dev=data, batch_size=1000,
            extern_data=dict(data=dict(dim=5), classes=dict(dim=4, sparse=True)), learning_rate=0.1,
            optimizer={{"class": "adam"}}, torch_dataloader_opts=dict(num_workers=0),
        )
        train = ReturnnTrainingJob(
            ReturnnConfig(settings, python_epilog={model!r}), device="cpu", num_epochs=4,
            cpu_rqmt=1, returnn_python_exe=tk.Path(sys.executable),
            returnn_root=tk.Path(os.path.abspath("root")),
        )
        best = GetBestPtCheckpointJob(train.out_model_dir, train.out_learning_rates, "dev_loss_ce")
        tk.register_output("best.pt", best.out_checkpoint.path)
        tk.register_output("epoch", best.out_epoch)
        """
    cairn.env["PATH"] += f":{Path(sys.executable).parent}"  # i6_core formats its config with black.
    setup.write("", config)
    manager = setup.manager()
    second = "work/**/epoch.002.pt"
    eventually(lambda: any(cairn.folder.glob(second)) or manager.poll() is not None, second, 240)
    assert manager.poll() is None
    manager.kill()
    manager.wait()
    manager = setup.manager()
    eventually(lambda: "running(1)" in manager.log.read_text())
    cairn.write("go", "")
    best = torch.load(setup.await_output("best.pt", 240))
    assert best["epoch"] == int(setup.await_output("epoch").read_text())
    assert len(setup.submissions("ReturnnTrainingJob", "run")) == 1
    cairn("wait")
    tasks = sorted((job["name"], job["attempts"]) for job in setup.jobs())
    assert tasks == [(f"{name}[id=1]", 1) for name in ("create_files", "plot", "run", "run")]
