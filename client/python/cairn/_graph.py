"""What a graph is made of: inputs, jobs, and references to their outputs."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias, TypedDict

from ._client import Client
from ._errors import Place, UsageError, is_ours, suggest
from ._replies import Curve, JobInfo, Plot, PlotFormat

Label: TypeAlias = str | int | float | bool | None


class Needs(TypedDict, total=False):
    """Resources on each node. Sizes and times need their unit, as in "4G" and "2h"."""

    cpu: int
    mem: str
    gpu: float  # Whole cards, or a part of one such as 0.25.
    gpu_mem: str
    nodes: int
    time: str | timedelta
    min_time: str | timedelta
    silence: str | timedelta
    labels: Sequence[str]
    stage: bool


@dataclass(frozen=True)
class Environment:
    """A virtual environment, a conda environment or an Apptainer image, where a path will not do.

    `id` counts in place of its content. `binds` are further folders to show inside an image.
    """

    path: str | os.PathLike[str]
    id: str = ""
    binds: Sequence[str | os.PathLike[str]] = ()


EnvironmentParam: TypeAlias = str | os.PathLike[str] | Environment


class Options(TypedDict, total=False):
    """What every job takes besides its kind's parameters."""

    at: Mapping[str, Label]
    over: Sequence[str]
    needs: Needs
    ranks: int
    retries: int
    priority: int
    salt: str | int
    code: Sequence[str | os.PathLike[str]]
    version: int
    environment: EnvironmentParam


@dataclass(frozen=True)
class Input:
    """A file or folder that no job makes. `Experiment.input` declares one."""

    path: Path
    id: str = ""
    manifest: bool = False
    stage: bool = False


@dataclass(frozen=True, repr=False, eq=False)
class Reference:
    job: Job
    output: str
    key: str = ""

    @property
    def address(self) -> str:
        """As `cairn get` and `cairn path` take it."""
        return f"{self.job.address}.{self.output}{'.' + self.key if self.key else ''}"

    def __repr__(self) -> str:
        return f"<cairn.{type(self).__name__} {self.address}>"

    def _refuse_use(self) -> UsageError:
        return UsageError(
            f"{self.address} is not known until its job has run, so it can only be passed on "
            "whole: as a parameter, an item of `run`, an entry of `env` or a function's argument"
        )

    # Each of these would silently put something else than the output into the graph.
    def __str__(self) -> str:
        raise self._refuse_use()

    def __format__(self, specification: str) -> str:
        raise self._refuse_use()

    def __bool__(self) -> bool:
        raise self._refuse_use()

    def __iter__(self) -> Any:
        raise self._refuse_use()

    def __lt__(self, other: object) -> bool:
        raise self._refuse_use()

    __le__ = __gt__ = __ge__ = __lt__

    def __eq__(self, other: object) -> bool:
        """Whether both are one output. Whether two values are equal is not known yet."""
        if isinstance(other, Reference):
            same = (self.job, self.output, self.key) == (other.job, other.output, other.key)
            if same or not (isinstance(self, Value) and isinstance(other, Value)):
                return same
        raise self._refuse_use()

    def __hash__(self) -> int:
        return hash((self.job, self.output, self.key))


class File(Reference):
    """A file or folder that a job makes."""

    def path(self) -> Path:
        """Where it is, once it is made."""
        return self.job.experiment.client.path(self.address)

    def read(self) -> bytes:
        """A file's bytes, which come through the server."""
        return self.job.experiment.client.read(self.address)


class Value(Reference):
    """A value that a job reports."""

    def __getitem__(self, key: str | int) -> Value:
        """One entry of it."""
        if self.key:
            raise UsageError(f"{self.address} is an entry already; pass it on whole")
        return replace(self, key=str(key))

    def get(self) -> Any:
        """What it is, once its job is done."""
        return self.job.experiment.client.get(self.address)


class Parts(Reference):
    """Files that a job publishes one by one, such as checkpoints."""

    def __getitem__(self, key: str | int) -> File:
        return File(self.job, self.output, str(key))


BoolParam: TypeAlias = bool | Value
IntParam: TypeAlias = int | Value
FloatParam: TypeAlias = float | Value
PathParam: TypeAlias = os.PathLike[str] | Input | File
TextParam: TypeAlias = str | int | float | bool | Value | PathParam


def full_name(name: str, labels: Mapping[str, str]) -> str:
    def escaped(text: str) -> str:
        return text.replace("\\", "\\\\").replace(",", "\\,").replace("]", "\\]")

    inner = ",".join(f"{axis}={escaped(label)}" for axis, label in labels.items())
    return f"{name}[{inner}]" if labels else name


class JobOwner(Protocol):
    """What a job needs of its `Experiment`."""

    name: str

    @property
    def client(self) -> Client:
        """Through it the job's state and outputs are read."""


class Job:
    """A job of an experiment. Its outputs are attributes, and also `job["NAME"]`."""

    kind: ClassVar[str]
    _forms: Mapping[str, type[Reference]]

    def __init__(
        self, experiment: JobOwner, name: str, labels: Mapping[str, str], place: Place
    ) -> None:
        self.experiment = experiment
        self.name = full_name(name, labels)
        self.labels = labels
        self._place = place

    @property
    def address(self) -> str:
        """As the command line takes it."""
        return f"{self.experiment.name}/{self.name}"

    def __repr__(self) -> str:
        return f"<cairn.Job {self.address}>"

    def __getitem__(self, output: str) -> Any:
        """A File, a Value or Parts. What is not known here is a File for the server to check."""
        if not isinstance(output, str):
            raise UsageError(f"{self.name} is one job; its outputs are {', '.join(self._forms)}")
        return self._forms.get(output, File)(self, output)

    def _output(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._forms:
            advice = suggest(name, self._forms)
            raise AttributeError(f"job '{self.name}' has no output '{name}'; {advice}")
        return self[name]

    if not TYPE_CHECKING:  # So that a type checker finds a misspelt output.
        __getattr__ = _output

    def info(self) -> JobInfo:
        return self.experiment.client.info(self.address)

    def logs(self, attempt: int = 0, rank: int | None = None) -> str:
        return self.experiment.client.logs(self.address, attempt, rank)

    def curves(self) -> dict[str, Curve]:
        """What it has reported so far."""
        return self.experiment.client.curves(self.address).get(self.address, {})

    def plot(
        self, *, format: PlotFormat = "svg", curves: Sequence[str] = (), log: bool = False
    ) -> Plot:
        return self.experiment.client.plot(self.address, format=format, curves=curves, log=log)


class DeclaringJob(Job):
    """A job that names its own outputs, under `outputs`, `values` and `parts`."""

    def __getattr__(self, name: str) -> Any:
        return self._output(name)

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        if name in super().__getattribute__("_forms") and not is_ours(sys._getframe(1)):
            warnings.warn(
                f"`.{name}` is the job's own attribute and not its output '{name}'; "
                f'for the output, write job["{name}"]',
                stacklevel=2,
            )
        return found
