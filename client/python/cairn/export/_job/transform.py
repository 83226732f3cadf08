"""A `forward` job's `transform`. The trainer's users_transform.cc is the socket's other end."""

import socket
import struct
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch import Tensor

from .._errors import ExportError

_HEADER = struct.Struct("<3q")  # The id's bytes, the frames, and the values of each.
_MOST_CLASSES = 2**24  # They travel as float32.


def _as_frames(returned: Any) -> Tensor:
    """Classes [frames] in int64, or values [frames, dim] in float32."""
    try:
        result = torch.as_tensor(
            returned if isinstance(returned, Tensor) else numpy.array(returned)
        )
    except (TypeError, ValueError):
        raise ExportError(
            f"it returns a {type(returned).__name__}; return a tensor or an array of numbers"
        ) from None
    if result.dim() > 2 or result.is_complex():
        raise ExportError(
            f"it returns {result.dtype}{list(result.shape)}; return real values [frames, dim] or "
            "[dim], or classes [frames]"
        )
    if result.dim() == 2:
        return result.to("cpu", torch.float32)
    if result.is_floating_point():
        return result.flatten()[None].to("cpu", torch.float32)
    classes = result.flatten().to("cpu", torch.int64)
    if ((classes < 0) | (classes >= _MOST_CLASSES)).any():
        raise ExportError(f"integers are stored as classes, from 0 to {_MOST_CLASSES - 1}")
    return classes


def _describe(frame: torch.Size) -> str:
    return f"{frame[0]} values a frame" if frame else "classes"


def serve(call: Callable[[Tensor, str], Any], descriptor: int, outputs: int) -> dict[str, Any]:
    """Answers each sequence with what `call` makes of its outputs and its id."""
    frame: torch.Size | None = None
    classes = outputs
    with socket.socket(fileno=descriptor) as link, link.makefile("rb") as incoming:
        while len(header := incoming.read(_HEADER.size)) == _HEADER.size:
            id_size, frames, dim = _HEADER.unpack(header)
            name = incoming.read(id_size).decode()
            values = numpy.frombuffer(incoming.read(4 * frames * dim), numpy.float32)
            with torch.no_grad():
                result = _as_frames(call(torch.tensor(values).view(frames, dim), name))
            if result.shape[1:] == (0,):
                raise ExportError("it returns frames without values")
            if frame is not None and result.shape[1:] != frame:
                raise ExportError(
                    f"it returns {_describe(result.shape[1:])}, and before {_describe(frame)}; "
                    "only the number of frames may vary, as in [frames, 1]"
                )
            frame = result.shape[1:]
            if not frame and len(result) > 0:
                classes = max(classes, int(result.max()) + 1)
            stored = result.detach().float().numpy().tobytes()
            link.sendall(struct.pack("<q", result.numel()) + stored)
    return {"sparse": not frame, "dim": frame[0] if frame else classes}
