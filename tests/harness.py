"""Runs the real programs in a folder and workspace of their own."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def eventually(probe, what="the condition", timeout=60):
    """Returns the first true result of `probe`."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.03)
    return result


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def memory_of(pid, field="VmHWM"):
    """A figure of the process's memory in bytes, by default its peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def overwrite_unnoticed(path, text):
    """Changes a file's bytes but not its times, as a failing disk does."""
    before = path.stat()
    path.chmod(0o644)
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def command(run, *, env=None, outputs=None, values=None, parts=None, **job):
    """One job of an experiment file."""
    params = {"run": run, "env": env, "outputs": outputs, "values": values, "parts": parts}
    return {"kind": "command", "with": {k: v for k, v in params.items() if v is not None}, **job}


def bare(text):
    """Marks text that `emit` is to write without quotes, such as a variable that has a number."""
    return f"<bare>{text}</bare>"


def emit(event, **fields):
    """A line of sh that reports an event; variables in it are expanded."""
    line = json.dumps({"event": event, **fields})
    line = line.replace('"<bare>', "").replace('</bare>"', "").replace('"', '\\"')
    return f'echo "{line}" >> "$CAIRN_EVENTS"'


def until_exists(name):
    """A line of sh that waits for the test to create a file."""
    return f'until [ -e "$T/{name}" ]; do sleep 0.02; done'


class Cairn:
    """The `cairn` program in a workspace of its own. Call it with a verb and its arguments.

    Jobs see the test's folder as $T.
    """

    def __init__(self, folder, home=None):
        self.folder = Path(folder)
        self.home = Path(home or self.folder / ".cairn")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("CAIRN_")}
        self.env |= {"CAIRN_HOME": str(self.home), "T": str(self.folder)}
        self.started = []

    def __call__(self, *arguments, status=0, env=None, timeout=120, text=True):
        """Runs a verb to its end, and checks its exit status unless `status` is None."""
        result = subprocess.run(
            ["cairn", *map(str, arguments)],
            cwd=self.folder,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=text,
            timeout=timeout,
        )
        assert status in (None, result.returncode), f"{arguments}: {result.stdout}{result.stderr}"
        return result

    def python(self, script, status=0, env=None):
        """Runs a script's text, and checks its exit status."""
        options = {"cwd": self.folder, "env": self.env | (env or {}), "timeout": 120}
        result = subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, **options
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def says(self, *arguments, **options):
        result = self(*arguments, **options)
        return result.stdout + result.stderr

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def get(self, address):
        return self("get", address).stdout.strip()

    def typed(self, *arguments):
        """Runs tests/unit/client/lib/typed_output.cc, which needs a server, and gives its lines."""
        tool = Path(shutil.which("cairn")).parents[1] / "tests/bin/typed_output"
        return subprocess.check_output([tool, *arguments], env=self.env, text=True).splitlines()

    def path(self, address):
        return Path(self("path", address).stdout.rstrip("\n"))

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def experiment(self, jobs, name="e", **more):
        """Writes an experiment file, as JSON is YAML too, and returns its name."""
        self.write(f"{name}.yaml", json.dumps({"name": name, **more, "jobs": jobs}, indent=1))
        return f"{name}.yaml"

    def jobs(self, *targets):
        return {job["name"]: job for job in self.json("status", *targets)["jobs"]}

    def states(self, *targets):
        return {name: job["state"] for name, job in self.jobs(*targets).items()}

    def outcomes(self, job):
        return [attempt["outcome"] for attempt in self.json("info", job)["attempts"]]

    def await_state(self, job, state):
        eventually(lambda: set(self.states(job).values()) == {state}, f"{job} to be {state}")

    def await_file(self, name):
        eventually((self.folder / name).exists, f"the file {name}")
        return self.folder / name

    def count_bytes(self, *arguments):
        """How much a verb prints, without keeping it."""
        with subprocess.Popen(["cairn", *arguments], env=self.env, stdout=subprocess.PIPE) as verb:
            return sum(map(len, iter(lambda: verb.stdout.read(1 << 20), b"")))

    def start(self, *arguments, env=None, prefix=(), **options):
        """Starts a verb in the background. The returned process has `log`, its output's file."""
        log = self.folder / f"{arguments[0]}-{len(self.started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*prefix, "cairn", *map(str, arguments)],
                cwd=self.folder,
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                **({"stdout": output, "stderr": output} | options),
            )
        process.log = log
        self.started.append(process)
        return process

    def server(self, *arguments, **options):
        process = self.start("server", *arguments, **options)
        eventually(
            lambda: "Serving" in process.log.read_text() or process.poll() is not None, "the server"
        )
        assert process.poll() is None, process.log.read_text()
        return process

    def worker(self, *arguments, **options):
        process = self.start("worker", *arguments, **options)
        eventually(
            lambda: "joined" in process.log.read_text() or process.poll() is not None, "the worker"
        )
        assert process.poll() is None, process.log.read_text()
        return process

    def close(self):
        for process in self.started:
            with contextlib.suppress(ProcessLookupError):
                process.send_signal(signal.SIGKILL)
            process.wait()
            for pipe in filter(None, (process.stdout, process.stderr)):
                pipe.close()
