"""Keeps a way to a server: finds one, starts one if need be, and carries on across restarts."""

from __future__ import annotations

import atexit
import enum
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from .._errors import Unavailable, warn
from .embedded import EmbeddedServer
from .endpoint import Endpoint, from_environment, from_workspace, locate_workspace

if TYPE_CHECKING:
    from .channel import Channel

T = TypeVar("T")

# A server that is only for looking keeps others from the database, so it serves one burst of calls.
_BRIEF_SECONDS = 0.5


class Use(enum.Enum):
    """What is done if no server is up."""

    LOOK = enum.auto()  # Start one, briefly.
    RUN = enum.auto()  # Start one with a worker.
    WAIT = enum.auto()  # Wait for `cairn server`.


class NeedsServer(Unavailable):
    """Raised by a call that needs a lasting server, when it was given one that is only brief."""


class Connection:
    """Makes calls to whichever server the workspace has. Any thread may use it."""

    def __init__(self, home: Path | None, patience: float) -> None:
        self._remote = from_environment() if home is None else None
        self.workspace = home or locate_workspace()
        self._patience = patience
        self._lock = threading.RLock()
        self._channel: Channel | None = None
        self.own_server: EmbeddedServer | None = None

    def call(
        self,
        body: Callable[[Channel], T],
        use: Use = Use.LOOK,
        flags: Sequence[str] = (),
        deadline: float | None = None,
    ) -> T:
        """Runs `body` again while it raises Unavailable. `flags` size a worker that is started."""
        lost, told, pause = None, False, 0.005
        while True:
            began = time.monotonic()
            channel = None
            try:
                with self._lock:
                    channel = self._connect(use, flags)
                    if self.is_brief(channel):
                        return body(channel)
                if use is Use.RUN and not channel.endpoint.embedded:
                    use = Use.WAIT  # A server of our own would keep it from restarting.
                return body(channel)
            except Unavailable as error:
                self._drop(channel)
                if isinstance(error, NeedsServer):
                    use = Use.WAIT
                now = time.monotonic()
                if lost is None or (channel is not None and now - began > 30):  # It had served.
                    lost, told, pause = now, False, 0.005
                if deadline is not None and now >= deadline:
                    raise TimeoutError(f"the time is up, and {error}") from None
                if now - lost >= self._patience:
                    raise
                if now - lost > 3 and not told:
                    told = True
                    warn(f"{error}; waiting for it")
            time.sleep(pause)
            pause = min(pause * 2, 0.25)

    def owns(self, channel: Channel) -> bool:
        return self.own_server is not None and self.own_server.endpoint == channel.endpoint

    def is_brief(self, channel: Channel) -> bool:
        """Whether it leads to a server that this process started only to look, with no worker."""
        return self.owns(channel) and not (self.own_server and self.own_server.runs_jobs)

    def _find(self, use: Use, flags: Sequence[str]) -> Endpoint:
        if self._remote is not None:
            return self._remote
        if (own := self.own_server) is not None:
            if own.is_alive() and (own.runs_jobs or use is Use.LOOK):
                return own.endpoint
            self.close()
        found = from_workspace(self.workspace)
        if found is not None and not (use is Use.WAIT and found.embedded):
            return found
        if use is Use.WAIT:
            raise Unavailable(
                f"no server is running in {self.workspace}; start `cairn server` and `cairn worker`"
            )
        own = self.own_server = EmbeddedServer(self.workspace, use is Use.RUN, flags)
        atexit.register(self.close)
        if not own.runs_jobs:
            timer = threading.Timer(_BRIEF_SECONDS, self._expire, [own])
            timer.daemon = True
            timer.start()
        return own.endpoint

    def _connect(self, use: Use, flags: Sequence[str]) -> Channel:
        from .channel import Channel

        endpoint = self._find(use, flags)
        if self._channel is None or self._channel.endpoint != endpoint:
            self._channel = Channel(endpoint)
        return self._channel

    def _drop(self, channel: Channel | None) -> None:
        with self._lock:
            if channel is self._channel:
                self._channel = None

    def _expire(self, server: EmbeddedServer) -> None:
        with self._lock:
            if self.own_server is server:
                self.close()

    def close(self, finish: bool = False) -> None:
        """Ends this process's server. With `finish`, the jobs that it has started end first."""
        with self._lock:
            self._channel = None
            own, self.own_server = self.own_server, None
            if own is None:
                return
            atexit.unregister(self.close)
            try:
                if finish and own.runs_jobs:
                    own.finish()
            finally:
                own.stop()
