"""Messages that lead to the user's own line."""

import functools
import inspect
import sysconfig
import traceback
from pathlib import Path
from typing import Any

STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}/"
_NOT_OWN = (STANDARD_LIBRARY, f"{Path(__file__).parent.parent}/")


class UserError(RuntimeError):
    """An error whose message needs no type or traceback beside it."""


@functools.cache
def is_own(filename: str | None) -> bool:
    """Whether the user wrote that file, as opposed to installing it."""
    if not filename or filename.startswith(_NOT_OWN):
        return False
    if filename.startswith("<"):
        return filename.startswith(("<std", "<string"))
    return "site-packages" not in filename and "dist-packages" not in filename


def place_of(definition: Any) -> str:
    """A function's or class's name, file and line, as in "step (model.py:12)"."""
    definition = inspect.unwrap(getattr(definition, "func", definition))
    name = getattr(definition, "__name__", type(definition).__name__)
    try:
        file, line = inspect.getfile(definition), inspect.getsourcelines(definition)[1]
    except (OSError, TypeError):
        return name
    return f"{name} ({Path(file).name}:{line})"


def describe(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    text = f"{type(error).__name__}: {str(error).strip()[:1000]}"
    if isinstance(error, SyntaxError) and error.filename:
        return f"SyntaxError: {error.msg}\nat {Path(error.filename).name}:{error.lineno}"
    own = [it for it in traceback.extract_tb(error.__traceback__) if is_own(it.filename)]
    return text + "".join(
        f"\nat {Path(it.filename).name}:{it.lineno}: {it.line}" for it in own[-1:]
    )
