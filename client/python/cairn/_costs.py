"""What `cairn usage` sums, as plain Python objects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from ._replies import enum_word


@dataclass(frozen=True)
class DeviceTime:
    """Time summed over GPUs, or over cpus: two of them for an hour are 7200 seconds."""

    requested_seconds: float
    """What the attempts asked for."""
    measured_seconds: float
    """The part of `requested_seconds` for which the use is known."""
    used_seconds: float | None
    """What was used of `measured_seconds`, or None if nothing was measured."""
    estimated_seconds: float
    """The part of `measured_seconds` for which a job reported the use itself."""
    failed_seconds: float
    """The part of `requested_seconds` that went to failed or lost attempts."""


@dataclass(frozen=True)
class Cost:
    """What some attempts cost. A figure is None if it was not measured or not asked for."""

    attempts: int
    failed_attempts: int
    running_attempts: int
    unreported_attempts: int
    """Those whose end was never reported. They count until they were last known to run."""
    gpu: DeviceTime
    cpu: DeviceTime
    peak_memory_bytes: int | None
    requested_memory_bytes: int | None
    """What the attempt with the highest peak of memory asked for."""
    longest_seconds: float | None
    requested_time_seconds: float | None
    """What the longest attempt asked for."""


@dataclass(frozen=True)
class UsageReport:
    """What `Client.usage` gives. In each mapping, the costliest entry comes first."""

    total: Cost
    """A job that several experiments share counts once here."""
    experiments: Mapping[str, Cost]
    outcomes: Mapping[str, Cost]
    """By how attempts ended: "succeeded", "out_of_memory", "running" and so on."""
    jobs: Mapping[str, Cost]
    """By `experiment/job`."""
    job_count: int
    shared_job_count: int
    adopted_job_count: int
    """How many results were taken from colleagues. Their cost is not known here."""


def _read_fields(message: Any, kind: type[Cost | DeviceTime]) -> dict[str, Any]:
    def is_known(name: str) -> bool:
        return not message.DESCRIPTOR.fields_by_name[name].has_presence or message.HasField(name)

    return {f.name: getattr(message, f.name) if is_known(f.name) else None for f in fields(kind)}


def _read_cost(cost: Any) -> Cost:
    gpu, cpu = (DeviceTime(**_read_fields(time, DeviceTime)) for time in (cost.gpu, cost.cpu))
    return Cost(**_read_fields(cost, Cost) | {"gpu": gpu, "cpu": cpu})


def read_usage_report(pieces: Sequence[Any]) -> UsageReport:
    first = pieces[0]
    jobs = [job for piece in pieces for job in piece.jobs]
    return UsageReport(
        total=_read_cost(first.total),
        experiments={one.name: _read_cost(one.cost) for one in first.experiments},
        outcomes={
            enum_word(one, "outcome") or "running": _read_cost(one.cost) for one in first.outcomes
        },
        jobs={f"{job.experiment}/{job.name}": _read_cost(job.cost) for job in jobs},
        job_count=first.job_count,
        shared_job_count=first.shared_job_count,
        adopted_job_count=first.adopted_job_count,
    )
