"""The `capture` job: a user's module as the graphs that the C++ trainer runs."""

import contextlib
import io
import json
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..._users_code.errors import place_of
from ..._users_code.examples import noise
from ..._users_code.step import logits_and_lengths
from .. import _rewrite
from .._calling import running
from .._calling.axes import Inputs
from .._calling.lengths import lengths_parameter
from .._capturing.capture import capture
from .._capturing.captured import Captured
from .._converting import conversion
from .._errors import CaptureError, UnsupportedOperatorError, explain, without_folders
from .._module_state import first_call
from .._module_state.snapshot import Snapshot
from .._native import native
from .._options import ExportOptions
from . import audit

_FORMAT = 1
LIVE_FORMAT = 2
SIZES = ("input_dim", "input_classes", "outputs")
_SIZES_CHECKED = "/extra/sizes_checked"
_USUAL_FRAMES = 128
_USUAL_SAMPLES = 8000
_MOST_LENGTHS = 30_000
_BATCH_SIZES = (1, 2, 3, 4, 5, 7, 8, 16, 31, 32, 64, 128, 1024)
_RUNNABLE = (
    "aten::",
    "cairn::",
    "cairn_capture::rnn",
    *(f"higher_order::{it}" for it in ("cond", "while_loop", "scan", "map_impl", "wrap_with_")),
)
_SHAPES = ({0: "batch", 1: "time"}, {0: "batch"})


def _example(mod: torch.nn.Module, request: dict[str, Any], lengths: Tensor) -> Inputs:
    frames = noise(request, lengths)
    parameter = lengths_parameter(mod.forward)
    args = (frames, lengths) if isinstance(parameter, int) else (frames,)
    return Inputs.of(mod, args, {parameter: lengths} if isinstance(parameter, str) else {}, None)


def _call(mod: torch.nn.Module, example: Inputs) -> Any:
    args, kwargs = example.copy().arguments()
    with torch.no_grad(), running.restoring_buffers(mod):
        return mod(*args, **kwargs)


def _capture(mod: torch.nn.Module, example: Inputs, **options: Any) -> Captured:
    return capture(mod, *example.arguments(), _SHAPES[: len(example.leaves)], **options)


def _output_lengths(result: Any, lengths: Tensor, request: dict[str, Any]) -> Tensor:
    logits, *rest = result if isinstance(result, tuple | list) and result else (result,)
    if len(rest) > 1 or not all(isinstance(it, Tensor) for it in (logits, *rest)):
        raise CaptureError("forward must return logits, or a tuple of logits and their lengths")
    # What an encoder gives to a loss with parts of its own may have any width.
    outputs = logits.shape[-1] if request.get("encodes") else request["outputs"]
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


def example_frames(request: dict[str, Any]) -> int:
    shortest, longest = request["frames"]
    usual = _USUAL_SAMPLES if request.get("waveform") else _USUAL_FRAMES
    return int(max(shortest, min(longest, usual), 2))


def _example_lengths(request: dict[str, Any]) -> Tensor:
    frames, shortest = example_frames(request), request["frames"][0]
    return torch.tensor([(frames + shortest) // 2, frames, (3 * frames + shortest) // 4])


def subsampling_of(mod: torch.nn.Module, request: dict[str, Any]) -> int:
    """The whole number by which it divides lengths, rounding up; or 0 if there is none."""
    frames = example_frames(request)
    lengths = torch.arange(frames, max(frames - 16, request["frames"][0] - 1), -1)
    result = _call(mod, _example(mod, request, lengths))
    found = _output_lengths(result, lengths, request)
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


def _refuse_kept_state(mod: torch.nn.Module, example: Inputs, fresh: Snapshot) -> None:
    """Refuses a module that keeps something from its first call.

    `fresh` is from before that call, which capture() comes too late to see.
    """
    varying = Inputs.of(mod, *example.arguments(), _SHAPES[: len(example.leaves)])
    first_call.refuse_assigned_data(mod, varying, fresh)
    for then_eval in (False, True):
        first_call.refuse_kept_inputs(mod, varying, fresh, then_eval)
    first_call.refuse_kept_weights(mod, varying, fresh)


def _lengths_to_try(shortest: int, longest: int) -> list[int]:
    """All, unless they are as many as a waveform's: then both ends, and a spread between them."""
    every = range(shortest, longest + 1)
    if len(every) <= _MOST_LENGTHS:
        return list(every)
    part = _MOST_LENGTHS // 3
    return [*every[:part], *every[part : -part : len(every) // part | 1], *every[-part:]]


def _check_graph(captured: Captured, shortest: int, longest: int) -> None:
    for node in _rewrite.calls(captured.program.graph_module):
        name = _rewrite.operator_name(node.target)
        if name is not None and not name.startswith(_RUNNABLE):
            raise CaptureError(f"it calls {name}, which the trainer does not have")
    for guard in captured.guards.limiting:
        for batch in _BATCH_SIZES:
            for frames in _lengths_to_try(shortest, longest):
                if not guard.holds({at: (batch, frames)[at[1]] for at in captured.example.axes}):
                    raise CaptureError(
                        f"its graph would hold only where {guard.describe(captured.example)}, and "
                        f"a batch may have {batch} sequences of {frames} frames"
                    )
    audit.refuse_partial_ties(captured)
    audit.refuse_differences(captured)


def _capture_for_export(mod: torch.nn.Module, example: Inputs) -> Captured:
    """A graph that is decomposed as far as the exporter needs, which will have no Python to ask."""

    def captured_for(has_converter: Callable[[str], bool]) -> Captured:
        return _capture(mod, example, has_converter=has_converter)

    try:
        return conversion.convert_or_decompose(captured_for, conversion.convert, None)[0]
    except (UnsupportedOperatorError, native.Refusal) as error:
        print(f"warning: this model can be trained, but not exported to ONNX: {error.args[0]}")
        return captured_for(lambda name: True)


def _save(captured: Captured, path: Path) -> None:
    """Writes the graph without this machine's folders, since checkpoints are passed around."""
    for module in _rewrite.graph_modules(captured.program.graph_module):
        for node in module.graph.nodes:
            if trace := node.meta.get("stack_trace"):
                node.meta["stack_trace"] = without_folders(trace)
    captured.save(path)


def _save_without_state_dict(captured: Captured, path: Path) -> None:
    _save(captured, path)
    with (
        zipfile.ZipFile(io.BytesIO(path.read_bytes())) as whole,
        zipfile.ZipFile(path, "w") as bare,
    ):
        for name in whole.namelist():
            is_weight = "/data/weights/" in name and not name.endswith(".json")
            if "/data/" in name or "/models/" in name:
                content = b"" if is_weight else whole.read(name)
                bare.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        bare.writestr(zipfile.ZipInfo(name.partition("/")[0] + _SIZES_CHECKED), b"")


class NoGraphError(CaptureError):
    """The module works, but no graph would do the same."""


@contextlib.contextmanager
def _or_else_live() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise NoGraphError(explain(error)) from error


def capture_for_inference(mod: torch.nn.Module, live: dict[str, Any]) -> bytes:
    """The inference.pt2 of a module that was trained live."""

    def trim(module: torch.nn.Module, args: Any, result: Any) -> Any:
        logits, lengths = logits_and_lengths(module, result, args[0])
        return logits if lengths is None else (logits, lengths)

    with mod.register_forward_hook(trim), tempfile.TemporaryDirectory() as folder:
        captured = _capture_for_export(mod.eval(), _example(mod, live, _example_lengths(live)))
        for guard in captured.guards.limiting:
            print(f"warning: the model refuses all but {guard.describe(captured.example)}")
        _save_without_state_dict(captured, path := Path(folder, "inference.pt2"))
        return path.read_bytes()


def capture_for_training(mod: torch.nn.Module, request: dict[str, Any], folder: Path) -> None:
    """Writes what worker/toolkit/train/model/captured_network.h describes."""
    shortest, longest = request["frames"]
    lengths = _example_lengths(request)
    try:
        example = _example(mod, request, lengths)
    except CaptureError as error:
        raise CaptureError(f"{place_of(mod.forward)}: {error}") from None
    fresh = Snapshot(mod.train())
    try:
        result = _call(mod, example)
    except Exception as error:
        given = " and ".join(f"{it.dtype}{list(it.shape)}" for it in example.leaves)
        raise CaptureError(f"{type(mod).__name__} fails on {given}: {explain(error)}") from error
    _output_lengths(result, lengths, request)
    folder.mkdir(exist_ok=True)
    with _or_else_live():
        _check_weights(mod)
        audit.refuse_hidden_behaviour(mod, example)
        _refuse_kept_state(mod, example, fresh)
        # Not made functional: that would lose no_grad, and autograd copes with in-place calls.
        training = _capture(mod, example, export_options=ExportOptions(remove_inplace=False))
        _check_graph(training, shortest, longest)
        _save(training, folder / "training.pt2")
        inference = _capture_for_export(mod.eval(), example)
        _check_graph(inference, shortest, longest)
        _save_without_state_dict(inference, folder / "inference.pt2")
    facts = {key: request[key] for key in ("model", *SIZES)}
    if Path(source := facts["model"].get("python", "")).is_absolute():
        facts["model"] = facts["model"] | {"python": Path(source).name}
    facts["model"] = facts["model"] | {"place": place_of(type(mod))}
    facts |= {"format": _FORMAT, "subsampling": subsampling_of(mod, request)}
    (folder / "capture.json").write_text(json.dumps(facts, indent=1))
