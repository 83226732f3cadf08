"""Checks an ONNX model against the module that it was made from."""

import contextlib
import functools
import os
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from .._calling import probes, randomness, running
from .._calling.axes import Inputs, Sizes
from .._capturing.captured import Captured
from .._errors import VerificationError
from .._limits.guards import Source
from .._limits.sizes import all_hold, unique
from .._pytorch.private_torch import unset_fake_temporarily
from . import runtime_process

Model = onnx.ModelProto | str | os.PathLike[str]


class AvoidableError(VerificationError):
    """A fault at sizes that the model can refuse instead.

    That is one on an empty tensor, about which runtimes have their own ideas, or one in a branch
    that the example does not take.
    """

    def __init__(self, message: str, sizes: Sizes, origin: str) -> None:
        super().__init__(message)
        self.sizes, self.origin = sizes, origin


class _Session:
    """The outputs at the places `widened` are bfloat16 in the module, and may be float32 here."""

    def __init__(self, model: Model, widened: Collection[int]) -> None:
        self._widened = widened
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
        try:
            onnx.checker.check_model(source, full_check=True)
        except Exception as error:
            raise VerificationError(f"ONNX's checker refuses the model: {error}") from error
        self._source = source

    def load(self) -> list[str]:
        """Gives the names of the inputs. It is loaded anew after another model, or a crash."""
        try:
            return runtime_process.shared().load(self._source, torch.get_num_threads())
        except OSError as error:
            raise VerificationError(
                f"ONNX Runtime cannot load the model, so it cannot be checked: {error}"
            ) from error

    def run(self, inputs: Inputs) -> list[Tensor]:
        """Raises RuntimeError if the model fails on them."""
        pairs = zip(self.load(), inputs.flat().leaves, strict=True)
        feeds = {name: _to_array(torch.as_tensor(leaf)) for name, leaf in pairs}
        outputs = map(_to_tensor, runtime_process.shared().run(self._source, feeds))
        return [it.bfloat16() if i in self._widened else it for i, it in enumerate(outputs)]


def _to_array(tensor: Tensor) -> Any:
    tensor = tensor.detach().cpu().resolve_conj()
    if tensor.dtype is torch.bfloat16:
        return tensor.contiguous().view(torch.uint16).numpy()
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).numpy()


def _to_tensor(array: Any) -> Tensor:
    """No exported model has a tensor of uint16, so that type stands for bfloat16."""
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype is torch.uint16 else tensor


def _in_bfloat16(captured: Captured) -> set[int]:
    program = captured.program
    pairs = zip(
        program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True
    )
    own = [
        it
        for spec, it in pairs
        if spec.kind is OutputKind.USER_OUTPUT and isinstance(it, Node | int | float)
    ]
    types = (getattr(getattr(it, "meta", {}).get("val"), "dtype", None) for it in own)
    return {i for i, it in enumerate(types) if it is torch.bfloat16}


def _session_with_fixed_draws(
    captured: Captured, model: Model, files: contextlib.ExitStack, draw: randomness.Draw
) -> _Session:
    if isinstance(model, onnx.ModelProto):
        return _Session(randomness.with_fixed_draws(model, draw), _in_bfloat16(captured))
    fixed = randomness.with_fixed_draws(onnx.load(model, load_external_data=False), draw)
    # Beside the model, where its weights may lie.
    path = Path(model).with_suffix(f".{draw.uniform}.onnx")
    files.callback(path.unlink, missing_ok=True)
    onnx.save(fixed, path)
    return _Session(path, _in_bfloat16(captured))


def _open(captured: Captured, model: Model) -> _Session:
    try:
        session = _Session(model, _in_bfloat16(captured))
        session.load()
    except VerificationError as error:
        # Nothing says which branch is at fault, so the one that is furthest off goes first.
        last = captured.branches[-1]
        if last in (captured, captured.branch_for(captured.example.sizes())):
            raise
        raise AvoidableError(str(error), last.traced.sizes(), "") from error
    return session


def _sizes_to_check(branch: Captured) -> list[Sizes]:
    space, verdict = branch.space, branch.guards
    all_sizes = space.ordinary(verdict.needed)
    for guard in verdict.needed:
        outside = space.beyond(guard)[::2]
        all_sizes += outside + [space.within(verdict.needed, sizes) for sizes in outside]
    covered = list(all_sizes)
    for guard in verdict.needless:
        if guard.source is Source.BEND:
            covered += space.beyond(guard)
        elif all(guard.holds(it) or not all_hold(verdict.needed, it) for it in covered):
            covered += space.beyond(guard)[:1]
    return covered + space.corners(verdict.needed)


def _trials(captured: Captured) -> Iterator[probes.Probe]:
    if not captured.example.are_fake():
        yield probes.Probe(captured.example, captured.prober.results(captured.example))
    all_sizes = unique(it for branch in captured.branches for it in _sizes_to_check(branch))
    yield from map(captured.prober.at, all_sizes)


def verify_model(
    captured: Captured,
    model: Model,
    tolerance: float | None = None,
    comparison: running.Comparison | None = None,
) -> dict[str, Any]:
    """Raises VerificationError unless the model is valid and does what the module does.

    `tolerance` is the largest absolute difference allowed. By default it follows from the outputs'
    type and magnitude. The model's inputs are fed by position.
    """
    example = captured.example
    comparison = comparison or running.Comparison(captured.module, tolerance)
    checked: list[Inputs] = []
    refused: list[Inputs] = []
    with unset_fake_temporarily(), contextlib.ExitStack() as stack:
        stack.callback(runtime_process.shared().unload)
        session = _open(captured, model)
        fixed_session = functools.cache(
            functools.partial(_session_with_fixed_draws, captured, model, stack)
        )

        def run_fixed(given: Inputs, draw: randomness.Draw) -> list[Tensor]:
            return fixed_session(draw).run(given)

        for trial in _trials(captured) if running.can_run(captured.module) else ():
            if trial.expected is None:
                continue
            where = f"at {trial.inputs.describe()}"
            given, sizes = trial.inputs, trial.inputs.sizes()
            branch = captured.branch_for(sizes)
            is_allowed = branch is not None
            is_spare = branch not in (None, captured, captured.branch_for(example.sizes()))
            is_empty = 0 in captured.space.tiny_axes(sizes).values() and sizes != example.sizes()
            try:
                got = session.run(given)
            except VerificationError:
                raise
            except RuntimeError as error:
                message = f"the model fails {where}: {error}"
                has_results = any(it.numel() for it in trial.expected)
                if (is_allowed and is_empty and has_results) or (is_spare and not is_empty):
                    raise AvoidableError(message, sizes, "ONNX Runtime fails there") from error
                if is_allowed and not is_empty:
                    raise VerificationError(message) from error
                refused.append(given)
                continue
            rerun = functools.partial(run_fixed, given)
            if fault := comparison.fault(given, trial.expected, got, rerun):
                message = f"the model is wrong {where}: {fault}"
                if is_allowed and is_empty:
                    raise AvoidableError(message, sizes, "ONNX Runtime treats size 0 differently")
                if is_spare:
                    raise AvoidableError(message, sizes, "ONNX Runtime gives other results there")
                raise VerificationError(message)
            checked.append(trial.inputs)
    for remark in _remarks(captured, checked, comparison):
        warnings.warn(remark, stacklevel=6)
    return {
        "largest_difference": comparison.largest_difference if checked else None,
        "sizes": [inputs.shapes() for inputs in checked],
        "refused": [inputs.shapes() for inputs in refused],
        "guards": _limits(captured)
        if captured.others
        else [it.describe(example) for it in captured.guards.needed],
        "random_outputs": sorted(comparison.random_outputs),
    }


def _limits(captured: Captured) -> list[str]:
    """The conditions that exclude sizes which the module takes."""
    if captured.others:
        return [captured.describe_branches()] if captured.frontier else []
    return [it.describe(captured.example) for it in captured.guards.limiting]


def _remarks(
    captured: Captured, checked: list[Inputs], comparison: running.Comparison
) -> Iterator[str]:
    example = captured.example
    if limits := _limits(captured):
        yield f"the exported model runs only where {' and '.join(limits)}"
    if comparison.random_outputs:
        yield (
            f"the outputs {sorted(comparison.random_outputs)} are random, so they were checked "
            "with fixed draws" + ("; call eval() on the module" if captured.module.training else "")
        )
    for group in captured.space.groups if checked else ():
        if len({inputs.sizes()[group[0]] for inputs in checked}) == 1:
            yield f"the model could not be checked at another size of {example.spell(group[0])}"
