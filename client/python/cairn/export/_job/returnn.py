"""A RETURNN config's get_model and forward_step as one module, under RETURNN's names."""

import contextlib
import copy
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from .._errors import ExportError

_CONFIG = "returnn.config"
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "truediv": operator.floordiv,
    "ceildiv": lambda a, b: (a + b - 1) // b,
}


def _in_order(names: list[str], wanted: list[str] | None, parameter: str) -> list[str]:
    if wanted is not None and sorted(wanted) != sorted(names):
        raise ExportError(f"{parameter}: the config has {names}; give those, in any order")
    return wanted or names


class ForwardStep(torch.nn.Module):
    def __init__(self, config: Any, request: dict[str, Any], checkpoint: dict[str, Any]) -> None:
        import returnn.frontend as rf
        from returnn.tensor import utils
        from returnn.torch.data.tensor_utils import tensor_dict_numpy_to_torch_
        from returnn.torch.frontend.bridge import rf_module_to_pt_module

        super().__init__()
        for name in ("get_model", "forward_step", "extern_data", "model_outputs"):
            if config.typed_value(name) is None:
                raise ExportError(f"returnn_config: it must define {name}")
        self._config = config
        self._position = {"epoch": checkpoint.get("epoch", 1), "step": checkpoint.get("step", 0)}
        rf.init_forward_step_run_ctx(**self._position)
        model = config.typed_value("get_model")(**self._position)
        self._model = [model]  # In a list, so that it is not registered a second time.
        self.model = rf_module_to_pt_module(model) if isinstance(model, rf.Module) else model
        try:
            self.model.load_state_dict(checkpoint["model"])
        except (KeyError, RuntimeError) as error:
            raise ExportError(f"checkpoint: it does not fit the config's model: {error}") from None
        device = "cuda" if request["device"] == "gpu" else "cpu"
        self.model.to(device).eval()

        self._inputs, self._outputs = (
            self._templates(it) for it in ("extern_data", "model_outputs")
        )
        # A step defines these, and RETURNN would keep the first step's definition for all others.
        own = [it for it in self._outputs.all_dims() if it not in self._inputs.all_dims()]
        self._open_dims = [(it, _state_of(it)) for it in own if it.dimension is None]
        data = self._inputs.copy_template()
        varying = [dim for dim in data.all_dims() if dim.dimension is None]
        most = {dim: 3 if dim.is_batch_dim() else 64 + 8 * i for i, dim in enumerate(varying)}
        least = {dim: size if dim.is_batch_dim() else size // 2 for dim, size in most.items()}
        utils.tensor_dict_fill_random_numpy_(data, dyn_dim_max_sizes=most, dyn_dim_min_sizes=least)
        tensor_dict_numpy_to_torch_(data)
        raw = data.as_raw_tensor_dict(include_scalar_dyn_sizes=False, exclude_duplicate_dims=True)
        self.input_names = _in_order(list(raw), request["input_names"], "input_names")
        # RETURNN keeps lengths on the CPU.
        self.example = [
            raw[it].to(device) if it in data.data else raw[it] for it in self.input_names
        ]
        self.axes = tuple(self._axes_of(name) for name in self.input_names)
        with torch.no_grad():
            outputs = list(self._step(self.example))
        self.output_names = _in_order(outputs, request["output_names"], "output_names")

    def _templates(self, name: str) -> Any:
        from returnn.tensor import TensorDict

        templates = TensorDict()
        templates.update(self._config.typed_value(name), auto_convert=True)
        for key, template in list(templates.data.items()):
            if name == "extern_data" and not template.available_for_inference:
                del templates.data[key]
        return templates

    def _axes_of(self, name: str) -> dict[int, str]:
        key, _, axis = name.partition(":size")
        dims = self._inputs[key].dims
        dims = dims[int(axis)].dyn_size_ext.dims if axis else dims
        return {i: _name_of(dim) for i, dim in enumerate(dims) if dim.dimension is None}

    def _step(self, tensors: Any) -> dict[str, Tensor]:
        import returnn.frontend as rf

        for dim, state in self._open_dims:
            for name, value in state.items():
                setattr(dim, name, _copied(value))
        data = self._inputs.copy_template()
        data.reset_content()
        self._outputs.reset_content()
        data.assign_from_raw_tensor_dict_(
            dict(zip(self.input_names, tensors, strict=True)),
            with_scalar_dyn_sizes=False,
            duplicate_dims_are_excluded=True,
        )
        for value in data.data.values():
            for dim, size in zip(value.dims, value.raw_tensor.shape, strict=True):
                if dim.dyn_size_ext is not None and not dim.dyn_size_ext.dims:
                    dim.dyn_size_ext.raw_tensor = torch.full((), size, dtype=torch.int32)
        rf.init_forward_step_run_ctx(expected_outputs=self._outputs, **self._position)
        self._config.typed_value("forward_step")(model=self._model[0], extern_data=data)
        rf.get_run_ctx().check_outputs_complete()
        outputs = rf.get_run_ctx().outputs
        for dim in outputs.all_dims():
            if dim.dimension is None and not dim.is_batch_dim():
                dim.complete_dyn_size()
        raw: dict[str, Tensor] = outputs.as_raw_tensor_dict(include_scalar_dyn_sizes=False)
        if missing := [name for name, tensor in raw.items() if tensor is None]:
            raise ExportError(f"returnn_config: forward_step gives {missing[0]} no value")
        return raw

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        with _symbolic_dims() if torch.compiler.is_exporting() else contextlib.nullcontext():
            outputs = self._step(tensors)
        return tuple(outputs[name] for name in self.output_names)


@contextlib.contextmanager
def _symbolic_dims() -> Iterator[None]:
    """RETURNN takes a dimension's size from its lengths, of which a graph knows nothing.

    Here it is that of the first tensor seen with this dimension, or is computed from such sizes.
    """
    from returnn.frontend._cache import Cache
    from returnn.tensor import Dim
    from returnn.tensor import Tensor as Described

    sizes: list[tuple[Any, Any]] = []  # A dimension's hash changes when it is declared as another.
    raw_tensor, get_dim_value = Described.raw_tensor, Dim.get_dim_value

    def find(dim: Any) -> Any:
        if dim.dimension is not None:
            return dim.dimension
        return next((size for known, size in sizes if known == dim), None)

    def set_raw_tensor(described: Any, raw: Any) -> None:
        raw_tensor.fset(described, raw)
        for dim, size in zip(described.dims, () if raw is None else raw.shape, strict=False):
            if find(dim) is None:
                sizes.append((dim, size))

    def size_of(dim: Any) -> Any:
        if (size := find(dim)) is not None:
            return size
        if (op := dim.derived_from_op) and op.kind in _ARITHMETIC:
            return functools.reduce(_ARITHMETIC[op.kind], map(size_of, op.inputs))
        size = get_dim_value(dim)
        sizes.append((dim, size.item() if isinstance(size, Tensor) else size))
        return sizes[-1][1]

    with (
        patch.object(Described, "raw_tensor", raw_tensor.setter(set_raw_tensor)),
        patch.object(Dim, "get_dim_value", size_of),
        patch.object(Cache, "get", lambda cache, key, default=None: default),  # Keyed by lengths.
        patch.object(Cache, "set", lambda cache, key, value: None),
    ):
        yield


def _state_of(dim: Any) -> dict[str, Any]:
    return {name: _copied(getattr(dim, name)) for name in ("dyn_size_ext", "_extra")}


def _copied(value: Any) -> Any:
    return value.copy_template() if hasattr(value, "copy_template") else copy.copy(value)


def _name_of(dim: Any) -> str:
    return "batch" if dim.is_batch_dim() else str(dim.name)


@contextlib.contextmanager
def forward_step(request: dict[str, Any], checkpoint: dict[str, Any]) -> Iterator[ForwardStep]:
    try:
        import returnn.frontend as rf
        from returnn.config import Config, global_config_ctx
        from returnn.frontend import _native
        from returnn.log import log
        from returnn.util.basic import BehaviorVersion
    except ImportError as error:
        raise ExportError(
            f"this Python cannot import RETURNN ({error}); set returnn_root or returnn_python_exe"
        ) from None
    log.initialize(verbosity=[3])
    config = Config()
    with global_config_ctx(config):
        config.load_file(_CONFIG)
        if config.value("backend", "torch") != "torch" or config.bool("use_tensorflow", False):
            raise ExportError("returnn_config: only the backend torch can be exported to ONNX")
        BehaviorVersion.set(config.int("behavior_version", None))
        _native.set_enabled(False)  # Its compiled shortcuts would pass by _symbolic_dims.
        rf.select_backend_torch()
        yield ForwardStep(config, request, checkpoint)
