"""Turns an OpDescription into a differentiable function."""

import hashlib
import importlib.util
import json
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, TextIO

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ._compiled import CompiledOp
from ._description import OpDescription, ask_maker

GradFunc = Callable[..., Any]
_COMPILER_OPTS = ("compiler", "flags", "c_macro_defines", "include_paths", "ld_flags")


def _numpy_blas() -> list[str]:
    """The libraries through which NumPy reaches its BLAS."""
    numpy = importlib.util.find_spec("numpy")
    folder = Path(numpy.origin).parent if numpy and numpy.origin else None
    return sorted(map(str, folder.glob("*core/_multiarray_umath*.so"))) if folder else []


class OpMaker:
    """Compiles an op, at most once for each content, compiler and set of flags.

    compiler_opts may hold compiler, flags, c_macro_defines, include_paths and ld_flags. Products
    use blas_lib, or the first BLAS that the searches find, or else a plain loop.
    """

    with_cuda: ClassVar[bool | None] = None  # Detected on first use, unless set before.
    tf_blas_gemm_workaround: ClassVar[bool] = False  # RETURNN's; only TensorFlow needed it.
    global_lock: ClassVar[threading.RLock] = threading.RLock()
    mod_cache: ClassVar[dict[tuple[str, str], CompiledOp]] = {}
    op_cache: ClassVar[dict[tuple[str, GradFunc | None], Callable[..., Any]]] = {}
    log_stream: ClassVar[TextIO] = sys.stdout

    def __init__(
        self,
        description: OpDescription,
        compiler_opts: Mapping[str, Any] | None = None,
        search_for_runtime_blas: bool = True,
        search_for_numpy_blas: bool = True,
        search_for_system_blas: bool = True,
        blas_lib: str | os.PathLike[str] | None = None,
    ) -> None:
        options = dict(compiler_opts or {})
        for key, value in options.items():
            if key not in _COMPILER_OPTS:
                raise ValueError(
                    f"compiler_opts has {key!r}; choose from {', '.join(_COMPILER_OPTS)}"
                )
            if key != "compiler" and isinstance(value, str):
                raise ValueError(f"compiler_opts[{key!r}] must be a list or map, not one string")
        macros = [f"-D{name}={value}" for name, value in options.get("c_macro_defines", {}).items()]
        includes = [f"-I{Path(path).resolve()}" for path in options.get("include_paths", ())]
        self.description = description
        self._fields = description.completed()
        self._settings = {
            "compiler": options.get("compiler", ""),
            "compile_flags": [*macros, *includes, *options.get("flags", ())],
            "link_flags": list(options.get("ld_flags", ())),
            "loaded_blas": search_for_runtime_blas,
            "blas_candidates": _numpy_blas() if search_for_numpy_blas else [],
            "system_blas": search_for_system_blas,
            "blas_lib": blas_lib,
        }
        if OpMaker.with_cuda is None:
            OpMaker.with_cuda = torch.cuda.is_available() and bool(ask_maker("find_nvcc"))

    @classmethod
    def cuda_blas_gemm_so_filename(cls) -> str:
        """The cuBLAS that ops are linked with."""
        if not (nvcc := ask_maker("find_nvcc")):
            raise RuntimeError("there is no nvcc; put it on PATH or set CUDA_HOME")
        return str(Path(nvcc).resolve().parents[1] / "lib64" / "libcublas.so")

    @property
    def op_name(self) -> str:
        """The name in the op's description."""
        return str(self._fields["name"])

    @property
    def cache_key(self) -> str:
        """The op's name with a digest of its content, so that namesakes do not collide."""
        return self._key(self._fields)

    @property
    def support_native_op_cpp_filename(self) -> str:
        """The header that the op's code is compiled with. Builds the op if need be."""
        return str(
            Path(self._load(self._fields, self._default_device()).path).with_name("op_support.h")
        )

    def _default_device(self) -> str:
        return "cpu" if self._fields["cpu_support"] or not self.with_cuda else "cuda"

    def _key(self, fields: dict[str, Any]) -> str:
        content = json.dumps([fields, self._settings], sort_keys=True, default=os.fspath)
        return f"{fields['name']}-{hashlib.sha256(content.encode()).hexdigest()[:24]}"

    def _load(self, fields: dict[str, Any], device: str) -> CompiledOp:
        if device != "cpu" and not (device == "cuda" and self.with_cuda):
            raise RuntimeError(
                f"{self.op_name} cannot run on {device}; CUDA needs nvcc and OpMaker.with_cuda"
            )
        key = (self._key(fields), device)
        with self.global_lock:
            if key not in self.mod_cache:
                built = ask_maker(
                    "build", RuntimeError, fields=fields, cuda=device == "cuda", **self._settings
                )
                print(built["log"], end="", file=self.log_stream)
                self.mod_cache[key] = CompiledOp(built["library"])
            return self.mod_cache[key]

    def _loader(
        self, fields: dict[str, Any]
    ) -> Callable[[Sequence[Tensor], torch.device], list[Tensor]]:
        """Builds for the default device now, so that errors show early; for others on demand."""
        by_device = {self._default_device(): self._load(fields, self._default_device())}

        def run(inputs: Sequence[Tensor], device: torch.device) -> list[Tensor]:
            if device.type not in by_device:
                by_device[device.type] = self._load(fields, device.type)
            return by_device[device.type](inputs, device)

        return run

    def make_op(self, grad_func: GradFunc | None = None) -> Callable[..., Any]:
        """Compiles the op, and gives a function from its inputs to its output, or a tuple of them.

        Without backward code, grad_func(op, *output_gradients) may give the inputs' gradients from
        op.inputs and op.outputs.
        """
        if grad_func and self.description.is_grad_defined:
            raise ValueError("grad_func must be left out for an op that has c_bw_code")
        with self.global_lock:
            key = (self.cache_key, grad_func)
            if key not in self.op_cache:
                forward = self._loader(self._fields)
                self.op_cache[key] = _differentiable(
                    self._fields, forward, grad_func or self._compiled_gradient()
                )
            return self.op_cache[key]

    def _compiled_gradient(self) -> GradFunc | None:
        if (description := self.description.grad()) is None:
            return None
        run = self._loader(description.completed())

        def gradient(op: SimpleNamespace, *output_gradients: Tensor) -> list[Tensor | None]:
            known = [*op.inputs, *op.outputs, *output_gradients]
            results = iter(
                run([known[i] for i in self._fields["grad_input_map"]], _device_of(op.inputs))
            )
            return [None if info["gradient"] else next(results) for info in self._fields["in_info"]]

        return gradient


def _device_of(tensors: Sequence[Tensor]) -> torch.device:
    return next((t.device for t in tensors if t.device.type != "cpu"), torch.device("cpu"))


def _differentiable(
    fields: dict[str, Any], run: Callable[..., list[Tensor]], gradient: GradFunc | None
) -> Callable[..., Any]:
    infos = fields["in_info"]

    class Op(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
            outputs = run(inputs, _device_of(inputs))
            ctx.save_for_backward(*inputs, *outputs)
            return tuple(outputs)

        @staticmethod
        @once_differentiable
        def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
            if gradient is None:
                raise RuntimeError(
                    f"{fields['name']} has no gradient; give it c_bw_code, or detach its inputs"
                )
            saved = ctx.saved_tensors
            op = SimpleNamespace(inputs=saved[: len(infos)], outputs=saved[len(infos) :])
            results = gradient(op, *output_gradients)
            results = [results] if isinstance(results, Tensor) else results
            return tuple(
                g if needed else None
                for g, needed in zip(results, ctx.needs_input_grad, strict=True)
            )

    def call(*values: Any) -> Any:
        if len(values) != len(infos):
            raise TypeError(f"{fields['name']} takes {', '.join(info['name'] for info in infos)}")
        inputs = [
            value
            if isinstance(value, Tensor)
            else torch.tensor(value, dtype=getattr(torch, info["dtype"]))
            for value, info in zip(values, infos, strict=True)
        ]
        outputs = Op.apply(*inputs)  # type: ignore[no-untyped-call]
        return outputs[0] if len(outputs) == 1 else outputs

    return call


def make_op(cls: Any, **kwargs: Any) -> Callable[..., Any]:
    """Compiles a description, an op class or a built-in op's name. `kwargs` go to OpMaker."""
    description = cls if isinstance(cls, OpDescription) else OpDescription.from_gen_base(cls)
    return OpMaker(description, **kwargs).make_op()


def demo() -> None:
    """Shows that this machine can compile ops, by building and running the low-memory LSTM."""
    print("nvcc:", ask_maker("find_nvcc") or "not found")
    x, state = torch.ones(3, 1, 2), torch.zeros(1, 1)
    out, _, _ = make_op("LstmLowMem")(
        x, torch.ones(3, 4), torch.zeros(4), state, state, x[..., 0], 0, 1
    )
    print("LstmLowMem:", out.flatten().tolist())
