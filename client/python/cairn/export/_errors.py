"""What an export can fail with."""

import re
import traceback
from collections.abc import Iterable
from pathlib import Path

import torch

from .._live.errors import UserError

_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parent), "<")


class ExportError(UserError):
    """The module cannot be exported."""


class CaptureError(ExportError):
    """The module cannot be turned into a graph that does the same."""


class UnsupportedOperatorError(ExportError):
    """The message says where each of `operators` is used."""

    def __init__(self, message: str, operators: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.operators = sorted(operators)


class VerificationError(ExportError):
    """The ONNX model is not valid, or does not do what the module does."""


def is_users(filename: str) -> bool:
    return not filename.startswith(_LIBRARIES)


def users_line(frames: traceback.StackSummary) -> str:
    """The innermost frame outside PyTorch and cairn, as "model.py:12: y = f(x)"; or nothing."""
    for frame in reversed(frames):
        if is_users(frame.filename) and not frame.filename.endswith("contextlib.py"):
            return f"{Path(frame.filename).name}:{frame.lineno}: {frame.line}"
    return ""


_REMEDIES = {
    "data-dependent|Data-dependent": (
        "Python looks at a tensor's values there, so a graph would hold one outcome for ever. "
        "Write it with torch.where, torch.cond or torch.while_loop."
    ),
    "specialized it to be a constant|inferred a static shape": (
        "The module fixes an axis that dynamic_shapes says may vary, as a Python loop over it "
        "does. Use x.shape[i] and torch.while_loop, or leave that axis out."
    ),
    "is not a known type": (
        "Return only tensors in tuples, lists and dicts. A model from transformers needs "
        "use_cache=False."
    ),
}


def explain(error: BaseException) -> str:
    """PyTorch's message without its advice on debugging, then the line at fault and a remedy."""
    if isinstance(error, UserError):
        return str(error)
    text = str(error).strip()
    if "fake tensor in the exported program constant" in text:  # The rest asks for a bug report.
        return (
            "it probably uses a tensor's .data, as in weight.data.clamp_(...), which a graph "
            "cannot follow. Use the weight or buffer itself, under torch.no_grad()."
        )
    summary = re.split(r"\n\s*\n|\nFor more information|\nSuggested fixes", text)[0]
    lines = [f"{type(error).__name__}: {summary[:1000]}"]
    if line := users_line(traceback.extract_tb(error.__traceback__)):
        lines.append(f"at {line}")
    lines += [remedy for sign, remedy in _REMEDIES.items() if re.search(sign, text)]
    return "\n".join(lines)
