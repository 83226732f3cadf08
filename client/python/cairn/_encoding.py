"""From a recipe's Python values to the messages of graph.proto, as plain dicts."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypeAlias

from ._arguments import flag, label_text, listed, scalar_text, text, whole
from ._errors import UsageError, suggest
from ._graph import Input, Job, Needs, Reference
from ._replies import Message

# Gives the message for an input, a path or an output.
Refer: TypeAlias = Callable[[Any], Message]

_DEEPEST = 30
_NUMBER = r"(\d+\.?\d*|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def refuse_job(job: Job, where: str) -> UsageError:
    outputs = ", ".join(f".{name}" for name in job._forms) or "it declares none"
    return UsageError(f"{where}: give an output of '{job.name}' ({outputs}), not the job itself")


def encode(value: object, where: str, refer: Refer, depth: int = 0) -> Message:
    if isinstance(value, str):
        return {"text": text(value, where)}
    if value is None:
        return {}
    if isinstance(value, Reference | Input | os.PathLike):
        return refer(value)
    if (plain := scalar_text(value)) is not None:
        return {"plain": plain}
    if depth > _DEEPEST:
        raise UsageError(f"{where}: is nested more than {_DEEPEST} levels deep")
    if isinstance(value, Mapping):
        return {"map": encode_fields(value, f"{where}.", refer, depth + 1)}
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        items = [encode(item, f"{where}[{i}]", refer, depth + 1) for i, item in enumerate(value)]
        return {"list": {"items": items}}
    if isinstance(value, Job):
        raise refuse_job(value, where)
    raise UsageError(
        f"{where}: a parameter cannot be a {type(value).__name__}; "
        "give text, a number, a list, a dict, a pathlib.Path or a job's output"
    )


def encode_fields(fields: Mapping[Any, Any], prefix: str, refer: Refer, depth: int = 0) -> Message:
    encoded = []
    for key, value in fields.items():
        name = text(key, prefix) if isinstance(key, str) else scalar_text(key)
        if name is None:
            raise UsageError(f"{prefix[:-1]}: a key is text or a number, not {key!r}")
        encoded.append({"name": name, "value": encode(value, prefix + name, refer, depth)})
    return {"fields": encoded}


def _bytes(size: object, where: str) -> int:
    found = re.fullmatch(rf"\s*{_NUMBER}\s*(b|[kmgt](?:i?b)?)", str(size).lower())
    count = round(float(found[1]) * 1024 ** "bkmgt".index(found[2][0])) if found else -1
    if not 0 <= count < 2**56:
        raise UsageError(f'{where}: {size!r} is not a size; write it as in "512M" or "4G"')
    return count


def _seconds(time: object, where: str) -> float:
    if isinstance(time, timedelta):
        return time.total_seconds()
    if clock := re.fullmatch(r"(\d+):(\d+):(\d+)", str(time)):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    part = rf"\s*{_NUMBER}\s*({'|'.join(_SECONDS)})(?![a-z])"
    if not re.fullmatch(f"(?:{part})+", str(time).lower()):
        raise UsageError(f'{where}: {time!r} is not a duration; write it as in "90s" or "1h30m"')
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, str(time).lower()))


def _gpus(cards: object, where: str) -> Message:
    if isinstance(cards, numbers.Integral) or not isinstance(cards, numbers.Real):
        return {"gpu": whole(cards, where, 0)}
    if float(cards).is_integer():
        return {"gpu": whole(int(float(cards)), where, 0)}
    if not 0.01 <= float(cards) < 1:
        raise UsageError(
            f"{where}: expected a whole number, or a part of one card from 0.01 on, not {cards!r}"
        )
    return {"gpu": 1, "gpu_share": float(cards)}


def encode_needs(needs: Needs) -> Message:
    if not isinstance(needs, Mapping):
        raise UsageError('needs: expected a dict such as {"cpu": 2, "mem": "4G"}')
    message: Message = {}
    for key, value in needs.items():
        where = f"needs: {key}"
        if key not in Needs.__annotations__:
            raise UsageError(f"needs: unknown key '{key}'; {suggest(key, Needs.__annotations__)}")
        if value is None:
            continue
        if key in ("mem", "gpu_mem"):
            message["memory_bytes" if key == "mem" else "gpu_memory_bytes"] = _bytes(value, where)
        elif key in ("time", "min_time", "silence"):
            message[f"{key}_seconds"] = _seconds(value, where)
        elif key == "stage":
            message[key] = flag(value, where)
        elif key == "labels":
            message[key] = [label_text(label, where) for label in listed(value)]
        elif key == "gpu":
            message |= _gpus(value, where)
        else:
            message[key] = whole(value, where, 1)
    return message
