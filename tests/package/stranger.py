"""Another user, who sees neither the checkout nor the build environment."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ROOT
from installed import run

NOBODY = 65534

# Usage: sh -c HIDE sh FOLDER... -- COMMAND...
HIDE = f"""
while [ "$1" != -- ]; do [ ! -d "$1" ] || mount -t tmpfs none "$1" || exit; shift; done
shift
exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups /usr/bin/env -i "$@"
"""


@contextlib.contextmanager
def open_folder():
    """A temporary folder that all may write to, since pytest's own are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="cairn-", dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


class Stranger:
    """Calling it runs a command in `folder` as the user nobody, and gives what that printed.

    The environment is empty, but for words of the form NAME=VALUE ahead of the command.
    """

    def __init__(self, folder):
        self.folder = folder

    def command(self, *words):
        isolate = ["unshare", "--mount", "sh", "-c", HIDE, "sh", sys.prefix, ROOT, "--"]
        return list(map(str, [*isolate, *words]))

    def __call__(self, *words):
        return run(*self.command(*words), cwd=self.folder).strip()

    @contextlib.contextmanager
    def running(self, *words):
        with subprocess.Popen(self.command(*words), cwd=self.folder) as process:
            try:
                yield
            finally:
                process.terminate()
