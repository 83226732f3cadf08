"""RETURNN's dump files, which hold one tensor each."""

import ctypes
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ._library import Text, native

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ReceiveDump = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.c_int64
)


def load_dump_file(filename: str | os.PathLike[str]) -> "NDArray[Any]":
    """Reads the array in one of RETURNN's dump files. Raises ValueError for another file."""
    import numpy

    contents, error = Path(filename).read_bytes(), Text()
    found: list[Any] = []
    receive = _ReceiveDump(lambda dtype, shape, rank, at: found.extend([dtype, shape[:rank], at]))
    if not native.cairn_parse_dump(contents, ctypes.c_int64(len(contents)), receive, error):
        raise ValueError(f"{filename} is not a dump file: {error}")
    dtype, shape, offset = found
    return numpy.frombuffer(contents, dtype.decode(), offset=offset).reshape(shape).copy()


def write_dump_file(filename: str | os.PathLike[str], array: "Tensor | NDArray[Any]") -> None:
    """Writes a tensor or an array as one of RETURNN's dump files."""
    import numpy

    values = array.numpy(force=True) if isinstance(array, Tensor) else numpy.asarray(array)
    data = values.astype(values.dtype.newbyteorder("="), copy=False).tobytes()
    shape = ((ctypes.c_int64 * values.ndim)(*values.shape), ctypes.c_int64(values.ndim))
    contents, error = Text(), Text()
    if not native.cairn_serialize_dump(
        values.dtype.name.encode(), *shape, data, ctypes.c_int64(len(data)), contents, error
    ):
        raise ValueError(f"array cannot be dumped: {error}")
    Path(filename).write_bytes(bytes(contents))
