"""What the server says, as plain Python objects."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal, TypeAlias, cast

from ._errors import UsageError, printable, suggest

# A protobuf message that is to be sent, as a dict of its fields.
Message: TypeAlias = dict[str, Any]

State: TypeAlias = Literal[
    "new", "waiting", "ready", "running", "done", "failed", "blocked", "cancelled", "held"
]
PlotFormat: TypeAlias = Literal["svg", "png", "text"]
TableFormat: TypeAlias = Literal["text", "markdown", "csv", "latex"]


def enum_word(message: Any, field: str) -> str:
    """An enum's value, as the command line's JSON spells it; empty for one that is not known."""
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    number = getattr(message, field)
    prefix = values[0].name.removesuffix("UNSPECIFIED")
    return values[number].name.removeprefix(prefix).lower() if number and number in values else ""


@dataclass(frozen=True)
class Progress:
    """How far a running job says that it is: `done` of `total`, counted in `unit`."""

    done: float
    total: float
    """It is 0 if the job does not know."""
    unit: str
    seconds_left: float | None
    message: str


@dataclass(frozen=True)
class Usage:
    """How well a job uses its hardware. A figure is None if the job does not report it."""

    gpu_utilization: float | None = None
    """The share of the time in which its GPUs were busy, from 0 to 1."""
    gpu_memory_bytes: int | None = None
    data_wait: float | None = None
    """The share of the time in which it waited for data, from 0 to 1."""
    audio_hours_per_hour: float | None = None


@dataclass(frozen=True)
class JobStatus:
    """One job, as `cairn status` lists it."""

    experiment: str
    name: str
    id: str
    kind: str
    state: State
    attempts: int
    """How often it was started."""
    stale: bool
    """Whether it is done, but its code or its inputs have changed since."""
    detail: str
    """Why it failed or is stale; in a plan, why it would run."""
    progress: Progress | None
    latest: Mapping[str, float]
    """The newest point of its curves."""
    values: Mapping[str, Any]
    """The values that it reported, once it is done."""
    warning: str = field(default="", kw_only=True)
    """What seems amiss with a running job, such as a GPU that sits idle."""

    @property
    def address(self) -> str:
        """Its name as the command line takes it, or its id if it has no name any more."""
        return f"{self.experiment}/{self.name}" if self.name else self.id


@dataclass(frozen=True)
class Status:
    """The state of some jobs. `status["train[size=128]"]` is one of them.

    The status that `submit` returns has the counts, but no list of jobs.
    """

    counts: Mapping[State, int]
    jobs: Sequence[JobStatus]
    notes: Sequence[str]

    def __getitem__(self, name: str) -> JobStatus:
        for job in self.jobs:
            if name in (job.name, job.address):
                return job
        raise UsageError(f"there is no job '{name}'; {suggest(name, (j.name for j in self.jobs))}")

    def __str__(self) -> str:
        width = max((len(job.name) for job in self.jobs), default=0)
        lines = [
            f"{job.name:{width}}  {'stale' if job.stale else job.state:9}  "
            f"{job.detail or job.warning}".rstrip()
            for job in self.jobs
        ]
        return printable("\n".join([*lines, describe_counts(self.counts)]))


@dataclass(frozen=True)
class Python:
    """A Python that an attempt ran."""

    interpreter: Path
    version: str
    packages: Mapping[str, str]
    """The version of each package, by its name."""


@dataclass(frozen=True)
class Software:
    """What an attempt ran in. `type`, `path` and `digest` are its environment's, if any."""

    type: str
    """One of "venv", "conda" and "image"."""
    path: Path | None
    digest: str
    pythons: Sequence[Python]
    conda_packages: Mapping[str, str]


@dataclass(frozen=True)
class Attempt:
    """One run of a job. A job that is retried or preempted has several."""

    number: int
    outcome: str
    """How it ended, such as "succeeded" or "out_of_memory". It is empty while it runs."""
    message: str
    """Why it failed."""
    workers: Sequence[str]
    """The worker of each node."""
    started: datetime
    seconds: float
    cpu_seconds: float
    peak_memory_bytes: int
    path: Path
    """The working folder of its rank 0."""
    usage: Usage = Usage()
    """The latest that it reported."""
    sources: Sequence[Path] = ()
    """Your own files that it ran."""
    software: Software | None = None


@dataclass(frozen=True)
class Output:
    """What a job has made: a file or folder at `path`, or else a `value`."""

    path: Path | None
    """It is None for a value."""
    value: Any
    digest: str
    """The SHA-256 of its content."""
    size_bytes: int
    removed: bool
    """Whether its files have been deleted since."""


@dataclass(frozen=True)
class JobInfo(JobStatus):
    """All that is known of one job, as `cairn info` shows it."""

    names: Sequence[str]
    """Each `experiment/job` that stands for it."""
    params: Mapping[str, Any]
    history: Sequence[Attempt]
    """Its attempts."""
    outputs: Mapping[str, Output]
    log_tail: str
    """The end of its log, if it has failed."""
    canonical_form: str
    """The text whose SHA-256 is its id."""
    usage: Usage = Usage()
    """That of its last attempt."""
    software: Software | None = None
    """What its result was made in, or else what its last attempt ran in."""


@dataclass(frozen=True)
class Curve:
    """The points that a job has logged under one name: a value for each step."""

    steps: Sequence[int]
    values: Sequence[float]


@dataclass(frozen=True, repr=False)
class Plot:
    """A picture of curves. A notebook shows it, and one in the format "text" can be printed."""

    format: PlotFormat
    data: bytes

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it to a file. An ending of .svg or .png must be that of its format."""
        ending = Path(path).suffix.lower()[1:]
        if ending in ("svg", "png") and ending != self.format:
            raise UsageError(f'this plot is not {ending.upper()}; ask for format="{ending}"')
        Path(path).write_bytes(self.data)

    def __repr__(self) -> str:
        return self.data.decode() if self.format == "text" else f"<cairn.Plot in {self.format}>"

    def _repr_svg_(self) -> str | None:
        return self.data.decode() if self.format == "svg" else None

    def _repr_png_(self) -> bytes | None:
        return self.data if self.format == "png" else None


@dataclass(frozen=True, repr=False)
class Table:
    """Jobs' values by their labels. Print it, or give its `rows` to `pandas.DataFrame`."""

    label_columns: Sequence[str]
    value_columns: Sequence[str]
    rows: Sequence[Mapping[str, Any]]
    """Each has its labels as text, its values, and a "state".

    A value that is not there is None. The state is that of the row's jobs, or "stale".
    """
    partial: Sequence[Sequence[str]]
    """For each row, the columns that hold only the latest point of a job that is not done."""
    constants: Mapping[str, str]
    """The labels that all rows share."""
    text: str
    stale: Sequence[Sequence[str]] = ()
    """For each row, the columns that are out of date."""

    def __repr__(self) -> str:
        return self.text


def describe_counts(counts: Mapping[State, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in counts.items()) or "no jobs"


def read_counts(counts: Iterable[Any]) -> dict[State, int]:
    return {cast(State, enum_word(entry, "state")): entry.count for entry in counts}


def _read_progress(progress: Any) -> Progress:
    left = progress.seconds_left if progress.HasField("seconds_left") else None
    return Progress(progress.done, progress.total, progress.unit, left, progress.message)


def _read_usage(usage: Any) -> Usage:
    known = vars(Usage())
    return Usage(
        **{field.name: value for field, value in usage.ListFields() if field.name in known}
    )


def read_job(job: Any) -> JobStatus:
    return JobStatus(
        experiment=job.experiment,
        name=job.name,
        id=job.id,
        kind=job.kind,
        state=cast(State, enum_word(job, "state")),
        attempts=job.attempts,
        stale=job.stale,
        detail=job.detail,
        progress=_read_progress(job.progress) if job.HasField("progress") else None,
        latest={point.curve: point.value for point in job.latest},
        values={output.name: json.loads(output.json) for output in job.values},
        warning=job.warning,
    )


def read_status(pieces: Sequence[Any]) -> Status:
    first = pieces[0]
    jobs = [read_job(job) for piece in pieces for job in getattr(piece, "jobs", ())]
    notes = [*first.notes, *filter(None, [getattr(first, "alarm", "")])]
    return Status(read_counts(first.counts), jobs, notes)


def read_output(output: Any) -> Output:
    path = Path(output.path) if output.path else None
    value = json.loads(output.json) if output.json else None
    return Output(path, value, output.digest, output.size_bytes, output.removed)


def _read_software(owner: Any) -> Software | None:
    if not owner.HasField("software"):
        return None
    software = owner.software
    pythons = [
        Python(Path(python.interpreter), python.version, dict(sorted(python.packages.items())))
        for python in software.pythons
    ]
    path = Path(software.path) if software.path else None
    conda_packages = dict(sorted(software.conda_packages.items()))
    return Software(software.type, path, software.digest, pythons, conda_packages)


def _read_attempt(attempt: Any) -> Attempt:
    return Attempt(
        number=attempt.number,
        outcome=enum_word(attempt, "outcome"),
        message=attempt.message,
        workers=list(attempt.workers),
        started=datetime.fromtimestamp(attempt.started_unix_seconds, timezone.utc),
        seconds=attempt.seconds,
        cpu_seconds=attempt.cpu_seconds,
        peak_memory_bytes=attempt.peak_memory_bytes,
        path=Path(attempt.path),
        usage=_read_usage(attempt.usage),
        sources=[Path(file.path) for file in attempt.sources],
        software=_read_software(attempt),
    )


def read_info(reply: Any) -> JobInfo:
    outputs = {output.name: read_output(output) for output in reply.outputs}
    summary = vars(read_job(reply.summary)) | {
        "latest": {point.curve: point.value for point in reply.latest},
        "values": {name: output.value for name, output in outputs.items() if output.path is None},
    }
    return JobInfo(
        **summary,
        names=list(reply.names),
        params=json.loads(reply.params_json),
        history=[_read_attempt(attempt) for attempt in reply.attempts],
        outputs=outputs,
        log_tail=reply.log_tail,
        canonical_form=reply.canonical_form,
        usage=_read_usage(reply.usage),
        software=_read_software(reply),
    )


def read_curves(reply: Any) -> dict[str, dict[str, Curve]]:
    return {
        read_job(one.job).address: {
            c.name: Curve(list(c.steps), list(c.values)) for c in one.curves
        }
        for one in reply.jobs
    }


def read_table(reply: Any) -> Table:
    labels, values = list(reply.label_columns), list(reply.value_columns)
    # A value may have the name of an axis, as a swept rate that is also reported.
    values = [f"{name} (value)" if name in labels else name for name in values]
    state = "state (job)" if "state" in labels + values else "state"
    columns = [*labels, *values, state]
    rows, partial, stale = [], [], []
    for row in reply.rows:
        cells = [json.loads(cell.json) if cell.json else None for cell in row.cells]
        stale.append([name for name, cell in zip(values, row.cells, strict=True) if cell.stale])
        word = (
            "stale" if stale[-1] and enum_word(row, "state") == "done" else enum_word(row, "state")
        )
        rows.append(dict(zip(columns, [*row.labels, *cells, word], strict=True)))
        partial.append([name for name, cell in zip(values, row.cells, strict=True) if cell.partial])
    constants = {label.axis: label.value for label in reply.constants}
    return Table(labels, values, rows, partial, constants, reply.text, stale)
