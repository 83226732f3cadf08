"""The description of an op. Checking it, and deriving its gradient's, is done in ops/maker."""

import ctypes
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any

from ._library import Text, load

Info = Mapping[str, Any]


@cache
def _maker() -> ctypes.CDLL:
    library = load("cairn_op_maker_c")
    library.cairn_op_maker.restype = ctypes.c_bool
    return library


def ask_maker(action: str, error: type[Exception] = ValueError, **request: Any) -> Any:
    text, answer = json.dumps({"action": action, **request}, default=os.fspath), Text()
    if not _maker().cairn_op_maker(text.encode(), answer):
        raise error(str(answer))
    return json.loads(str(answer))


@dataclass
class OpDescription:
    """An op's tensors and C code; docs/ops/ops.md lists the keys of in_info and out_info."""

    in_info: Sequence[Info]
    out_info: Sequence[Info]
    c_fw_code: str
    c_bw_code: str | None = None
    c_extra_support_code: str | Mapping[str, str] | None = None
    code_version: Sequence[int] | None = None
    cpu_support: bool = True
    grad_input_map: Sequence[int] | Callable[..., Sequence[int]] | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if callable(pick := self.grad_input_map):
            self.grad_input_map = None
            self.grad_input_map = tuple(pick(*self.completed()["grad_input_map"]))
        self.completed()

    @classmethod
    def from_gen_base(cls, gen_base: Any) -> "OpDescription":
        """Makes one of an object with these fields as attributes, or of a built-in op's name."""
        if isinstance(gen_base, str):
            return cls(**ask_maker("describe", builtin=gen_base))
        names = [field.name for field in fields(cls) if field.name not in ("name", "code_version")]
        given = {name: getattr(gen_base, name) for name in names if hasattr(gen_base, name)}
        return cls(**given, name=getattr(gen_base, "__name__", type(gen_base).__name__))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "OpDescription":
        """Reads one from the YAML or JSON that the job compile_native_op takes."""
        try:
            return cls(**ask_maker("describe", yaml=Path(path).read_text("utf-8-sig")))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    @property
    def is_grad_defined(self) -> bool:
        """Whether it has backward code."""
        return self.c_bw_code is not None

    def completed(self) -> dict[str, Any]:
        """The fields, checked and with every default filled in."""
        return dict(ask_maker("describe", fields=vars(self)))

    def grad(self) -> "OpDescription | None":
        """The op `GradOfNAME`, whose forward code is this op's backward code."""
        if not self.is_grad_defined:
            return None
        return OpDescription(**ask_maker("gradient", fields=vars(self)))
