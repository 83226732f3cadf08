"""cairn's server as the queue that a Sisyphus engine needs.

Each submission is an experiment, whose name holds a digest of the task's folder and name. So the
server alone knows what is queued, and a manager that is restarted finds it there.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import re
import secrets
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .._client import submission
from .._errors import UsageError
from .._experiment import Experiment
from .._replies import JobInfo, JobStatus, read_counts, read_info, read_status
from .._server.connection import Connection, Use

_NAME = re.compile(r"sis\..*\.([0-9a-f]{12})-[0-9a-f]{6}")
_ELEMENT = re.compile(r".*\[id=(\d+)\]")
_UNFINISHED = ["JOB_STATE_READY", "JOB_STATE_RUNNING", "JOB_STATE_HELD", "JOB_STATE_FAILED"]
# So many finished submissions stay in `cairn status`.
_KEPT = 1000


def task_key(job_folder: str, task: str) -> str:
    return hashlib.sha256(os.fsencode(f"{os.path.realpath(job_folder)}/{task}")).hexdigest()[:12]


def submission_name(title: str, key: str) -> str:
    return f"sis.{re.sub(r'[^A-Za-z0-9_.-]', '_', title)[-150:]}.{key}-{secrets.token_hex(3)}"


def _identify(job: JobStatus) -> tuple[str, int] | None:
    name, element = _NAME.fullmatch(job.experiment), _ELEMENT.fullmatch(job.name)
    return (name[1], int(element[1])) if name and element else None


class Queue:
    """For any thread. Without a server every call blocks, since a guess would run tasks twice."""

    def __init__(self, home: Path | None) -> None:
        self._connection = Connection(home, patience=math.inf)
        self._lock = threading.RLock()
        self._unfinished: dict[tuple[str, int], list[JobStatus]] | None = None
        self._submitted = 0

    def _ask(self, name: str, **fields: Any) -> list[Any]:
        return self._connection.call(lambda channel: channel.ask(name, **fields), Use.WAIT)

    def _note(self, jobs: Iterable[JobStatus]) -> None:
        for job in jobs:
            if self._unfinished is not None and (element := _identify(job)):
                self._unfinished.setdefault(element, []).append(job)

    def invalidate(self) -> None:
        with self._lock:
            self._unfinished = None

    def unfinished(self, key: str, element: int) -> list[JobStatus]:
        """Its jobs that wait, run or have failed, from one query since the last `invalidate`."""
        with self._lock:
            if self._unfinished is None:
                jobs = read_status(self._ask("GetStatus", states=_UNFINISHED)).jobs
                self._unfinished = {}
                self._note(jobs)
            return list(self._unfinished.get((key, element), ()))

    def submit(self, experiment: Experiment) -> None:
        requests = submission(experiment)
        self._connection.call(lambda channel: list(channel.stream("Submit", requests)), Use.WAIT)
        with self._lock:
            self._note(read_status(self._ask("GetStatus", targets=[experiment._target])).jobs)
            self._submitted += 1
            if self._submitted % _KEPT == 0:
                self.forget_old()

    def info(self, address: str) -> JobInfo | None:
        try:
            return read_info(self._ask("GetJob", job=address)[0])
        except UsageError:  # It was forgotten.
            return None

    def forget_superseded(self, key: str, elements: Sequence[int]) -> None:
        """Drops earlier failures of these, unless another element still needs that submission."""
        earlier = {job.experiment for element in elements for job in self.unfinished(key, element)}
        again = {(key, element) for element in elements}
        for name in earlier:
            try:
                jobs = read_status(self._ask("GetStatus", targets=[f"{name}/"])).jobs
            except UsageError:
                continue
            if all(
                j.state == "done" or (j.state == "failed" and _identify(j) in again) for j in jobs
            ):
                self._forget([name])

    def forget_old(self) -> None:
        if read_status(self._ask("GetStatus", summary=True)).counts.get("done", 0) <= _KEPT:
            return
        latest_first = self._ask("ListExperiments")[0].experiments
        ours = [one for one in latest_first if _NAME.fullmatch(one.name)]
        self._forget([one.name for one in ours if set(read_counts(one.counts)) == {"done"}][_KEPT:])

    def _forget(self, names: Sequence[str]) -> None:
        if names:
            with contextlib.suppress(UsageError):  # Someone else was quicker.
                self._ask("Steer", action="ACTION_FORGET", targets=[f"{name}/" for name in names])
