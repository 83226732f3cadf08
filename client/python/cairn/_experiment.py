"""Builds a graph of jobs, and hands it to a client."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ._arguments import flag, label_text, listed, text, whole
from ._client import Client, default_client
from ._encoding import encode_fields, encode_needs, refuse_job
from ._errors import Place, UsageError, suggest, user_frame, user_place
from ._function import Call, Function
from ._graph import (
    DeclaringJob,
    Environment,
    EnvironmentParam,
    File,
    Input,
    Job,
    Options,
    Parts,
    PathParam,
    Reference,
    Value,
)
from ._replies import Message, Plot, PlotFormat, Status, Table, TableFormat
from .kinds import FunctionJob, Kinds, SelectJob

if TYPE_CHECKING:
    from typing_extensions import Unpack

J = TypeVar("J", bound=Job)

_JOBS_PER_PIECE = 2000

# While `cairn run` reads a recipe: the experiments that it has made.
collected: list[Experiment] | None = None

# The parameters that hold a FILE:FUNCTION, and their fields for it.
_FUNCTION_FIELDS = {
    "model": "python",
    "transform": "python",
    "loss": "step",
    "optimizer": "factory",
}


class Winner(SelectJob):
    """The job that `argmin` and `argmax` add. Its outputs tell which candidate won."""

    @property
    def file(self) -> File:
        """The winner's entry in `files`."""
        return File(self, "file")


class Experiment(Kinds):
    """A graph of jobs. It has a method for each kind, which adds a job of that kind.

    `name` is by default the name of the calling file, without its ending. Relative paths start at
    that file's folder, or in a notebook at the current one. Jobs that run your own programs do so
    in `environment`, unless they name another, or "none".
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        client: Client | None = None,
        environment: EnvironmentParam | None = None,
    ) -> None:
        file = user_frame().f_globals.get("__file__")
        in_file = file is not None and os.path.isfile(file)
        if name is None and not in_file:
            raise UsageError('give the experiment a name, as in cairn.Experiment("digits")')
        self.name = text(name, "name") if name is not None else Path(str(file)).stem
        self._folder = os.path.dirname(os.path.abspath(str(file))) if in_file else os.getcwd()
        self._in_file = in_file
        # Of a notebook only the folder is known, which is what tells projects apart.
        origin = os.path.join(
            os.path.realpath(self._folder), Path(str(file)).name if in_file else ""
        )
        self._origin = os.fsencode(origin).decode(errors="replace")
        self._place = user_place()
        self._client = client
        self._defaults: Message = {}
        if environment is not None:
            where = {"source": _source(self._place)}
            self._defaults["environment"] = self._environment(environment) | where
        self._inputs: dict[Input, Message] = {}
        self._input_names: set[str] = set()
        self._jobs: dict[str, Job] = {}
        self._specs: dict[str, Message] = {}
        if collected is not None:
            collected.append(self)

    def __repr__(self) -> str:
        return f"<cairn.Experiment {self.name} with {len(self._jobs)} jobs>"

    @property
    def jobs(self) -> Mapping[str, Job]:
        """The jobs that have been added, by their full names, such as `train[size=128]`."""
        return self._jobs

    # Building

    def input(
        self,
        path: str | os.PathLike[str],
        *,
        id: str = "",
        manifest: bool = False,
        stage: bool = False,
    ) -> Input:
        """Declares a file or folder that no job makes, as a pathlib.Path in a parameter does.

        `id` stands in for its content, which is then never read. With `manifest`, the files that
        it lists count too. With `stage`, jobs read it from a copy on their node's own disk.
        """
        declared = Input(
            Path(self._absolute(path)), label_text(id, "id"), bool(manifest), flag(stage, "stage")
        )
        self._name_of(declared)
        return declared

    def add(self, call: Call, name: str | None = None, **options: Unpack[Options]) -> FunctionJob:
        """Makes a job of a call of a `@cairn.function`."""
        if not isinstance(call, Call):
            advice = "call it with its arguments" if isinstance(call, Function) else None
            raise UsageError(
                "add() takes a call of a function, as in add(count(n=1)); "
                + (advice or "decorate that function with @cairn.function")
            )
        merged, params = call._job(options)
        return self._add(FunctionJob, name or params["function"], params, merged)

    def argmin(
        self,
        metrics: Iterable[Value | File],
        name: str = "argmin",
        *,
        files: Iterable[PathParam] | None = None,
        **options: Unpack[Options],
    ) -> Winner:
        """Adds a job that chooses the lowest of the metrics.

        It chooses over the axes in `over`, by default those in which the candidates' labels differ.
        The winner's label is then the output `label["AXIS"]`. `files` has an entry for each metric,
        and the winner's becomes the output `file`.
        """
        return self._choose("min", metrics, name, files, options)

    def argmax(
        self,
        metrics: Iterable[Value | File],
        name: str = "argmax",
        *,
        files: Iterable[PathParam] | None = None,
        **options: Unpack[Options],
    ) -> Winner:
        """Like `argmin`, but chooses the highest."""
        return self._choose("max", metrics, name, files, options)

    def _choose(
        self,
        mode: str,
        metrics: Iterable[Value | File],
        name: str,
        files: Iterable[PathParam] | None,
        options: Options,
    ) -> Winner:
        candidates = list(metrics)
        for i, metric in enumerate(candidates):
            if isinstance(metric, Job):
                raise refuse_job(metric, f"metrics[{i}]")
            if not isinstance(metric, Reference):
                raise UsageError(f"metrics[{i}]: expected a job's output, not {metric!r}")
        labels = [metric.job.labels for metric in candidates]
        over = listed(options.get("over") or _merge(labels)[1])
        if len(candidates) > 1 and not over:
            raise UsageError("the candidates have no labels to tell them apart; give them `at=`")
        for metric in candidates:
            for axis in over:
                if axis not in metric.job.labels:
                    advice = suggest(axis, metric.job.labels)
                    raise UsageError(f"over: '{metric.job.name}' has no axis '{axis}'; {advice}")
        params = {
            "metric": candidates,
            "mode": mode,
            "labels": [{axis: one[axis] for axis in over} for one in labels],
            "files": None if files is None else list(files),
        }
        return self._add(Winner, name, params, {**options, "over": over})

    def _add(self, job_type: type[J], name: str, params: Mapping[str, Any], options: Options) -> J:
        if not isinstance(name, str):
            raise UsageError(f"the first argument names the job; give {name!r} by its keyword")
        for key in options:
            if key not in Options.__annotations__:
                advice = suggest(key, [*params, *Options.__annotations__])
                raise UsageError(f"{job_type.kind} has no parameter '{key}'; {advice}")
        producers: list[Job] = []
        # A server that is older than this package need not know a parameter that is not used.
        defaults = getattr(Kinds, job_type.kind).__kwdefaults__ or {}
        given = {key: value for key, value in params.items() if value is not defaults.get(key)}
        for key, field in _FUNCTION_FIELDS.items():
            if isinstance(given.get(key), Mapping):
                given[key] = self._locate_file(given[key], field, options)
        fields = encode_fields(given, "", lambda value: self._refer(value, producers))
        place = user_place()
        labels = _labels(producers, options)
        job = job_type(self, text(name, "name"), labels, place)
        if isinstance(job, DeclaringJob):
            job._forms = {**job._forms, **_declared_forms(params)}
        elif params.get("hold_out") is not None:
            job._forms = {**job._forms, **_HELD_OUT_FORMS}
        spec = {
            "name": name,
            "labels": [{"axis": axis, "value": label} for axis, label in labels.items()],
            "kind": job.kind,
            "params": fields,
            "source": _source(place),
            **self._settings(options),
        }
        self._check_redefinition(job, spec)
        self._specs[job.name] = spec
        self._jobs[job.name] = job
        return job

    def _check_redefinition(self, job: Job, spec: Message) -> None:
        """Refuses a second job of one name.

        Two cases are allowed: a helper that adds the very same job twice, and a notebook's cell
        that is edited and run again.
        """
        earlier = self._jobs.get(job.name)
        if earlier is None or self._specs[job.name] == spec | {"source": _source(earlier._place)}:
            return
        if self._in_file or earlier._place.file == job._place.file:
            raise UsageError(
                f"there is a job '{job.name}' already, from line {earlier._place.line}; "
                'give this one another name, or labels as in at={"size": 128}'
            )

    def _locate_file(
        self, record: Mapping[str, Any], field: str, options: Options
    ) -> Mapping[str, Any]:
        """Makes the FILE of a FILE:FUNCTION absolute, unless it names a part of `code`."""
        python = record.get(field)
        if not isinstance(python, str) or ".py:" not in python:
            return record
        file, _, function = python.rpartition(":")
        path = self._absolute(file)
        if options.get("code") and not os.path.exists(path):
            return record
        return {**record, field: f"{path}:{function}"}

    def _settings(self, options: Options) -> Message:
        given: Message = {key: value for key, value in options.items() if value is not None}
        message: Message = {}
        limits = {"ranks": 1, "retries": 0, "priority": -(2**31)}
        for key in limits.keys() & given.keys():
            message[key] = whole(given[key], key, limits[key])
        if "version" in given:
            message["version"] = whole(given["version"], "version", 0, 2**63 - 1)
        if "needs" in given:
            message["needs"] = encode_needs(given["needs"])
        if "salt" in given:
            message["salt"] = label_text(given["salt"], "salt")
        if "code" in given:
            message["code"] = list(dict.fromkeys(map(self._absolute, listed(given["code"]))))
        if "environment" in given:
            message["environment"] = self._environment(given["environment"])
        return message

    def _environment(self, given: EnvironmentParam) -> Message:
        if isinstance(given, str) and given == "none":
            return {}
        if isinstance(given, str | os.PathLike):
            given = Environment(given)
        if not isinstance(given, Environment) or given.path == "":
            raise UsageError(
                f'environment: expected a path, a cairn.Environment or "none", not {given!r}'
            )
        return {
            "path": self._absolute(given.path),
            "id": label_text(given.id, "environment: id"),
            "binds": [self._absolute(path) for path in listed(given.binds)],
        }

    def _absolute(self, path: str | os.PathLike[str]) -> str:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"expected a path, not {path!r}")
        return text(str(Path(self._folder, os.path.expanduser(path))), "path")

    def _name_of(self, declared: Input) -> str:
        if declared not in self._inputs:
            name = re.sub(r"[^A-Za-z0-9_]", "_", declared.path.name)[:100] or "root"
            while name in self._input_names:
                name = f"{name}-{len(self._inputs)}"
            self._input_names.add(name)
            self._inputs[declared] = {
                "name": name,
                "path": str(declared.path),
                "id": declared.id,
                "manifest": declared.manifest,
                "source": _source(user_place()),
            } | ({"stage": True} if declared.stage else {})
        return str(self._inputs[declared]["name"])

    def _refer(self, value: Reference | Input | os.PathLike[str], producers: list[Job]) -> Message:
        if not isinstance(value, Reference):
            return {
                "input": self._name_of(value if isinstance(value, Input) else self.input(value))
            }
        if value.job.experiment is not self:
            raise UsageError(
                f"{value.address} is of another Experiment; add its job to this one too, "
                "which runs nothing twice"
            )
        producers.append(value.job)
        return {"output": {"job": value.job.name, "output": value.output, "key": value.key}}

    def _pieces(self) -> Iterator[Message]:
        inputs = list(self._inputs.values())
        yield {"name": self.name, "origin": self._origin, "inputs": inputs, **self._defaults}
        specs = list(self._specs.values())
        for start in range(0, len(specs), _JOBS_PER_PIECE):
            yield {"jobs": specs[start : start + _JOBS_PER_PIECE]}

    # Running and looking: Client's methods, for this experiment

    @property
    def client(self) -> Client:
        """The client that the experiment was given, or else the workspace's shared one."""
        if collected is not None:
            raise UsageError(
                "the command line submits this recipe itself; "
                'put this call under `if __name__ == "__main__":`'
            )
        return self._client or default_client()

    @property
    def _target(self) -> str:
        return f"{self.name}/"  # A job may have the name of its experiment.

    def plan(self) -> Status:
        """Tells which jobs `submit` would run, and why. It changes nothing."""
        return self.client.plan(self)

    def submit(
        self,
        *,
        cpus: int | None = None,
        gpus: Sequence[int] | None = None,
        mem: str | None = None,
        share_gpus: bool = False,
    ) -> Status:
        """Hands the experiment to the server and returns. The arguments are `Client.submit`'s."""
        return self.client.submit(self, cpus=cpus, gpus=gpus, mem=mem, share_gpus=share_gpus)

    def wait(
        self, *, timeout: float | None = None, quiet: bool = False, check: bool = True
    ) -> Status:
        """Waits until none of its jobs can progress. The arguments are `Client.wait`'s."""
        return self.client.wait(self._target, timeout=timeout, quiet=quiet, check=check)

    def run(
        self,
        *,
        cpus: int | None = None,
        gpus: Sequence[int] | None = None,
        mem: str | None = None,
        share_gpus: bool = False,
        quiet: bool = False,
        check: bool = True,
    ) -> Status:
        """Submits and waits. If this process started the server, an interruption stops the jobs."""
        self.submit(cpus=cpus, gpus=gpus, mem=mem, share_gpus=share_gpus)
        try:
            return self.wait(quiet=quiet, check=check)
        except KeyboardInterrupt:
            self.client.close()
            raise

    def status(self) -> Status:
        """The state of each of its jobs."""
        return self.client.status(self._target)

    def _targets(self, jobs: Sequence[str]) -> list[str]:
        return [self._target + job for job in jobs] or [self._target]

    def plot(
        self, *jobs: str, format: PlotFormat = "svg", curves: Sequence[str] = (), log: bool = False
    ) -> Plot:
        """Draws the curves of the named jobs or sweeps, or of all, as `Client.plot` does."""
        return self.client.plot(*self._targets(jobs), format=format, curves=curves, log=log)

    def table(
        self,
        *jobs: str,
        values: Sequence[str] = (),
        maximize: Sequence[str] = (),
        format: TableFormat = "text",
        decimals: int | None = None,
    ) -> Table:
        """A table of the values of the named jobs or sweeps, or of all, as `Client.table` gives."""
        return self.client.table(
            *self._targets(jobs), values=values, maximize=maximize, format=format, decimals=decimals
        )


def _source(place: Place) -> Message:
    return {"file": place.file.encode(errors="replace").decode(), "line": place.line}


def _merge(labels: Iterable[Mapping[str, str]]) -> tuple[dict[str, str], list[str]]:
    """Gives the labels on which no two of the sets disagree, and the axes on which some do."""
    merged: dict[str, str] = {}
    differing: set[str] = set()
    for one in labels:
        differing.update(axis for axis in one if merged.setdefault(axis, one[axis]) != one[axis])
    agreed = {axis: label for axis, label in merged.items() if axis not in differing}
    return agreed, [axis for axis in merged if axis in differing]


def _labels(producers: list[Job], options: Options) -> dict[str, str]:
    labels, differing = _merge(job.labels for job in producers)
    for axis in listed(options.get("over") or ()):
        if labels.pop(axis, None) is None and axis not in differing:
            advice = suggest(axis, [*labels, *differing])
            raise UsageError(f"over: the jobs that it refers to have no axis '{axis}'; {advice}")
    own = options.get("at") or {}
    if not isinstance(own, Mapping):
        raise UsageError('at: expected a dict such as {"size": 128}')
    first = {str(axis): label_text(label, f"at: {axis}") for axis, label in own.items()}
    return first | {axis: label for axis, label in labels.items() if axis not in first}


# As HeldOutOutputs in proto/spec/kinds/corpus.cc has them.
_HELD_OUT_FORMS: dict[str, type[Reference]] = {
    "held_out": File,
    "held_out_utterances": Value,
    "held_out_hours": Value,
    "held_out_speakers": Value,
}


def _declared_forms(params: Mapping[str, Any]) -> dict[str, type[Reference]]:
    forms = {"outputs": File, "values": Value, "parts": Parts}
    named = {name: form for key, form in forms.items() for name in listed(params.get(key) or ())}
    # As OutputNameOf in proto/spec/kinds/returnn.cc names them.
    files = listed(params.get("output_files") or ())
    return named | {re.sub(r"[^\w\x80-\U0010ffff-]", "_", str(file)): File for file in files}
