"""Loads the compiled operators."""

import ctypes
from pathlib import Path
from typing import Any

import torch

from .._installation import native_part

ReceiveText = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


def load(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(native_part(f"lib{name}.so", Path(__file__).parent)))


class Text:
    """Collects what a C function hands to its ReceiveText callback."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        parts = self._parts
        self._as_parameter_ = ReceiveText(lambda data, size: parts.append(_copy(data, size)))

    def __bytes__(self) -> bytes:
        return b"".join(self._parts)

    def __str__(self) -> str:
        return bytes(self).decode(errors="replace")


def _copy(address: int, size: int) -> bytes:
    # ctypes.string_at stops at 2 GiB.
    return (ctypes.c_char * size).from_address(address).raw if size else b""


native = load("cairn_ops")
# The CUDA kernels use the runtime and the cuBLAS that PyTorch has loaded.
_cuda = Path(native._name).with_name("libcairn_ops_cuda.so")
if (torch.version.cuda or "").startswith("13.") and _cuda.exists():
    ctypes.CDLL(str(_cuda))
for _name in ("parse_dump", "serialize_dump", "parse_openfst", "has_cuda_kernels"):
    getattr(native, f"cairn_{_name}").restype = ctypes.c_bool
operators: Any = torch.ops.cairn
