"""For use inside a job: its parameters, curves, checkpoints, resuming and the preemption notice.

This is the protocol of docs/writing/jobs.md. Outside a job it reports nothing, so that the same
script can be run by hand.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, SupportsFloat, TypeVar

from ._errors import Error, UsageError
from ._replies import Usage
from ._settings import read_like

__all__ = [
    "Info",
    "checkpoint",
    "info",
    "log",
    "param",
    "preempted",
    "progress",
    "publish",
    "resume_path",
    "value",
]

T = TypeVar("T")

_FORMAT = 1
_LONGEST_EVENT = 1 << 20
_preempted = False
_listening = False


@dataclass(frozen=True)
class Info:
    """What a job is told about itself. Outside a job, `id` is empty."""

    id: str = ""
    name: str = ""
    kind: str = ""
    attempt: int = 1
    rank: int = 0
    ranks: int = 1
    params: Mapping[str, Any] = field(default_factory=dict)
    needs: Mapping[str, Any] = field(default_factory=dict)


@functools.cache
def info() -> Info:
    """The id, name, attempt, rank, parameters and needs of the job that this process is in."""
    if not (path := os.environ.get("CAIRN_JOB")):
        return Info()
    file = json.loads(Path(path).read_bytes())
    if file["format"] != _FORMAT:
        raise Error(f"{path} has format {file['format']}; install the wheel of the worker's cairn")
    return Info(**{key: file[key] for key in Info.__dataclass_fields__ if key in file})


def param(name: str, default: T) -> T:
    """An entry of a command's `env`, read as the type of `default`; or else `default`.

    Outside a job it is the environment variable of that name. A `@cairn.function` has its arguments
    instead.
    """
    given = info().params.get("env", {}) if info().id else os.environ
    if name not in given:
        return default
    text = given[name] if isinstance(given[name], str) else json.dumps(given[name])
    return read_like(default, text, name)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's arrays and scalars.
        return value.tolist()
    raise UsageError(f"a {type(value).__name__} is not JSON; write it to a file under `outputs`")


def _emit(*events: Mapping[str, Any]) -> None:
    lines = [json.dumps(event, default=_plain).encode() + b"\n" for event in events]
    if any(len(line) >= _LONGEST_EVENT for line in lines):
        raise UsageError("a value takes at most 1 MiB; write it to a file under `outputs`")
    if path := os.environ.get("CAIRN_EVENTS"):
        with open(path, "ab") as file:
            file.write(b"".join(lines))


def log(
    step: int, values: Mapping[str, SupportsFloat] | None = None, /, **more: SupportsFloat
) -> None:
    """Adds a point to each named curve: `log(epoch, loss=0.3)`. It replaces any at that step."""
    numbers = {**(values or {}), **more}
    # float() of a tensor that needs a gradient would warn.
    floats = {k: float(v.item() if hasattr(v, "item") else v) for k, v in numbers.items()}
    _emit({"event": "metric", "step": int(step), "values": floats})


def progress(
    done: float, total: float = 0, unit: str = "", message: str = "", usage: Usage | None = None
) -> None:
    """Says how far the job is. `unit`, such as "epoch", also labels the steps of its plots."""
    event = {"event": "progress", "done": done, "total": total, "unit": unit, "message": message}
    if usage is not None:
        event["usage"] = {k: float(v) for k, v in vars(usage).items() if v is not None}
    _emit(event)


def value(name: str, value: object) -> None:
    """Reports a value, which is an output once the job has succeeded."""
    _emit({"event": "value", "output": name, "value": value})


def _work_folder() -> Path:
    # The job may have changed its directory. The events are beside the folder that it began in.
    events = os.environ.get("CAIRN_EVENTS", "")
    folder = Path(events.removesuffix(".events"))
    return folder if events and folder.is_dir() else Path.cwd()


def _publication(output: str, path: str | os.PathLike[str]) -> dict[str, Any]:
    inner = os.path.relpath(os.path.realpath(path), os.path.realpath(_work_folder()))
    return {"event": "publish", "output": output, "path": inner}


def publish(output: str, path: str | os.PathLike[str]) -> None:
    """Lets other jobs use a finished file now, as a declared output or as `PART.KEY`."""
    _emit(_publication(output, path))


@contextlib.contextmanager
def checkpoint(
    key: int | str | None = None, *, suffix: str = ".pt", output: str = "checkpoints"
) -> Iterator[Path]:
    """Gives a path to write a file or folder to, which counts only if the block ends well.

    It becomes the next attempt's `resume_path()`. With a `key` it is also kept as
    `checkpoints/KEY.pt`, and is the part `checkpoints.KEY` if the job declares `parts`.
    """
    folder = _work_folder() / output
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".saving-", dir=folder))
    draft = scratch / f"{'state' if key is None else key}{suffix}"
    try:
        yield draft
        if not draft.exists():
            raise UsageError("nothing was written to the path that checkpoint() gave")
        # The worker takes a state a little later, so each needs a name of its own.
        handed_over = key is None and "CAIRN_EVENTS" in os.environ and info().rank == 0
        final = folder / (f"state{scratch.name[7:]}{suffix}" if handed_over else draft.name)
        if final.is_dir():
            final.rename(scratch / "replaced")
        draft.replace(final)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    published = _publication(f"{output}.{key}", final)
    resume = {"event": "resume", "path": published["path"], "move": handed_over}
    is_part = key is not None and output in info().params.get("parts", ())
    _emit(*([published] if is_part else []), resume)


def resume_path() -> Path | None:
    """The last checkpoint of an earlier attempt, or None if there is none to resume from."""
    path = os.environ.get("CAIRN_RESUME")
    return Path(path) if path else None


def preempted() -> bool:
    """Whether the job has been told to stop. If so, it should save a checkpoint and return.

    It is killed once its grace period is over. From the first call of this in the main thread on,
    SIGTERM no longer ends the process.
    """
    global _listening
    if not _listening and threading.current_thread() is threading.main_thread():
        _listening = True
        listener = os.getpid()
        earlier = signal.getsignal(signal.SIGTERM)

        def notice(number: int, frame: Any) -> None:
            global _preempted
            _preempted = True
            if callable(earlier):
                earlier(number, frame)
            elif os.getpid() != listener:  # A pool ends its forked processes this way.
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)

        signal.signal(signal.SIGTERM, notice)
    return _preempted
