"""What an export can fail with."""

import re
import traceback
from collections.abc import Iterable
from pathlib import Path

import numpy
import sympy
import torch

from .._users_code.errors import STANDARD_LIBRARY, UserError

# How an assertion's message starts. The converter puts "the model requires" in its place.
REQUIREMENT = "the model was captured only for "

_LIBRARIES = (
    "<",
    *(f"{Path(it).parent}/" for it in (torch.__file__, sympy.__file__, numpy.__file__, __file__)),
)
_CAPTURING_FILE = str(Path(__file__).parent / "_tracing/strategies.py")
_PRINTED_FRAME = re.compile(
    r'File "(?P<file>[^"]*)", (?P<rest>line (?P<line>\d+).*(?:\n {4}(?P<code>.*))?)'
)


class ExportError(UserError):
    """The module cannot be exported."""


class CaptureError(ExportError):
    """The module cannot be turned into a graph that does the same."""


class FixedAxisError(CaptureError):
    """The graph holds for only one size of an axis that was to vary."""

    def __init__(self, line: str) -> None:
        self.line = line
        super().__init__(
            "it fixes an axis that dynamic_shapes says may vary"
            + (f" at {line}\n" if line else ". ")
            + "Its code needs the size as a plain number. Write it with tensor operations or "
            "torch.while_loop, or leave that axis out."
        )


class LoopError(CaptureError):
    """A Python loop over a size cannot become a loop of the graph."""

    def __init__(self, line: str, reason: str) -> None:
        super().__init__(
            f"the loop at {line} runs as often as a size says, and cannot be captured as a loop, "
            f"since {reason}. Write it with torch.while_loop, or leave that axis out of "
            "dynamic_shapes."
        )


class UnsupportedOperatorError(ExportError):
    """Some `operators` have no converter. The message says where each is used."""

    def __init__(self, message: str, operators: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.operators = sorted(operators)


class VerificationError(ExportError):
    """The ONNX model is not valid, or does not do what the module does."""


def is_users(filename: str) -> bool:
    """Whether the file may belong to a model, which may also be one from an installed package."""
    is_standard = filename.startswith(STANDARD_LIBRARY) and "-packages/" not in filename
    return not is_standard and not filename.startswith(_LIBRARIES)


def users_line(frames: traceback.StackSummary) -> str:
    """The innermost frame outside PyTorch and cairn, as "model.py:12: y = f(x)"; or nothing."""
    for frame in reversed(frames):
        if frame.filename == _CAPTURING_FILE:
            break  # Further out is only the code that asked for the export.
        if is_users(frame.filename):
            return f"{Path(frame.filename).name}:{frame.lineno}: {frame.line}"
    return ""


def _innermost_in_text(trace: str) -> re.Match[str] | None:
    """The user's innermost frame of a printed stack, or else its innermost of all."""
    frames = list(_PRINTED_FRAME.finditer(trace))
    return next(reversed([it for it in frames if is_users(it["file"])] or frames), None)


def users_line_in_text(trace: str) -> str:
    """As users_line, from a printed stack such as a graph's nodes and Dynamo's errors have."""
    frame = _innermost_in_text(trace)
    if frame is None or not is_users(frame["file"]):
        return ""
    return f"{Path(frame['file']).name}:{frame['line']}: {(frame['code'] or '').strip()}"


def without_folders(trace: str) -> str:
    """Cuts a printed stack down to the frame that messages show, and its file to the bare name."""
    frame = _innermost_in_text(trace)
    return f'  File "{Path(frame["file"]).name}", {frame["rest"]}\n' if frame else ""


def explain(error: BaseException) -> str:
    """Describes an error of a module or a graph by its first paragraph and the line at fault."""
    if isinstance(error, UserError):
        return str(error)
    summary = re.split(r"\n\s*\n|\nFor more information|\nSuggested fixes", str(error).strip())[0]
    line = users_line(traceback.extract_tb(error.__traceback__))
    return f"{type(error).__name__}: {summary[:1000]}" + (line and f"\nat {line}")


# What PyTorch's message holds, what that means, and the remedy.
_OBSTACLES = {
    "[Dd]ata.?[Dd]ependent": (
        "Python looks at a tensor's values",
        "A graph would hold one outcome for ever. Write it with torch.where, torch.cond or "
        "torch.while_loop.",
    ),
    "is not a known type": (
        "it returns an object that is no tensor",
        "Return only tensors in tuples, lists and dicts. A model from transformers needs "
        "use_cache=False.",
    ),
    "fake tensor in the exported program constant": (
        "it probably uses a tensor's .data, as in weight.data.clamp_(...)",
        "Use the weight or buffer itself, under torch.no_grad().",
    ),
    "[Nn]um[Pp]y|data pointer|data_ptr": (
        "a tensor leaves PyTorch, for NumPy or compiled code",
        "Compute it with PyTorch's operators.",
    ),
    "unhashable type.*Sym": (
        "a size is the key of a dict, a set or a cache",
        "Compute the value in every call.",
    ),
    "fake impl|[Mm]eta kernel|register_fake": (
        "an operator does not say what shape its result has",
        "Give it a rule with torch.library.register_fake, and a converter in a Dispatcher.",
    ),
}
_UNKNOWN_OBSTACLE = (
    "PyTorch cannot follow the code without running it",
    "Write it with other tensor operations, or move it out of forward.",
)


def is_known_obstacle(error: BaseException) -> bool:
    return isinstance(error, UserError) or _obstacle(error) is not _UNKNOWN_OBSTACLE


def _obstacle(error: BaseException) -> tuple[str, str]:
    text = f"{type(error).__name__}: {error}"
    return next((it for sign, it in _OBSTACLES.items() if re.search(sign, text)), _UNKNOWN_OBSTACLE)


def explain_capture(error: BaseException) -> str:
    """Describes an error during capture by its cause and remedy.

    PyTorch's own words are about its symbols and fake tensors, which tell a user little.
    """
    frames = traceback.extract_tb(error.__traceback__)
    is_raised_by_user = bool(frames) and is_users(frames[-1].filename)
    if isinstance(error, UserError) or (is_raised_by_user and not is_known_obstacle(error)):
        return explain(error)
    cause, remedy = _obstacle(error)
    line = users_line(frames) or users_line_in_text(str(error))
    return f"{cause} at {line}\n{remedy}" if line else f"{cause}. {remedy}"
