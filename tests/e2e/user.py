"""A user at a shell, in a folder of their own, for the tests of the command line."""

import contextlib
import json
import os
import subprocess
import textwrap
import time

import pytest


class User:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("CAIRN_")}
        self.environment = {**inherited, "CAIRN_HOME": str(self.home), "LAB": str(folder)}
        self.started = []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        process = subprocess.Popen(
            ["cairn", *arguments], cwd=self.folder, env=self.environment, **options
        )
        self.started.append(process)
        return process

    def bytes(self, *arguments, status=0):
        process = self.start(*arguments)
        out, err = process.communicate(timeout=60)
        assert process.returncode == status, (out, err)
        return out, err

    def cairn(self, *arguments, status=0):
        """Standard output, then standard error."""
        return b"".join(self.bytes(*arguments, status=status)).decode()

    def json(self, *arguments, status=0):
        return json.loads(self.bytes(*arguments, "--json", status=status)[0])

    def states(self, *targets):
        return {job["name"]: job["state"] for job in self.json("status", *targets)["jobs"]}

    def serve(self):
        server = self.start("server", stderr=subprocess.DEVNULL)
        assert b"Serving" in server.stdout.readline()
        return server

    def work(self, *options):
        return self.start("worker", "--cpus", "2", *options, stderr=subprocess.DEVNULL)

    def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, "it never came true"
            time.sleep(0.02)

    def until_exists(self, name):
        self.until((self.folder / name).exists)


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    for process in reversed(user.started):
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(15)
        process.kill()
        for pipe in filter(None, (process.stdout, process.stderr)):
            pipe.close()
