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
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="cairn-", dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


class Stranger:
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
