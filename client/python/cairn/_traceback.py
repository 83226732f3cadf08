"""Tracebacks of the user's code, without cairn's own frames around it."""

import traceback

from ._errors import Error, is_ours


def describe(error: BaseException) -> str:
    """`FILE:LINE: what went wrong`, at the user's innermost line."""
    what = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    places = [
        f"{frame.f_code.co_filename}:{line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_ours(frame) and not is_library(frame.f_code.co_filename)
    ]
    return "".join(places[-1:]) + what.removesuffix(": ")


def is_library(path: str) -> bool:
    return (
        path.startswith(("<frozen", traceback.__file__.removesuffix("traceback.py")))
        or "/site-packages/" in path
        or "/dist-packages/" in path
    )


def print_traceback(error: BaseException) -> None:
    start = error.__traceback__
    while start is not None and is_ours(start.tb_frame):
        start = start.tb_next
    traceback.print_exception(type(error), error, start)
