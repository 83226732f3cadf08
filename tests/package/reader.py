"""Follows a page of the manual from top to bottom in one shell, as its reader would.

| A block of code that                         | Is                                                |
| follows a line "> **Not run by the tests:**" | passed over                                       |
| starts with "# NAME" or "# NAME, continued"  | written or appended to that file                  |
| is a `diff` of one line                      | applied to the file that has that line            |
| is `sh`                                      | run line by line; one that says "# fails" must    |
| is `console`                                 | run, and its output compared with what is printed |

Any other block is an error, so nothing on a page goes untried without the page saying so.
"""

import contextlib
import doctest
import os
import re
import select
import signal
import subprocess

from harness import eventually
from stranger import NOBODY

BLOCK = re.compile(
    r"(?P<excuse>^> \*\*Not run by the tests:\*\* \w[^\n]+\n\n)?"
    r"^```(?P<language>\w*)\n(?P<text>.*?)^```",
    re.S | re.M,
)
FILE_NAME = re.compile(r"# (?P<name>[\w./]+\.\w+)(?P<continued>, continued)?\n")


def without_figures(text):
    """The pages show results on real speech and the tests have only tones, so numbers, ids and
    the star that marks the best may differ."""
    text = text.replace("* lowest", "")
    return " ".join(re.sub(r"\b[0-9a-f]{12}\b|\d+(\.\d+)?(e-\d+)?\*?", "N", text).split())


def is_like(shown, printed):
    """In `shown`, "..." stands for any text."""
    texts = without_figures(shown), without_figures(printed)
    return doctest.OutputChecker().check_output(*texts, doctest.ELLIPSIS)


class Reader:
    """`shell` is the command that starts bash. `said` has the output of each line, by the line."""

    def __init__(self, folder, shell):
        self.folder = folder
        self.files = set()
        self.said = {}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.shell = subprocess.Popen(shell, cwd=folder, start_new_session=True, **pipes)

    def __call__(self, line, status=0):
        output = self.folder / ".output"
        output.unlink(missing_ok=True)
        self.shell.stdin.write(f"{{ {line}\n}} </dev/null >.output 2>&1; echo $?\n".encode())
        has_ended = select.select([self.shell.stdout], [], [], 600)[0]
        self.said[line] = output.read_text()
        print(f"$ {line}\n{self.said[line]}", flush=True)
        assert has_ended, f"gave up waiting for: {line}"
        assert int(self.shell.stdout.readline()) == status, line
        if line.startswith("cairn server") and line.endswith("&"):
            # A reader takes longer to type the next line than the server takes to start.
            eventually((self.folder / ".cairn/server.json").exists, "the server")
        return self.said[line].strip()

    def follow(self, page):
        for block in BLOCK.finditer(page):
            language, text = block["language"], block["text"]
            if block["excuse"]:
                continue
            if header := FILE_NAME.match(text):
                self.write(header["name"], text, "a" if header["continued"] else "w")
            elif language == "diff":
                self.edit(*(line[1:] for line in text.splitlines()))
            elif language == "sh":
                for line in text.splitlines():
                    self(line, status=int("# fails" in line))
            else:
                assert language == "console", f"neither run nor marked as not run:\n{text}"
                for part in re.split(r"^\$ ", text, flags=re.M)[1:]:
                    line, _, shown = part.partition("\n")
                    assert is_like(shown, self(line)), f"the page shows:\n{shown}"

    def write(self, name, text, mode):
        path = self.folder / name
        with path.open(mode) as file:
            file.write(text)
        os.chown(path, NOBODY, NOBODY)
        self.files.add(path)

    def edit(self, old, new):
        (path,) = (path for path in self.files if old in path.read_text())
        path.write_text(path.read_text().replace(old, new))

    def close(self):
        """Also ends what the page has left running in the background."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.shell.pid, signal.SIGKILL)
        self.shell.communicate()
