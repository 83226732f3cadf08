"""What the jobs `capture`, `onnx_export` and `forward` ask of Python (worker/train/ask_python.h)."""

import functools
import importlib
import importlib.util
import inspect
import json
import os
import random
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy
import torch

from . import _returnn, _running, _transform
from ._errors import ExportError, explain
from ._to_onnx import to_onnx
from ._training import capture_for_training

Request = dict[str, Any]
_MODEL = "model.onnx"
_ARGUMENT_FOR = {
    "input_dim": "input_dim",
    "input_classes": "input_classes",
    "num_outputs": "outputs",
}


def _import(file: str, folder: str | None, owner: str) -> Any:
    # Last, so that the copy of `code` goes first.
    others = [folder] if folder else []
    if not file.endswith(".py"):
        sys.path += others
        return importlib.import_module(file)
    path = Path(os.environ.get("CAIRN_CODE", ""), file).absolute()
    if not path.is_file():
        raise ExportError(f"{owner}.python: the job's `code` has no {file}")
    sys.path += [str(path.parent), *others]
    name = path.stem if Path(file).is_absolute() else ".".join(Path(file).with_suffix("").parts)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


def _read_argument(text: str) -> Any:
    def as_text(constant: str) -> None:
        raise ValueError(constant)

    try:
        return json.loads(text, parse_constant=as_text)
    except ValueError:
        return text


def _bind(
    request: Request, owner: str, offered: Mapping[str, Any], positional: int = 0
) -> "functools.partial[Any]":
    """The function of the parameter `owner`, with its args and what it asks for of `offered`."""
    given = request[owner]
    file, _, name = given["python"].rpartition(":")
    function: Callable[..., Any] | None = getattr(
        _import(file, given.get("folder"), owner), name, None
    )
    if not callable(function):
        raise ExportError(f"{owner}.python: {file} has no function or class '{name}'")
    signature = inspect.signature(function)
    arguments = {key: value for key, value in offered.items() if key in signature.parameters}
    arguments |= {key: _read_argument(text) for key, text in given["args"].items()}
    try:
        signature.bind(*[None] * positional, **arguments)
    except TypeError as error:
        raise ExportError(f"{owner}.args: {error}; the function is {name}{signature}") from None
    seed = request.get("seed", 0) % 2**32
    for set_seed in (random.seed, numpy.random.seed, torch.manual_seed):
        set_seed(seed)
    return functools.partial(function, **arguments)


def _build_module(request: Request) -> torch.nn.Module:
    offered = {name: request[key] for name, key in _ARGUMENT_FOR.items() if key in request}
    module = _bind(request, "model", offered)()
    if not isinstance(module, torch.nn.Module):
        name = request["model"]["python"].rpartition(":")[2]
        raise ExportError(f"model.python: {name} returns a {type(module).__name__}, not a Module")
    return module


def _example(inputs: list[dict[str, Any]]) -> tuple[list[torch.Tensor], list[dict[int, str]]]:
    sizes: dict[str, int] = {}
    for entry in inputs:
        for axis in entry["shape"]:
            name, _, given = axis.partition("=")
            if not name or (given and not given.isdecimal()):
                raise ExportError(f"inputs: an axis is a number, a name or NAME=SIZE, not '{axis}'")
            if given or name not in sizes:
                usual = 64 + 8 * len(sizes) if sizes or len(entry["shape"]) == 1 else 3
                sizes[name] = int(given or (name if name.isdecimal() else usual))
    tensors, axes = [], []
    for entry in inputs:
        names = [axis.partition("=")[0] for axis in entry["shape"]]
        shape = [sizes[name] for name in names]
        if (measured := entry["lengths_of"]) is not None:
            if measured not in sizes:
                raise ExportError(f"inputs: no shape has the axis '{measured}' of lengths_of")
            count = int(numpy.prod(shape))
            values = (sizes[measured] - torch.arange(count) * sizes[measured] // (2 * count)).view(
                shape
            )
        elif entry["classes"] is not None or entry["dtype"] == "bool":
            values = (
                torch.randint(entry["classes"], shape) if entry["classes"] else torch.ones(shape)
            )
        elif (entry["dtype"] or "").startswith("int"):
            raise ExportError(f"inputs: say what {entry['name']} holds, with lengths_of or classes")
        else:
            values = torch.randn(shape)
        tensors.append(values.to(getattr(torch, entry["dtype"])) if entry["dtype"] else values)
        axes.append({i: name for i, name in enumerate(names) if not name.isdecimal()})
    return tensors, axes


def _export(request: Request, module: torch.nn.Module, args: Any, **options: Any) -> Request:
    model, report = to_onnx(
        module.eval(),
        tuple(args),
        target_opset=request["opset"],
        filename=_MODEL,
        verify=True if request["tolerance"] is None else request["tolerance"],
        return_optimize_report=True,
        **options,
    )
    names = {"inputs": model.graph.input, "outputs": model.graph.output}
    return dict(report["verification"]) | {key: [it.name for it in names[key]] for key in names}


def _load(request: Request) -> dict[str, Any]:
    """The checkpoint with its state dict under "model", wherever that was."""
    stored = torch.load(request["checkpoint"], map_location="cpu", weights_only=True)
    keys = ("model", "state_dict", "model_state_dict")
    found = [stored[key] for key in keys if isinstance(stored.get(key), Mapping)]
    # "model" may also hold the model's settings.
    found.sort(key=lambda inner: not any(map(torch.is_tensor, inner.values())))
    return {**stored, "model": found[0]} if found else {"model": stored}


def _add_tied_names(module: torch.nn.Module, weights: dict[str, Any]) -> None:
    """Safetensors hold a shared weight under only one of its names."""
    own = module.state_dict(keep_vars=True)
    stored = {id(tensor): weights[name] for name, tensor in own.items() if name in weights}
    for name, tensor in own.items():
        if name not in weights and id(tensor) in stored:
            weights[name] = stored[id(tensor)]


def _export_module(request: Request) -> Request:
    module, weights = _build_module(request), _load(request)["model"]
    _add_tied_names(module, weights)
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise ExportError(f"checkpoint: it does not fit the module: {error}") from None
    with _running.seeded(0):
        args, axes = _example(request["inputs"])
    names = [entry["name"] for entry in request["inputs"]]
    options = {"input_names": names, "output_names": request["output_names"]}
    return _export(request, module, args, dynamic_shapes=tuple(axes), **options)


def _export_returnn(request: Request) -> Request:
    if request["returnn_root"]:
        sys.path.insert(0, request["returnn_root"])
    with _returnn.forward_step(request, _load(request)) as step:
        names = {"input_names": step.input_names, "output_names": step.output_names}
        return _export(request, step, step.example, dynamic_shapes=step.axes, **names)


def _capture(request: Request) -> None:
    capture_for_training(_build_module(request), request, Path("model"))


def _apply_transform(request: Request) -> Request:
    call = _bind(request, "transform", {"id": "", "labels": request["labels"]}, positional=1)
    takes_id = "id" in call.keywords and "id" not in request["transform"]["args"]
    return _transform.serve(
        lambda scores, name: call(scores, id=name) if takes_id else call(scores),
        request["socket"],
        len(request["labels"]),
    )


def main() -> None:
    request = json.loads(Path("request.json").read_text())
    tasks = {
        "capture": _capture,
        "export_module": _export_module,
        "export_returnn": _export_returnn,
        "transform": _apply_transform,
    }
    try:
        reply: Request = {"result": tasks[request["task"]](request)}
    except Exception as error:
        traceback.print_exc()
        reply = {"error": explain(error)}
    Path("reply.json").write_text(json.dumps(reply))


if __name__ == "__main__":
    main()
