"""Calls a compiled op (ops/maker/op_interface.h) on torch tensors."""

import ctypes
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class _CTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("ndim", ctypes.c_int32),
    )


def _c_array(tensors: Sequence[Tensor]) -> tuple[Any, int]:
    items = [_CTensor(t.data_ptr(), (ctypes.c_int64 * t.dim())(*t.shape), t.dim()) for t in tensors]
    return (_CTensor * len(items))(*items), len(items)


class CompiledOp:
    """One shared library, for one type of device. It knows nothing of gradients."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._library = ctypes.CDLL(path)
        if (version := self._library.cairn_op_version()) != 1:
            raise ValueError(f"{path} has interface version {version}; it needs a newer cairn")
        self._library.cairn_op_description.restype = ctypes.c_char_p
        self._library.cairn_op_run.restype = ctypes.c_char_p
        self.description = json.loads(self._library.cairn_op_description())

    def _input(self, value: Tensor, info: dict[str, Any], device: torch.device) -> Tensor:
        name, dtype = f"{self.description['name']}: {info['name']}", getattr(torch, info["dtype"])
        if value.dtype != dtype or value.dim() != info["ndim"]:
            raise ValueError(
                f"{name} must be {dtype} with {info['ndim']} axes, "
                f"not {value.dtype} with {value.dim()}"
            )
        return value.detach().to("cpu" if info["host_memory"] else device).contiguous()

    def __call__(self, values: Sequence[Tensor], device: torch.device) -> list[Tensor]:
        inputs = [
            self._input(v, info, device)
            for v, info in zip(values, self.description["in_info"], strict=True)
        ]
        outputs = [
            torch.empty(
                [n if isinstance(n, int) else inputs[n[0]].shape[n[1]] for n in info["shape"]],
                dtype=getattr(torch, info["dtype"]),
                device="cpu" if info["host_memory"] else device,
            )
            for info in self.description["out_info"]
        ]
        arguments = (*_c_array(inputs), *_c_array(outputs))
        if device.type == "cuda":
            with torch.cuda.device(device):
                stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
                error = self._library.cairn_op_run(*arguments, stream)
        else:
            error = self._library.cairn_op_run(*arguments, None)
        if error is not None:
            raise ValueError(f"{self.description['name']}: {error.decode(errors='replace')}")
        return outputs
