"""to_streaming_onnx: a module's step with its state as inputs and outputs."""

import json
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor

from .._calling import running
from .._converting.small_weights import SmallWeights
from .._to_onnx import to_onnx
from .chunks import Sequences
from .step import Step
from .trial import Judge, Trial

_METADATA = "cairn_streaming"
_USUAL_CHUNKS = (1, 2, 5)
_NOT_FOR_STREAMS = {"kwargs", "as_function", "function_options", "return_builder"}


def to_streaming_onnx(
    mod: torch.nn.Module,
    args: Tensor | Sequence[Tensor],
    dynamic_shapes: Sequence[Any],
    *,
    step: Callable[..., Any] | None = None,
    state_name: str | None = None,
    initial_state: Any = None,
    chunk_size: int | Sequence[int] = _USUAL_CHUNKS,
    lookahead: int = 0,
    whole: Callable[..., Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    filename: str | os.PathLike[str] | None = None,
    return_optimize_report: bool = False,
    **options: Any,
) -> Any:
    """Exports `step(*chunk, state) -> (*outputs, state)`, which by default is `mod` itself.

    `args` is a whole sequence, which is cut along the axis that `dynamic_shapes` names "time". The
    ONNX model is run on the chunks with its own states, and must give what the module gives for the
    whole. docs/export/deployment.md describes the parameters; `options` go to to_onnx.
    """
    if refused := sorted(options.keys() & _NOT_FOR_STREAMS):
        raise TypeError(f"to_streaming_onnx does not take {refused[0]}")
    is_fixed = isinstance(chunk_size, int)
    sizes = [chunk_size] if isinstance(chunk_size, int) else sorted(chunk_size)
    if not sizes or sizes[0] < 1 or lookahead < 0:
        raise ValueError("chunk_size must be at least 1, and lookahead at least 0")
    if filename is not None and (Path(filename).is_dir() or not Path(filename).parent.is_dir()):
        raise OSError(f"cannot write {filename}; name a file in a folder that exists")
    small = SmallWeights(mod, *map(options.get, ("weights", "keep_weights", "weights_tolerance")))
    if options.get("keep_weights"):
        options["keep_weights"] = [f"module.{name}" for name in options["keep_weights"]]
    example = Sequences.of([args] if isinstance(args, Tensor) else args, dynamic_shapes, lookahead)
    example.check_length(sizes[-1])
    trial = Trial(mod, Step(mod, step, state_name), example, initial_state, sizes, is_fixed)
    if whole is None and step is not None and is_fixed:
        whole = mod
    verify = options.get("verify", True)
    judge = Judge(mod, None if isinstance(verify, bool) else float(verify), small)
    with running.restoring_buffers(mod):
        if verify is not False:
            trial.check_against_whole(whole, judge)
        slots, rules = trial.find_state(judge)
    names = trial.names(slots, input_names, output_names)
    target = Path(filename or "model.onnx")
    with tempfile.TemporaryDirectory(
        prefix=".cairn-export-", dir=target.parent if filename else None
    ) as folder:
        path = Path(folder, target.name)
        model, report = to_onnx(
            **trial.for_export(slots),
            **names,
            **options,
            filename=path,
            return_optimize_report=True,
        )
        saved = onnx.load(path, load_external_data=False)
        for proto in (saved, getattr(model, "model_proto", model)):
            proto.metadata_props.add(key=_METADATA, value=json.dumps(rules))
        onnx.save(saved, path)
        if verify is not False:
            with running.restoring_buffers(mod):
                report["streaming"] = trial.check_model(path, rules, judge)
        for written in sorted(Path(folder).iterdir(), key=path.__eq__) if filename else ():
            written.replace(target.parent / written.name)
    return (model, report) if return_optimize_report else model
