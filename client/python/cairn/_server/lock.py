"""Tells whether a workspace has a server, by its lock and by the mark files that it keeps.

proto/workspace/lock.h explains the marks.
"""

from __future__ import annotations

import contextlib
import enum
import fcntl
import hashlib
import os
import struct
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from .._errors import UsageError

_TRUSTED_SECONDS = 2
_LONGEST_SILENCE_SECONDS = 15


class Holder(enum.IntEnum):
    NONE = 0
    UNHEARD = 1  # It is on another machine, and asking again will tell whether it lives.
    ALIVE = 2


@dataclass
class _Heard:
    modified: int
    since: float
    has_changed: bool


_heard: dict[Path, _Heard] = {}


def _is_locked(path: Path) -> bool:
    layout = "hhqqi4x"  # struct flock
    try:
        with open(path, "rb") as lock:
            whole = struct.pack(layout, fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
            holder: int = struct.unpack(layout, fcntl.fcntl(lock, fcntl.F_OFD_GETLK, whole))[0]
    except OSError:
        return False
    return holder != fcntl.F_UNLCK


def _place(workspace: Path) -> str:
    """A digest that is equal for processes which can see each other in /proc."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    pids, proc = os.stat("/proc/self/ns/pid").st_ino, os.stat("/proc").st_dev
    text = f"{boot}{pids} {proc} {os.geteuid()} {workspace.stat().st_ino}"
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _judge(mark: Path) -> Holder:
    """Whether the server that left this mark lives. Raises OSError if either is gone."""
    _, _, place, process = mark.name.split(".")
    if place == _place(mark.parent):
        pid, _, start = process.partition("-")
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
        return Holder.ALIVE if fields[0] != "Z" and fields[19] == start else Holder.NONE
    with open(mark, "rb") as file:  # Makes a network file system ask for its times again.
        modified = os.fstat(file.fileno()).st_mtime_ns
    heard = _heard.get(mark)
    if heard is None or heard.modified != modified:
        heard = _heard[mark] = _Heard(modified, time.monotonic(), has_changed=heard is not None)
    silence = time.monotonic() - heard.since
    if heard.has_changed and silence < _TRUSTED_SECONDS:
        return Holder.ALIVE
    return Holder.UNHEARD if silence < _LONGEST_SILENCE_SECONDS else Holder.NONE


def find_server(workspace: Path) -> Holder:
    if sys.platform != "linux":
        raise UsageError("cairn's server runs on Linux; set CAIRN_SERVER and CAIRN_TOKEN")
    if _is_locked(workspace / "server.lock"):
        return Holder.ALIVE
    holder = Holder.NONE
    for mark in workspace.glob("server.held.*.*"):
        with contextlib.suppress(OSError, ValueError):
            holder = max(holder, _judge(mark))
    return holder
