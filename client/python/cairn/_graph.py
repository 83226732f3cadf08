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
    """The resources that a job needs on each node. Sizes and times have a unit: "4G", "2h"."""

    cpu: int
    """How many cores. The default is 1."""
    mem: str
    """A limit on its memory."""
    gpu: float
    """How many cards, or a part of one such as 0.25."""
    gpu_mem: str
    """The least memory that each of its cards must have."""
    nodes: int
    """On how many different workers it runs at once."""
    time: str | timedelta
    """A limit on its running time."""
    min_time: str | timedelta
    """For a job that saves its state as it goes: the least time that a worker must have left."""
    silence: str | timedelta
    """The job is stopped once it has written neither log nor events for this long."""
    labels: Sequence[str]
    """Labels that the worker must have."""
    stage: bool
    """Whether it reads its inputs from copies on its node's own disk."""


@dataclass(frozen=True)
class Environment:
    """A virtual environment, a conda environment or an Apptainer image, with further settings.

    `id` counts in jobs' ids in place of its content. `binds` are further folders to show inside an
    image. If neither is needed, a plain path does the same.
    """

    path: str | os.PathLike[str]
    id: str = ""
    binds: Sequence[str | os.PathLike[str]] = ()


EnvironmentParam: TypeAlias = str | os.PathLike[str] | Environment


class Options(TypedDict, total=False):
    """What every job takes besides its kind's parameters."""

    at: Mapping[str, Label]
    """Its labels. `{"size": 128}` makes the job `train` into `train[size=128]`."""
    over: Sequence[str]
    """The axes whose labels it does not inherit from the jobs that it refers to."""
    needs: Needs
    """Its resources on each node."""
    ranks: int
    """How many processes it has in all. The default is one on each node."""
    retries: int
    """How often it runs again after a failure of its own."""
    priority: int
    """Jobs with a higher one start first."""
    salt: str | int
    """Makes a distinct job of an otherwise equal one."""
    code: Sequence[str | os.PathLike[str]]
    """Files and folders that are copied when it is submitted, and count in its id."""
    version: int
    """A number that counts in its id in place of its code."""
    environment: EnvironmentParam
    """What it runs in, or "none"."""


@dataclass(frozen=True)
class Input:
    """A file or folder that no job makes. `Experiment.input` declares one."""

    path: Path
    id: str = ""
    manifest: bool = False
    stage: bool = False


@dataclass(frozen=True, repr=False, eq=False)
class Reference:
    """Stands for a job's output, which need not exist yet. It can be passed to other jobs."""

    job: Job
    output: str
    key: str = ""

    @property
    def address(self) -> str:
        """Its name as `cairn get` and `cairn path` take it."""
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
        """Where it is. Its job must have made it."""
        return self.job.experiment.client.path(self.address)

    def read(self) -> bytes:
        """A file's bytes. They come through the server, so the workspace need not be in sight."""
        return self.job.experiment.client.read(self.address)


class Value(Reference):
    """A value that a job reports."""

    def __getitem__(self, key: str | int) -> Value:
        """Stands for one entry of a value that is a dict or a list."""
        if self.key:
            raise UsageError(f"{self.address} is an entry already; pass it on whole")
        return replace(self, key=str(key))

    def get(self) -> Any:
        """The value itself. Its job must be done."""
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
        """Its name as the command line takes it: `experiment/job`."""
        return f"{self.experiment.name}/{self.name}"

    def __repr__(self) -> str:
        return f"<cairn.Job {self.address}>"

    def __getitem__(self, output: str) -> Any:
        """The output of that name. An unknown name gives a File, which the server then checks."""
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
        """All that is known of it, as `cairn info` shows it."""
        return self.experiment.client.info(self.address)

    def logs(self, attempt: int = 0, rank: int | None = None) -> str:
        """Its log, by default that of the latest attempt. See `Client.logs`."""
        return self.experiment.client.logs(self.address, attempt, rank)

    def curves(self) -> dict[str, Curve]:
        """The curves that it has reported so far, by name."""
        return self.experiment.client.curves(self.address).get(self.address, {})

    def plot(
        self, *, format: PlotFormat = "svg", curves: Sequence[str] = (), log: bool = False
    ) -> Plot:
        """Draws its curves, as `Client.plot` does."""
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
