"""Finds the workspace and its server, as proto/workspace does for the programs."""

from __future__ import annotations

import fcntl
import ipaddress
import json
import os
import socket
import struct
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ._errors import Error, Unavailable, UsageError

_FORMAT = 1


@dataclass(frozen=True)
class Endpoint:
    address: str
    token: str = field(repr=False)
    tls: bool = False
    trust_file: str = ""
    embedded: bool = False  # It ends with the `run` that it belongs to.


def locate_workspace() -> Path:
    if home := os.environ.get("CAIRN_HOME"):
        return Path(home).resolve()
    here = Path.cwd()
    candidates = [folder / ".cairn" for folder in (here, *here.parents)]
    return next(filter(os.path.isdir, candidates), candidates[0]).resolve()


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def from_environment() -> Endpoint | None:
    if not (address := os.environ.get("CAIRN_SERVER")):
        return None
    if not (token := os.environ.get("CAIRN_TOKEN", "").strip()):
        raise UsageError(
            "CAIRN_SERVER is set but CAIRN_TOKEN is not; set it to the content of the file "
            "`token` in the server's workspace"
        )
    trust = os.environ.get("CAIRN_TRUST", "")
    return Endpoint(address, token, bool(trust) or not _is_loopback(address), trust)


def _has_server(workspace: Path) -> bool:
    if sys.platform != "linux":
        raise UsageError("cairn's server runs on Linux; set CAIRN_SERVER and CAIRN_TOKEN")
    layout = "hhqqi4x"  # struct flock
    try:
        with open(workspace / "server.lock", "rb") as lock:
            whole = struct.pack(layout, fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
            holder: int = struct.unpack(layout, fcntl.fcntl(lock, fcntl.F_OFD_GETLK, whole))[0]
    except OSError:
        return False
    return holder != fcntl.F_UNLCK


def from_workspace(workspace: Path) -> Endpoint | None:
    """None if no server is up."""
    if not _has_server(workspace):
        return None
    try:
        file = json.loads((workspace / "server.json").read_bytes())
        token = (workspace / "token").read_text().strip()
    except FileNotFoundError:
        raise Unavailable("the server is still starting") from None
    except (OSError, ValueError) as error:
        raise Error(f"cannot read how to reach the server of {workspace}: {error}") from None
    if file.get("format") != _FORMAT:
        raise Error(f"the server of {workspace} is of another version; install its wheel")
    if _is_loopback(file["address"]) and file["host"] != socket.gethostname():
        raise Error(
            f"the workspace's server on {file['host']} listens on loopback only; "
            "restart it with `--listen 0.0.0.0`"
        )
    return Endpoint(file["address"], token, file["tls"], file["trust_file"], file["embedded"])
