"""Answers one request of a `capture`, `onnx_export` or `forward` job.

The trainer's ask_python.cc writes request.json, and reads reply.json.
"""

import json
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy
import torch

from ..._users_code import code
from ..._users_code.errors import describe
from .._calling import running
from .._errors import ExportError, explain
from .._to_onnx import to_onnx
from . import returnn, transform
from .capture_job import run_capture_job

Request = dict[str, Any]
_MODEL = "model.onnx"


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
        **{name: request[name] for name in ("weights", "keep_weights", "weights_tolerance")},
        **options,
    )
    names = {"inputs": model.graph.input, "outputs": model.graph.output}
    result = dict(report["verification"]) | {key: [it.name for it in names[key]] for key in names}
    return result | ({"weights": report["weights"]} if request["weights"] else {})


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
    module, weights = code.build_module(request["model"], request), _load(request)["model"]
    _add_tied_names(module, weights)
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise ExportError(f"checkpoint: it does not fit the module: {error}") from None
    with running.seeded(0):
        args, axes = _example(request["inputs"])
    names = [entry["name"] for entry in request["inputs"]]
    options = {"input_names": names, "output_names": request["output_names"]}
    return _export(request, module, args, dynamic_shapes=tuple(axes), **options)


def _export_returnn(request: Request) -> Request:
    if request["returnn_root"]:
        sys.path.insert(0, request["returnn_root"])
    with returnn.forward_step(request, _load(request)) as step:
        names = {"input_names": step.input_names, "output_names": step.output_names}
        return _export(request, step, step.example, dynamic_shapes=step.axes, **names)


def _capture(request: Request) -> None:
    run_capture_job(request, Path("model"))


def _apply_transform(request: Request) -> Request:
    offered = {"id": "", "labels": request["labels"]}
    call = code.bind("transform", request["transform"], offered, positional=1)
    code.seed_all(0)
    takes_id = "id" in call.keywords and "id" not in request["transform"]["args"]
    return transform.serve(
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
        is_exporting = request["task"].startswith("export")
        reply = {"error": explain(error) if is_exporting else describe(error)}
    Path("reply.json").write_text(json.dumps(reply))


if __name__ == "__main__":
    main()
