"""The methods that Sisyphus calls, in its manager and in its workers."""

from __future__ import annotations

import ast
import collections
import contextlib
import dataclasses
import functools
import json
import logging
import math
import os
import re
import sys
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from .._arguments import listed
from .._experiment import Experiment
from .._graph import Needs
from . import _mpi, _task
from ._queue import Queue, submission_name, task_key

try:
    import sisyphus.global_settings as gs
    from sisyphus.engine import EngineBase
except ModuleNotFoundError as error:
    raise ImportError(
        f"cairn.sisyphus needs rwth-i6/sisyphus, which is not PyPI's package of that name ({error})"
    ) from error

NAME = "cairn"
_DEFAULT_RQMT = {"cpu": 1, "gpu": 0, "mem": 1, "time": 1}
_MINI_TASK_PRIORITY = 100
# What decides which Python, modules and settings a worker finds. The rest may hold secrets.
_PASSED_ON = re.compile("PATH|PYTHONPATH|LD_LIBRARY_PATH|SIS_.*")
_GANG_VARIABLES = ["RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"]
_GANG_VARIABLES += ["MASTER_ADDR", "MASTER_PORT", "PET_MASTER_ADDR", "PET_MASTER_PORT"]
_GANG_VARIABLES += ["PET_NODE_RANK", "GLOO_SOCKET_IFNAME"]


class Engine(EngineBase):  # type: ignore[misc]
    """A Sisyphus engine that runs tasks, mini tasks too, on cairn's workers.

    Return one from `engine()` in settings.py; Sisyphus calls its methods. `default_rqmt` fills in
    what a task does not ask for. `labels` are those that a worker must have, and `mini_task_labels`
    the same for mini tasks. `environment` is added to that of every task. `home` is the workspace,
    by default found as the command line finds it.
    """

    def __init__(
        self,
        default_rqmt: Mapping[str, Any] | None = None,
        *,
        labels: Sequence[str] = (),
        mini_task_labels: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        home: str | os.PathLike[str] | None = None,
    ) -> None:
        # Every worker constructs one too, so nothing here may need the server.
        self._default_rqmt = {**_DEFAULT_RQMT, **(default_rqmt or {})}
        self._labels = listed(labels)
        self._mini_task_labels = listed(mini_task_labels)
        self._environment = dict(environment or {})
        self._queue = Queue(None if home is None else Path(home).resolve())

    # In the manager

    def start_engine(self) -> None:
        """Forgets old finished submissions, so that `cairn status` stays short."""
        self._queue.forget_old()

    def stop_engine(self) -> None:
        """Does nothing, since tasks go on without their manager."""

    def reset_cache(self) -> None:
        """Has the next question about a task go to the server."""
        self._queue.invalidate()

    def get_default_rqmt(self, task: Any) -> dict[str, Any]:
        """The requirements of a task that names none."""
        return dict(self._default_rqmt)

    def submit_call(
        self,
        call: list[str],
        logpath: str,
        rqmt: Mapping[str, Any],
        name: str,
        task_name: str,
        task_ids: Sequence[int],
    ) -> tuple[str, str]:
        """Submits a job for each of the task's ids. Names the engine and the experiment."""
        folder = os.path.dirname(logpath)
        key = task_key(folder, task_name)
        experiment = Experiment(submission_name(os.path.basename(name), key))
        is_mini = rqmt.get("engine") == "short"
        needs = self._needs(rqmt, is_mini)
        passed_on = {name: text for name, text in os.environ.items() if _PASSED_ON.fullmatch(name)}
        for task_id in task_ids:
            element = _task.Element(
                root=os.getcwd(),
                id=task_id,
                nodes=needs["nodes"],
                log=f"{folder}/{gs.JOB_LOG}.{task_name}.{task_id}",
                # It also makes each submission a new job to cairn, which so runs it again.
                record=f"{logpath}/{experiment.name}.{task_id}",
                error=f"{folder}/{gs.STATE_ERROR}.{task_name}.{task_id}",
                finished=[
                    f"{folder}/{gs.STATE_FINISHED}.{task_name}.{task_id}",
                    f"{folder}/{gs.JOB_FINISHED_MARKER}",
                    f"{folder}/{gs.JOB_FINISHED_ARCHIVE}",
                ],
            )
            told = {_task.VARIABLE: json.dumps(dataclasses.asdict(element))}
            experiment.command(
                _job_name(task_name),
                run=[sys.executable, os.path.abspath(_task.__file__), *map(str, call)],
                env={**passed_on, **self._environment, **told},
                at={"id": task_id},
                needs=needs,
                priority=_MINI_TASK_PRIORITY if is_mini else 0,
            )
        self._queue.forget_superseded(key, task_ids)
        self._queue.submit(experiment)
        return NAME, experiment.name

    def _needs(self, rqmt: Mapping[str, Any], is_mini: bool) -> Needs:
        if rqmt.get("sbatch_args"):
            _warn_once("cairn does not pass sbatch_args on; they belong in its own Slurm settings")
        labels = list(self._mini_task_labels if is_mini else self._labels)
        gpus = rqmt.get("gpu") or 0
        needs: Needs = {
            "cpu": max(math.ceil(rqmt.get("cpu") or 1), 1),
            "gpu": max(gpus, 0.01) if 0 < gpus < 1 else math.ceil(gpus),
            "nodes": int(rqmt.get("multi_node_slots") or 1),
            "labels": labels,
        }
        if needs["gpu"] and rqmt.get("gpu_name"):
            labels.append(rqmt["gpu_name"])
        if needs["gpu"] and rqmt.get("gpu_mem"):
            needs["gpu_mem"] = f"{float(rqmt['gpu_mem']):f}G"
        if rqmt.get("min_time"):
            needs["min_time"] = timedelta(hours=rqmt["min_time"])
        # Recipes count on Sisyphus's local engine, which enforces nothing on mini tasks.
        if not is_mini:
            needs["mem"] = f"{rqmt['mem']:f}G"
            needs["time"] = timedelta(hours=rqmt["time"])
        return needs

    def task_state(self, task: Any, task_id: int) -> str:
        """Whether the task runs, waits, could not start or is unknown, in Sisyphus's words."""
        jobs = self._queue.unfinished(task_key(task.path(), task.name()), task_id)
        states = {job.state for job in jobs}
        if "running" in states:
            return str(gs.STATE_RUNNING)
        if states & {"ready", "held"}:
            return str(gs.STATE_QUEUE)
        # A task without a log looks new to Sisyphus, which would submit it for ever.
        for job in jobs:
            record = f"{task.path(gs.JOB_LOG_ENGINE)}/{job.experiment}.{task_id}"
            latest = self.get_submit_history(task)[task_id][-1:]
            is_latest = [entry.get("engine_info") for entry in latest] == [job.experiment]
            if job.state == "failed" and is_latest and not _task.started(record, 0).exists():
                _warn_once(f"{job.address} did not start: {job.detail}; then use `cairn retry`")
                return str(gs.STATE_QUEUE_ERROR)
        return str(gs.STATE_UNKNOWN)

    def get_submit_history(self, task: Any) -> dict[int, list[dict[str, Any]]]:
        """The task's earlier submissions, read anew.

        Sisyphus's own answer may be 30 s old. A task that ran out of memory sooner would then be
        submitted again without more.
        """
        history = collections.defaultdict(list)
        with contextlib.suppress(FileNotFoundError), open(task.path(gs.ENGINE_SUBMIT)) as log:
            whole_lines = [line for line in log if line.endswith("\n")]
            for task_ids, submitted in map(ast.literal_eval, whole_lines):
                for task_id in task_ids:
                    history[task_id].append(submitted)
        return history

    def get_task_termination_info(
        self, task: Any, task_id: int, submit_info: Mapping[str, Any]
    ) -> dict[str, bool]:
        """Tells whether the task ran out of memory or time, so that Sisyphus asks for more."""
        if submit_info.get("engine_name") != NAME:
            return {}
        job = f"{submit_info['engine_info']}/{_job_name(task.name())}[id={task_id}]"
        info = self._queue.info(job)
        outcomes = {attempt.outcome for attempt in info.history} if info else set()
        return dict.fromkeys(outcomes & {"out_of_memory", "out_of_time"}, True)

    # In a worker

    @staticmethod
    def get_task_id(task_id: int | None) -> int:
        """The given id, or else that of the task which this process runs."""
        return _task.Element.current().id if task_id is None else task_id

    def init_worker(self, task: Any) -> None:
        """Prepares a task's process, above all for a task on several nodes."""
        if _task.VARIABLE not in os.environ:  # `sis worker`, by hand.
            return
        element = _task.Element.current()
        if environment := getattr(task._job, "_sis_environment", None):
            environment.keep([_task.VARIABLE, "CUDA_DEVICE_ORDER"])
            environment.keep(_GANG_VARIABLES if element.nodes > 1 else [])
        if element.nodes > 1:
            _finish_together(task, element)
        if _mpi.is_used_by(task._job, element):
            _lead_mpirun(task, element, environment)

    def get_job_node_hostnames(self) -> list[str]:
        """The hosts of the task's nodes, in the order of their ranks."""
        element = _task.Element.current()
        hosts: list[str] = []
        while len(hosts) < element.nodes:
            path = element.started(len(hosts))
            if path.exists() and (line := path.read_text()).endswith("\n"):
                hosts.append(line.strip())
            else:
                time.sleep(0.1)
        return hosts


def _lead_mpirun(task: Any, element: _task.Element, environment: Any) -> None:
    """Node 0 goes on to run the task. The others stay here, and end with it."""
    rank = element.rank
    _mpi.leave_other_launchers()
    if rank == 0:
        names = _mpi.give_hosts(task._job, element)
        if environment:
            environment.keep(names)
        return
    if environment:
        environment.modify_environment()
    # Neither a return, after which Sisyphus would run the task, nor an exception, which one of its
    # threads would outlast.
    try:
        _mpi.serve(element, rank)
        element.returned(rank).touch()
    except Exception:
        logging.exception("could not run mpirun's daemon on this node")
    finally:
        os._exit(0)


def _finish_together(task: Any, element: _task.Element) -> None:
    """Lets the task count as finished only once it has returned on every node.

    All nodes share one marker file, so the first to return would otherwise finish it for the
    others.
    """
    finished = task.finished
    rank = element.rank

    def finished_everywhere(task_id: int | None = None, update: bool | None = None) -> bool:
        if update:
            element.returned(rank).touch()
        if update and rank > 0:
            return False
        # If one of them fails instead, cairn stops this process.
        while update and not all(element.returned(r).exists() for r in range(1, element.nodes)):
            time.sleep(0.1)
        return bool(finished(task_id, update))

    task.finished = finished_everywhere


def _job_name(task_name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", task_name)[:200]


@functools.cache
def _warn_once(message: str) -> None:
    logging.warning("%s", message)
