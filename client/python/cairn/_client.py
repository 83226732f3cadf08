"""Submits experiments, and looks at and steers their jobs."""

from __future__ import annotations

import atexit
import os
import secrets
import sys
import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, get_args

from . import _replies
from ._arguments import listed
from ._costs import UsageReport, read_usage_report
from ._errors import Error, JobsFailed, Unavailable, UsageError, printable, suggest, warn
from ._monitor import Monitor
from ._replies import Curve, JobInfo, Message, Plot, PlotFormat, State, Status, Table, TableFormat
from ._server.connection import Connection, NeedsServer, Use
from ._server.endpoint import locate_workspace

if TYPE_CHECKING:
    from ._server.channel import Channel

_FAILURES_SHOWN = 3


class Submittable(Protocol):
    """What a client needs of an `Experiment`."""

    name: str

    def _pieces(self) -> Iterator[Message]:
        """The graph, in as many messages as it takes."""


def _enum(prefix: str, word: str, choices: Any) -> str:
    if word not in get_args(choices):
        raise UsageError(f"unknown choice '{word}'; {suggest(word, get_args(choices))}")
    return f"{prefix}_{word.upper()}"


class Client:
    """Talks to the server of a workspace. Jobs and targets are addressed as on the command line.

    `home` is the workspace, which by default is found as the command line finds it. If no server is
    up, `submit` starts one with a worker. That lasts until `wait` has seen all submitted jobs end,
    until `close`, or until this process ends. If a server goes away, the client waits `patience`
    seconds for it to come back.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None, patience: float = 120) -> None:
        self._connection = Connection(None if home is None else Path(home).resolve(), patience)
        # An embedded server runs only what was submitted to it, so its successor needs these again.
        # By experiment: the requests that submitted it, and the address that they went to.
        self._unsettled: dict[str, tuple[list[Message], str]] = {}
        self._flags: list[str] = []

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops this process's server and its jobs, which resume when they are submitted again."""
        atexit.unregister(self.close)
        if self._unsettled and self._connection.own_server is not None:
            warn(f"stopping what is left of {', '.join(self._unsettled)}; wait() lets it finish")
        self._unsettled.clear()
        self._connection.close()

    def _ask(self, name: str, **fields: Any) -> list[Any]:
        return self._connection.call(lambda channel: channel.ask(name, **fields))

    # Running

    def plan(self, experiment: Submittable) -> Status:
        """Tells which jobs `submit` would run, and why. It changes nothing."""
        requests = [{"experiment": piece} for piece in experiment._pieces()]
        pieces = self._connection.call(lambda channel: list(channel.stream("Plan", requests)))
        return _replies.read_status(pieces)

    def submit(
        self,
        experiment: Submittable,
        *,
        cpus: int | None = None,
        gpus: Sequence[int] | None = None,
        mem: str | None = None,
        share_gpus: bool = False,
    ) -> Status:
        """Hands the experiment to the server, and returns once that has recorded it.

        If no server is up, this starts one with a worker. `cpus`, `gpus` and `mem` say what that
        worker offers, and `share_gpus` lets it use cards on which other programs run.
        """
        gpu_list = None if gpus is None else ",".join(map(str, gpus)) or "none"
        sizes = {"cpus": cpus, "gpus": gpu_list, "mem": mem}
        flags = [f"--{name}={size}" for name, size in sizes.items() if size is not None]
        flags += ["--share-gpus"] if share_gpus else []
        requests = submission(experiment)
        before = self._connection.own_server

        def send(channel: Channel) -> Status:
            status = _replies.read_status(_submit(channel, requests))
            self._unsettled.pop(experiment.name, None)
            if channel.endpoint.embedded:
                self._unsettled[experiment.name] = (requests, channel.endpoint.address)
            return status

        try:
            status = self._connection.call(send, Use.RUN, flags)
        except Error:
            self._release()
            raise
        own = self._connection.own_server
        if own is not None and own is not before:
            atexit.register(self.close)
        elif flags and flags != self._flags:
            warn("note: a server is up already, so cpus, gpus, share_gpus and mem do not apply")
        self._flags = flags
        for note in status.notes:
            warn(f"note: {note}")
        return status

    def wait(
        self, *targets: str, timeout: float | None = None, quiet: bool = False, check: bool = True
    ) -> Status:
        """Waits until no job can progress, and shows progress on standard error unless `quiet`.

        Raises TimeoutError after `timeout` seconds. With `check`, it raises JobsFailed unless every
        job is done.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        monitor = Monitor(quiet)

        def watch(channel: Channel) -> None:
            self._hand_over(channel)
            left = None if deadline is None else deadline - time.monotonic()
            for reply in channel.stream("Watch", [{"targets": targets}], left):
                if reply.settled:
                    return monitor.update(reply)
                if self._connection.is_brief(channel):
                    raise NeedsServer("no server is running, so these jobs cannot finish")
                if reply.alarm and self._connection.owns(channel):
                    raise Error(reply.alarm)
                monitor.update(reply)
            raise Unavailable("the server stopped")

        use = Use.RUN if self._unsettled else Use.LOOK
        self._connection.call(watch, use, self._flags, deadline)
        status = self.status(*targets)
        failure = self._describe_failure(status) if check else ""
        self._release()
        if failure:
            raise JobsFailed(failure, status)
        if stale := [job for job in status.jobs if job.stale]:
            more = f", and so are {len(stale) - 1} more" if len(stale) > 1 else ""
            warn(f"{stale[0].name} is stale{more}: {stale[0].detail}")
        return status

    def _hand_over(self, channel: Channel) -> None:
        """Submits again what an embedded server had not finished, if another has replaced it."""
        for name, (requests, address) in list(self._unsettled.items()):
            if channel.endpoint.embedded and address != channel.endpoint.address:
                _submit(channel, requests)
                self._unsettled[name] = (requests, channel.endpoint.address)

    def _release(self) -> None:
        """Ends this process's own server, unless a submitted job can still progress."""

        def is_settled(name: str) -> bool:
            request = {"targets": [f"{name}/"]}
            try:
                reply = self._connection.call(lambda c: next(c.stream("Watch", [request])))
            except UsageError:  # It was forgotten.
                return True
            return bool(reply.settled)

        for name in filter(is_settled, list(self._unsettled)):
            del self._unsettled[name]
        if not self._unsettled:
            self._connection.close(finish=True)

    def _describe_failure(self, status: Status) -> str:
        if set(status.counts) <= {"done"}:
            return ""
        lines = [_replies.describe_counts(status.counts)]
        for job in [job for job in status.jobs if job.state == "failed"][:_FAILURES_SHOWN]:
            tail = self.info(job.address).log_tail.rstrip()
            lines += [f"{job.name} failed: {job.detail}", textwrap.indent(tail, "    ")]
        return printable("\n".join(filter(None, lines)))

    # Looking

    def status(self, *targets: str, states: Sequence[State] = ()) -> Status:
        """The state of the targets' jobs, or of all jobs if there are no targets.

        `states` chooses which jobs are listed. The counts still cover all of them.
        """
        wanted = [_enum("JOB_STATE", state, State) for state in listed(states)]
        pieces = self._ask("GetStatus", targets=targets, states=wanted, with_values=True)
        return _replies.read_status(pieces)

    def experiments(self) -> dict[str, Mapping[State, int]]:
        """How many jobs each experiment has in each state, the latest submission first."""
        reply = self._ask("ListExperiments")[0]
        return {one.name: _replies.read_counts(one.counts) for one in reply.experiments}

    def info(self, job: str) -> JobInfo:
        """All that is known of one job, as `cairn info` shows it."""
        return _replies.read_info(self._ask("GetJob", job=job)[0])

    def why(self, job: str) -> list[str]:
        """The reasons why a job is in its state, a sentence each."""
        return list(self._ask("Explain", job=job)[0].reasons)

    def logs(self, job: str, attempt: int = 0, rank: int | None = None) -> str:
        """A job's log.

        By default it is that of the latest attempt, and of the rank that failed first or else of
        rank 0.
        """
        pieces = self._ask("ReadLog", job=job, attempt=attempt, rank=rank)
        return b"".join(piece.data for piece in pieces).decode(errors="replace")

    def _output(self, address: str, unfinished: bool = False) -> Any:
        [reply] = self._ask("GetOutput", address=address, allow_unfinished=unfinished)
        if reply.output.stale:
            warn(f"{address} is stale: {reply.output.stale}")
        return reply.output

    def get(self, address: str) -> Any:
        """The value at JOB.OUTPUT or JOB.OUTPUT.KEY. For a file or folder, it is the Path."""
        output = _replies.read_output(self._output(address))
        return output.path or output.value

    def path(self, address: str, *, unfinished: bool = False) -> Path:
        """Where the file or folder at JOB.OUTPUT is.

        With `unfinished`, it may also be one that a running job is still writing.
        """
        output = self._output(address, unfinished)
        if not output.path:
            raise UsageError(f"{address} is a value, and has no path; use get()")
        return Path(output.path)

    def read(self, address: str) -> bytes:
        """A file's bytes. They come through the server, so the workspace need not be in sight."""
        self._output(address)
        return b"".join(piece.data for piece in self._ask("ReadOutput", address=address))

    def curves(self, *targets: str) -> dict[str, dict[str, Curve]]:
        """The curves that jobs have reported, by `experiment/job` and then by the curve's name."""
        return _replies.read_curves(self._ask("GetCurves", targets=targets)[0])

    def plot(
        self,
        *targets: str,
        format: PlotFormat = "svg",
        curves: Sequence[str] = (),
        log: bool = False,
        width: int = 0,
        height: int = 0,
    ) -> Plot:
        """Draws the jobs' curves over each other.

        `curves` chooses among them, and `log` makes the vertical axis logarithmic. `width` and
        `height` are in pixels, or for the format "text" in characters.
        """
        [reply] = self._ask(
            "Plot",
            targets=targets,
            format=_enum("PLOT_FORMAT", format, PlotFormat),
            curves=listed(curves),
            log_scale=log,
            width=width,
            height=height,
        )
        return Plot(format, reply.data)

    def table(
        self,
        *targets: str,
        values: Sequence[str] = (),
        maximize: Sequence[str] = (),
        format: TableFormat = "text",
        decimals: int | None = None,
    ) -> Table:
        """A table of the jobs' values, with a row for each set of labels.

        `values` chooses the columns. The lowest number in a column counts as its best, unless the
        column is named in `maximize`.
        """
        [reply] = self._ask(
            "GetTable",
            targets=targets,
            values=listed(values),
            maximize=listed(maximize),
            format=_enum("TABLE_FORMAT", format, TableFormat),
            decimals=decimals,
        )
        return _replies.read_table(reply)

    def usage(
        self,
        *targets: str,
        since: datetime | timedelta | None = None,
        max_jobs: int | None = None,
    ) -> UsageReport:
        """The resources that attempts asked for and used. Without targets, all attempts count.

        `since` is a time, or a duration before now. `max_jobs` lists only the costliest jobs.
        """
        if not isinstance(since, datetime | timedelta | None):
            raise UsageError(f"since takes a datetime or a timedelta, not {since!r}")
        pieces = self._ask(
            "GetUsage",
            targets=targets,
            since_unix_seconds=since.timestamp() if isinstance(since, datetime) else None,
            last_seconds=since.total_seconds() if isinstance(since, timedelta) else None,
            max_jobs=max_jobs,
        )
        return read_usage_report(pieces)

    # Steering

    def retry(self, *targets: str) -> int:
        """Gives failed and cancelled jobs another try, from their saved state. Returns how many."""
        return self._steer("RETRY", targets)

    def rerun(self, *targets: str, alone: bool = False) -> int:
        """Redoes jobs from the start, and all that follows them. Returns how many.

        With `alone`, what follows is only marked as stale, and only if an output changes.
        """
        return self._steer("RERUN_ALONE" if alone else "RERUN", targets)

    def accept(self, *targets: str) -> int:
        """Keeps results that an edit has made stale, or brings them back. Returns how many."""
        return self._steer("ACCEPT", targets)

    def cancel(self, *targets: str) -> int:
        """Stops jobs, unless another experiment wants them too. Returns how many."""
        return self._steer("CANCEL", targets)

    def hold(self, *targets: str) -> int:
        """Keeps jobs from starting. Returns how many."""
        return self._steer("HOLD", targets)

    def release(self, *targets: str) -> int:
        """Lets held jobs start. Returns how many."""
        return self._steer("RELEASE", targets)

    def forget(self, *experiments: str) -> int:
        """Cancels experiments and leaves their files to `cairn gc`. Returns how many jobs."""
        return self._steer("FORGET", experiments)

    def _steer(self, action: str, targets: Sequence[str]) -> int:
        def steer(channel: Channel) -> Any:
            # It must not be repeated, so it is sent only to a server that has just answered.
            channel.ask("ListWorkers")
            try:
                return channel.ask("Steer", action=f"ACTION_{action}", targets=targets)[0]
            except Unavailable as error:
                raise Error(f"{error}; see status() for whether it was done") from None

        reply = self._connection.call(steer)
        for note in reply.notes:
            warn(f"note: {note}")
        return int(reply.affected_count)


def _submit(channel: Channel, requests: list[Message]) -> list[Any]:
    if channel.endpoint.embedded:
        # The server may be another process's, whose PATH and Python our jobs must not get.
        variables = {b"CAIRN_PYTHON": os.fsencode(sys.executable), **os.environb}
        environment = [b"=".join(variable) for variable in variables.items()]
        requests = [requests[0] | {"environment": environment}, *requests[1:]]
    return list(channel.stream("Submit", requests))


def submission(experiment: Submittable) -> list[Message]:
    """The requests that submit it. They carry an id, so that sending them twice does no harm."""
    requests: list[Message] = [{"experiment": piece} for piece in experiment._pieces()]
    requests[0]["request_id"] = secrets.token_hex(16)
    return requests


_default_clients: dict[tuple[object, ...], Client] = {}


def default_client() -> Client:
    """The client that all experiments of a workspace share, and with it one embedded server."""
    key = (os.getpid(), locate_workspace(), os.environ.get("CAIRN_SERVER"))
    if key not in _default_clients:
        _default_clients[key] = Client()
    return _default_clients[key]
