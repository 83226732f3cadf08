"""The `capture` job: a user's module as the graphs that the C++ trainer runs."""

import inspect
import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from . import _audit, _conversion, _rewrite, _running
from ._axes import Inputs
from ._capture import Captured, capture
from ._errors import CaptureError, UnsupportedOperatorError, explain
from ._native import native
from ._options import ExportOptions

_FORMAT = 1
_USUAL_FRAMES = 128
_BATCH_SIZES = (1, 2, 3, 4, 5, 7, 8, 16, 31, 32, 64, 128, 1024)
_RUNNABLE = (
    "aten::",
    "cairn::",
    "cairn_capture::rnn",
    *(f"higher_order::{it}" for it in ("cond", "while_loop", "scan", "map_impl", "wrap_with_")),
)
_SHAPES = ({0: "batch", 1: "time"}, {0: "batch"})


def _arguments(
    mod: torch.nn.Module, request: dict[str, Any], lengths: Tensor
) -> tuple[Tensor, ...]:
    shape = (len(lengths), int(lengths.max()), request["input_dim"])
    with _running.seeded(0):
        classes = request["input_classes"]
        frames = torch.randint(classes, shape).float() if classes else torch.randn(shape)
    frames[torch.arange(shape[1]) >= lengths[:, None]] = 0
    parameters = list(inspect.signature(mod.forward).parameters.values())[1:2]
    takes_lengths = any(it.default is it.empty or "len" in it.name for it in parameters)
    return (frames, lengths) if takes_lengths else (frames,)


def _output_lengths(result: Any, lengths: Tensor, outputs: int) -> Tensor:
    logits, *rest = result if isinstance(result, tuple | list) and result else (result,)
    if len(rest) > 1 or not all(isinstance(it, Tensor) for it in (logits, *rest)):
        raise CaptureError("forward must return logits, or a tuple of logits and their lengths")
    if logits.dim() != 3 or (logits.shape[0], logits.shape[2]) != (len(lengths), outputs):
        raise CaptureError(
            f"its logits are {list(logits.shape)}, but must be [{len(lengths)} sequences, time, "
            f"{outputs} outputs]; the function is given num_outputs if it has such a parameter"
        )
    if not rest and logits.shape[1] != lengths.max():
        raise CaptureError("it changes the number of frames, so it must return their lengths too")
    found: Tensor = rest[0] if rest else lengths
    if found.shape != lengths.shape or found.max() > logits.shape[1]:
        raise CaptureError(f"it gives the lengths {found.tolist()} to logits {list(logits.shape)}")
    return found


def _subsampling(mod: torch.nn.Module, request: dict[str, Any], frames: int) -> int:
    """0 unless the output's lengths are the input's divided by a whole number, rounded up."""
    lengths = torch.arange(frames, max(frames - 16, request["frames"][0] - 1), -1)
    arguments = _arguments(mod, request, lengths)
    with torch.no_grad(), _running.restoring_buffers(mod):
        found = _output_lengths(mod(*arguments), lengths, request["outputs"])
    factors = range(1, frames + 1)
    return next((it for it in factors if ((lengths + it - 1) // it == found).all()), 0)


def _check_weights(mod: torch.nn.Module) -> None:
    tensors: dict[str, Tensor] = dict(mod.named_parameters(remove_duplicate=False))
    for name, weight in tensors.items():
        if weight.requires_grad and weight.dtype != torch.float32:
            raise CaptureError(f"{name} is {weight.dtype}, but the trainer's weights are float32")
    tensors |= dict(mod.named_buffers(remove_duplicate=False))
    if others := sorted(mod.state_dict().keys() - tensors.keys()):
        raise CaptureError(f"its state dict has {others[0]}, which is no parameter or buffer")


def _check_graph(captured: Captured, shortest: int, longest: int) -> None:
    for node in _rewrite.calls(captured.program.graph_module):
        name = _rewrite.operator_name(node.target)
        if name is not None and not name.startswith(_RUNNABLE):
            raise CaptureError(f"it calls {name}, which the trainer does not have")
    for guard in captured.guards.limiting:
        for batch in _BATCH_SIZES:
            for frames in range(shortest, longest + 1):
                if not guard.holds({at: (batch, frames)[at[1]] for at in captured.example.axes}):
                    raise CaptureError(
                        f"its graph would hold only where {guard.describe(captured.example)}, and "
                        f"a batch may have {batch} sequences of {frames} frames"
                    )
    _audit.refuse_differences(captured)


def _capture_for_export(mod: torch.nn.Module, arguments: Any, shapes: Any) -> Captured:
    """Decomposed as far as the exporter needs, since it will have no Python to ask."""

    def captured_for(has_converter: Callable[[str], bool]) -> Captured:
        return capture(mod, arguments, None, shapes, has_converter=has_converter)

    try:
        return _conversion.convert_or_decompose(captured_for, _conversion.convert, None)[0]
    except (UnsupportedOperatorError, native.Refusal) as error:
        print(f"warning: this model can be trained, but not exported to ONNX: {error.args[0]}")
        return captured_for(lambda name: True)


def _save_without_state_dict(captured: Captured, path: Path) -> None:
    captured.save(path)
    with (
        zipfile.ZipFile(io.BytesIO(path.read_bytes())) as whole,
        zipfile.ZipFile(path, "w") as bare,
    ):
        for name in whole.namelist():
            is_weight = "/data/weights/" in name and not name.endswith(".json")
            if "/data/" in name or "/models/" in name:
                content = b"" if is_weight else whole.read(name)
                bare.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def capture_for_training(mod: torch.nn.Module, request: dict[str, Any], folder: Path) -> None:
    """Writes what worker/train/captured_network.h describes."""
    shortest, longest = request["frames"]
    frames = max(shortest, min(longest, _USUAL_FRAMES), 2)
    lengths = torch.tensor([(frames + shortest) // 2, frames, (3 * frames + shortest) // 4])
    arguments = _arguments(mod, request, lengths)
    shapes = _SHAPES[: len(arguments)]
    try:
        with torch.no_grad(), _running.restoring_buffers(mod):
            result = mod.train()(*(it.clone() for it in arguments))
    except Exception as error:
        given = " and ".join(f"{it.dtype}{list(it.shape)}" for it in arguments)
        raise CaptureError(f"{type(mod).__name__} fails on {given}: {explain(error)}") from error
    _output_lengths(result, lengths, request["outputs"])
    folder.mkdir(exist_ok=True)
    try:
        _check_weights(mod)
        _audit.refuse_hidden_behaviour(mod, Inputs.of(mod, arguments, None, None))
        # Not made functional: that would lose no_grad, and autograd copes with in-place calls.
        training = capture(mod, arguments, None, shapes, ExportOptions(remove_inplace=False))
        _check_graph(training, shortest, longest)
        training.save(folder / "training.pt2")
        inference = _capture_for_export(mod.eval(), arguments, shapes)
        _check_graph(inference, shortest, longest)
        _save_without_state_dict(inference, folder / "inference.pt2")
    except CaptureError as error:
        raise CaptureError(
            f"{type(mod).__name__} cannot be trained without Python: {error}\n"
            "To train it as it is, run your own script as a `command` job."
        ) from error
    facts = {key: request[key] for key in ("model", "input_dim", "input_classes", "outputs")}
    facts |= {"format": _FORMAT, "subsampling": _subsampling(mod, request, frames)}
    (folder / "capture.json").write_text(json.dumps(facts, indent=1))
