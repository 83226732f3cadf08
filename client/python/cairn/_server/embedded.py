"""A server of this process's own: `cairn embed` (client/cli/verbs/embed.cc) as a child."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .._errors import Error, Unavailable, UsageError, warn
from .._installation import program
from .endpoint import Endpoint


class EmbeddedServer:
    """It ends with this process, however that ends. Only one that `runs_jobs` has a worker."""

    def __init__(self, workspace: Path, runs_jobs: bool, flags: Sequence[str]) -> None:
        try:
            command = [str(program()), "embed", "run" if runs_jobs else "look", "--json", *flags]
        except FileNotFoundError as error:
            raise Error(f"no server is running in {workspace}, and {error}") from None
        environment = {"CAIRN_PYTHON": sys.executable, **os.environ, "CAIRN_HOME": str(workspace)}
        environment.pop("CAIRN_SERVER", None)
        self.runs_jobs = runs_jobs
        self._owner = os.getpid()
        # In a session of its own, Ctrl-C reaches only Python, which decides what follows.
        self._process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if runs_jobs else subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            self.endpoint = self._read_greeting()
        except BaseException:
            self.stop()
            raise

    def _read_greeting(self) -> Endpoint:
        assert self._process.stdout is not None
        greeting = json.loads(self._process.stdout.readline() or "{}")
        if failure := greeting.get("error"):
            kind = UsageError if failure["code"] == "invalid_argument" else Error
            raise kind(failure["message"])
        if greeting.get("format") != 1:
            raise Error(f"{program()} did not start a server; is it of this package's version?")
        if not greeting["address"]:
            raise Unavailable("another process has just started a server")
        return Endpoint(greeting["address"], greeting["token"], embedded=True)

    def is_alive(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    def finish(self) -> None:
        """Lets it end the jobs that other processes have given it."""
        assert self._process.stdin is not None and self._process.stdout is not None
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), b"\n")
        if self._process.stdout.readline():
            warn("finishing the jobs that this process runs for another experiment")
        self._process.wait()

    def stop(self) -> None:
        """Stops its jobs, which get their grace unless this is interrupted."""
        if self._owner != os.getpid():
            return
        with self._process:
            # Closing its input is not enough while a forked process has that too.
            self._process.terminate()
            try:
                self._process.wait()
            except KeyboardInterrupt:
                self._process.terminate()
                raise
