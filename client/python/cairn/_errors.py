"""The client's errors, and what makes their messages useful."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple


class Error(Exception):
    """Something that was asked of cairn could not be done."""


class UsageError(Error, ValueError):
    """A mistake in a recipe or a request. The message says how to mend it."""


class Unavailable(Error):
    """No server answered in time."""


class JobsFailed(Error):
    """Not every job that was waited for is done. `status` is the `Status` of all of them."""

    def __init__(self, message: str, status: Any) -> None:
        super().__init__(message)
        self.status = status


class Place(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int


def is_ours(frame: FrameType) -> bool:
    """Whether the frame is the client's own. `cairn.sisyphus` and the like count as its users."""
    package: str = frame.f_globals.get("__package__") or ""
    return package == "cairn" or package.startswith("cairn._")


def user_frame() -> FrameType:
    """The innermost caller outside this package."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_ours(frame):
        frame = frame.f_back
    return frame


def user_place() -> Place:
    frame = user_frame()
    return Place(frame.f_code.co_filename, frame.f_lineno or 0)


def suggest(word: object, names: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest of the names, or else all."""
    choices = sorted(names)
    if nearest := difflib.get_close_matches(str(word), choices, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"choose from {', '.join(choices)}" if choices else "there are none"


def warn(message: str) -> None:
    print(f"cairn: {printable(message)}", file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """With control characters spelt out, so that a job's text cannot steer a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)
