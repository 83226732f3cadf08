"""Checks an ONNX model against the module that it was made from."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor

from . import _probes, _running
from ._axes import Inputs
from ._capture import Captured
from ._errors import VerificationError
from ._private_torch import unset_fake_temporarily
from ._sizes import all_hold, unique

Model = onnx.ModelProto | str | os.PathLike[str]
_ONLY_FATAL_LOGS = 4


class _Session:
    def __init__(self, model: Model) -> None:
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
        try:
            onnx.checker.check_model(source, full_check=True)
        except Exception as error:
            raise VerificationError(f"ONNX's checker refuses the model: {error}") from error
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ONLY_FATAL_LOGS
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise VerificationError(
                f"ONNX Runtime cannot load the model, so it cannot be checked: {error}"
            ) from error

    def run(self, inputs: Inputs) -> list[Tensor]:
        feeds = {}
        for declared, leaf in zip(self._session.get_inputs(), inputs.flat().leaves, strict=True):
            tensor = torch.as_tensor(leaf).detach().cpu().resolve_conj()
            feeds[declared.name] = (
                torch.view_as_real(tensor) if tensor.is_complex() else tensor
            ).numpy()
        return [torch.from_numpy(output) for output in self._session.run(None, feeds)]


def _trials(captured: Captured) -> Iterator[_probes.Probe]:
    mod, space, verdict = captured.module, captured.space, captured.guards
    example = _probes.with_data(captured.example)
    if not captured.example.are_fake():
        yield _probes.Probe(example, _running.run_module(mod, example))
    all_sizes = space.ordinary(verdict.needed)
    for guard in verdict.needed:
        outside = space.beyond(guard)[::2]
        all_sizes += outside + [space.within(verdict.needed, sizes) for sizes in outside]
    covered = list(all_sizes)
    for guard in verdict.needless:
        if all(guard.holds(it) or not all_hold(verdict.needed, it) for it in covered):
            covered += space.beyond(guard)[:1]
    for seed, sizes in enumerate(unique(covered), start=1):
        yield _probes.probe(mod, example, sizes, seed)


def verify(captured: Captured, model: Model, tolerance: float | None = None) -> dict[str, Any]:
    """Raises VerificationError unless the model is valid and does what the module does.

    `tolerance` is the largest absolute difference allowed. By default it follows from the outputs'
    type and magnitude. The model's inputs are fed by position.
    """
    session = _Session(model)
    needed, example = captured.guards.needed, captured.example
    comparison = _running.Comparison(captured.module, tolerance)
    checked: list[Inputs] = []
    refused: list[Inputs] = []
    with unset_fake_temporarily():
        for trial in _trials(captured) if _running.can_run(captured.module) else ():
            if trial.expected is None:
                continue
            where = f"at {trial.inputs.describe()}"
            try:
                got = session.run(trial.inputs)
            except Exception as error:
                if all_hold(needed, trial.inputs.sizes()):
                    raise VerificationError(f"the model fails {where}: {error}") from error
                refused.append(trial.inputs)
                continue
            if fault := comparison.fault(trial.inputs, trial.expected, got):
                raise VerificationError(f"the model is wrong {where}: {fault}")
            checked.append(trial.inputs)
    for remark in _remarks(captured, checked, comparison):
        warnings.warn(remark, stacklevel=3)
    return {
        "largest_difference": comparison.largest_difference if checked else None,
        "sizes": [inputs.shapes() for inputs in checked],
        "refused": [inputs.shapes() for inputs in refused],
        "guards": [guard.describe(example) for guard in needed],
        "random_outputs": sorted(comparison.random_outputs),
    }


def _remarks(
    captured: Captured, checked: list[Inputs], comparison: _running.Comparison
) -> Iterator[str]:
    example = captured.example
    if limits := [guard.describe(example) for guard in captured.guards.limiting]:
        yield f"the exported model runs only where {' and '.join(limits)}"
    if comparison.random_outputs:
        yield (
            f"the outputs {sorted(comparison.random_outputs)} are random, so only their shapes "
            "were checked" + ("; call eval() on the module" if captured.module.training else "")
        )
    for group in captured.space.groups if checked else ():
        if len({inputs.sizes()[group[0]] for inputs in checked}) == 1:
            yield f"the model could not be checked at another size of {example.spell(group[0])}"
