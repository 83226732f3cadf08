"""Finds the workspace and its server, as proto/workspace does for the programs."""

from __future__ import annotations

import ipaddress
import json
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path

from .._errors import Error, Unavailable, UsageError
from .lock import Holder, find_server

_FORMAT = 1


@dataclass(frozen=True)
class Endpoint:
    address: str
    token: str = field(repr=False)
    tls: bool = False
    trust_file: str = ""
    embedded: bool = False  # It ends with the `run` that it belongs to.


def _is_others(path: Path) -> bool:
    """Whether another user owns it. Whoever owns a link decides where it leads, so both count."""
    try:
        return any(os.stat(path, follow_symlinks=f).st_uid != os.geteuid() for f in (False, True))
    except OSError:
        return False


def locate_workspace() -> Path:
    if home := os.environ.get("CAIRN_HOME"):
        return Path(home).resolve()
    here = Path.cwd()
    candidates = [folder / ".cairn" for folder in (here, *here.parents)]
    for found in candidates:
        if os.path.isdir(found) and not _is_others(found):
            return found.resolve()
    if _is_others(candidates[0]) and not os.environ.get("CAIRN_SERVER"):
        raise Error(
            "the .cairn in this folder belongs to another user; set CAIRN_HOME to a folder of "
            f"your own, or to {candidates[0]} if you trust its owner"
        )
    return candidates[0].resolve()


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


def from_workspace(workspace: Path) -> Endpoint | None:
    """The way to the workspace's server, or None if no server is up."""
    if (server := find_server(workspace)) is Holder.NONE:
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
    # A dead server's port may be anyone's by now, and on loopback no certificate would tell.
    if _is_loopback(file["address"]) and server is Holder.UNHEARD:
        raise Unavailable(f"the workspace's server on {file['host']} is silent")
    if _is_loopback(file["address"]) and file["host"] != socket.gethostname():
        raise Error(
            f"the workspace's server on {file['host']} listens on loopback only; "
            "restart it with `--listen 0.0.0.0`"
        )
    return Endpoint(file["address"], token, file["tls"], file["trust_file"], file["embedded"])
