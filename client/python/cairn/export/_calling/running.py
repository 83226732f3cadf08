"""Runs a module or a captured program without changing it, and compares results."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import GraphModule

from .._errors import explain
from .._pytorch import rnn
from .._pytorch.private_torch import FakeTensor, buffer_table, pytree
from . import randomness
from .axes import Inputs

aten = torch.ops.aten
_PRECISION = {torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.float64: 1e-6}
_FLOAT32_PRECISION = 1e-4
_MASK_VALUES = 1e4  # Beyond this a value does not count as typical of its tensor.


def has_no_data(tensor: Tensor) -> bool:
    return isinstance(tensor, FakeTensor) or tensor.is_meta


def can_run(mod: torch.nn.Module) -> bool:
    return not any(map(has_no_data, [*mod.parameters(), *mod.buffers()]))


@contextlib.contextmanager
def without_fast_attention() -> Iterator[None]:
    """nn.Transformer's fused path cannot be captured, and gives other values in the padding."""
    was = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    devices = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    with torch.random.fork_rng(devices):
        torch.manual_seed(seed)
        yield


@contextlib.contextmanager
def restoring_buffers(mod: torch.nn.Module) -> Iterator[None]:
    """Puts the module's buffers back afterwards.

    One that was None stays as the module fills it, since a cache is made only once.
    """
    tables = [(table, dict(table.items())) for table in map(buffer_table, mod.modules())]
    values = [(it, it.clone()) for it in mod.buffers() if not torch.nn.parameter.is_lazy(it)]
    try:
        yield
    finally:
        for table, entries in tables:
            for name, it in entries.items():
                if it is not None and (name not in table or table[name] is not it):
                    table[name] = it
        for buffer, value in values:
            if buffer.shape == value.shape and not torch.equal(buffer, value):
                buffer.data.copy_(value)


def flatten(result: Any) -> list[Tensor]:
    """The tensors of a result. Numbers become tensors; None and other constants are left out."""
    leaves = [it for it in pytree.tree_leaves(result) if isinstance(it, Tensor | int | float)]
    return [
        it.clone()
        if isinstance(it, Tensor)
        else torch.tensor(it, dtype=torch.float64 if isinstance(it, float) else None)
        for it in leaves
    ]


def call_module(mod: torch.nn.Module, inputs: Inputs, seed: int = 0) -> Any:
    """Calls the module as for inference. What it writes to its buffers stays."""
    args, kwargs = inputs.copy().arguments()
    # Otherwise torch.cond and its like would compile their functions anew for each size.
    uncompiled = torch.compiler.set_stance("force_eager")
    with uncompiled, torch.no_grad(), seeded(seed), without_fast_attention():
        return mod(*args, **kwargs)


def run_module(mod: torch.nn.Module, inputs: Inputs, seed: int = 0) -> list[Tensor]:
    with restoring_buffers(mod):
        return flatten(call_module(mod, inputs, seed))


class Interpreter(torch.fx.Interpreter):
    """Runs a graph as the C++ interpreter and ONNX do, for which no view depends on strides."""

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target in (aten.view.default, aten._unsafe_view.default):
            target = aten.reshape.default
        elif target is torch.ops.cairn_capture.rnn.default:
            target = rnn.run_with_lengths  # Through which gradients flow.
        return super().call_function(target, args, kwargs)


def weights_of(program: ExportedProgram) -> dict[str, Any]:
    return {**program.constants, **program.state_dict}


def call_program(
    program: ExportedProgram,
    inputs: Inputs,
    buffers: dict[str, Tensor] | None = None,
    interpreter: Callable[[GraphModule], Interpreter] = Interpreter,
) -> list[Tensor]:
    """Works on copies of the program's buffers, and leaves them in `buffers`."""
    fed, weights = iter(inputs.copy().flat().leaves), weights_of(program)
    values: list[Any] = []
    buffers = {} if buffers is None else buffers
    for spec in program.graph_signature.input_specs:
        name = str(spec.target)
        if spec.kind is InputKind.BUFFER:
            twins = (copy for it, copy in buffers.items() if weights[it] is weights[name])
            values.append(buffers.setdefault(name, next(twins, weights[name].clone())))
        elif spec.kind is not InputKind.USER_INPUT:
            values.append(weights[name])
        else:
            values.append(spec.arg.value if isinstance(spec.arg, ConstantArgument) else next(fed))
    results = interpreter(program.graph_module).run(*values, enable_io_processing=False)
    specs = list(zip(program.graph_signature.output_specs, results, strict=True))
    buffers |= {it.target: value for it, value in specs if it.kind is OutputKind.BUFFER_MUTATION}
    return flatten([result for spec, result in specs if spec.kind is OutputKind.USER_OUTPUT])


def run_program(
    program: ExportedProgram,
    inputs: Inputs,
    interpreter: Callable[[GraphModule], Interpreter] = Interpreter,
) -> list[Tensor]:
    with torch.no_grad(), seeded(0):
        return call_program(program, inputs, None, interpreter)


# Gives the results once more, with every random number replaced by that draw.
Rerun = Callable[[randomness.Draw], Sequence[Tensor]]


def with_fixed_draws(run: Callable[[], Sequence[Tensor]]) -> Rerun:
    """Makes a Rerun of something that runs in PyTorch."""

    def rerun(draw: randomness.Draw) -> Sequence[Tensor]:
        with randomness.FixedDraws(draw):
            return run()

    return rerun


def _real(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().cpu()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def differences(expected: Tensor, got: Tensor) -> Tensor:
    """Zero where both are NaN or the same infinity, and infinite where only one is."""
    expected, got = _real(expected), _real(got)
    same = (expected == got) | (expected.isnan() & got.isnan())
    gaps = (expected.double() - got.double()).abs().nan_to_num(math.inf, math.inf)
    return (gaps if expected.is_floating_point() else gaps.clamp(min=1)).masked_fill(same, 0)


def largest(values: Tensor) -> float:
    return float(values.max()) if values.numel() else 0.0


def _rounding(expected: Tensor, precision: float) -> Tensor:
    if not expected.is_floating_point():
        return torch.zeros(())
    sizes = expected.double().abs().nan_to_num(0, 0)
    return precision * sizes.clamp(min=max(largest(sizes[sizes < _MASK_VALUES]), 1e-2))


class Comparison:
    """Decides whether results are the module's, given how exactly it defines them itself."""

    def __init__(self, mod: torch.nn.Module, tolerance: float | None = None) -> None:
        self._mod, self._tolerance = mod, tolerance
        self.largest_difference = 0.0
        self.random_outputs: set[int] = set()

    def fault(
        self, inputs: Inputs, expected: list[Tensor], got: Sequence[Tensor], rerun: Rerun
    ) -> str | None:
        """Says how `got` differs from `expected`, or gives None if it does not.

        If the module draws random numbers, what counts is a second comparison with fixed draws.
        """

        def run(given: Inputs) -> list[Tensor]:
            return run_module(self._mod, given)

        faults = self._faults(inputs, expected, got, run)
        if not faults or not self.is_random(inputs):
            return next(iter(faults.values()), None)
        for draw in randomness.DRAWS:

            def run_fixed(given: Inputs, draw: randomness.Draw = draw) -> list[Tensor]:
                with randomness.FixedDraws(draw):
                    return run(given)

            try:
                remaining = self._faults(inputs, run_fixed(inputs), rerun(draw), run_fixed)
            except Exception as error:
                return f"it is random, and cannot be run with fixed draws: {explain(error)}"
            for fault in remaining.values():
                return f"{fault}, also with the same random numbers"
        self.random_outputs |= faults.keys()
        return None

    def fault_between_calls(
        self, inputs: Inputs, expected: list[Tensor], got: Sequence[Tensor]
    ) -> str | None:
        """As `fault`, for two results of the module under one seed. Only rounding may differ."""
        return next(iter(self._faults(inputs, expected, got, None).values()), None)

    def is_random(self, inputs: Inputs) -> bool:
        draws = randomness.FixedDraws(randomness.DRAWS[0])
        with contextlib.suppress(Exception), draws:
            run_module(self._mod, inputs)
        return draws.has_drawn

    def _faults(
        self,
        inputs: Inputs,
        expected: list[Tensor],
        got: Sequence[Tensor],
        run: Callable[[Inputs], list[Tensor]] | None,
    ) -> dict[int, str]:
        """The fault of each wrong output.

        With `run`, a difference is allowed if the module amplifies rounding that much itself.
        """
        if len(got) != len(expected):
            return {0: f"there are {len(got)} outputs, but the module has {len(expected)}"}
        faults = {}
        tensors = [*expected, *(it for it in inputs.leaves if isinstance(it, Tensor))]
        dtypes = {it.dtype for it in (*tensors, *self._mod.parameters()) if it.is_floating_point()}
        precision = max((_PRECISION.get(it, _FLOAT32_PRECISION) for it in dtypes), default=1e-4)
        for i, (wanted, given) in enumerate(
            zip(map(_real, expected), map(_real, got), strict=True)
        ):
            if wanted.shape != given.shape or wanted.dtype != given.dtype:
                faults[i] = f"output {i} is {_type(given)}, but the module's is {_type(wanted)}"
                continue
            gaps = differences(wanted, given)
            allowed = _rounding(wanted, precision) if self._tolerance is None else self._tolerance
            if (gaps > allowed).any() and (
                run is None
                or self._tolerance is not None
                or not self._is_noise(inputs, lambda it, i=i: _real(run(it)[i]), wanted, gaps)
            ):
                faults[i] = f"output {i} differs from the module's by up to {largest(gaps):.3g}"
            else:
                self.largest_difference = max(self.largest_difference, largest(gaps))
        return faults

    def _is_noise(
        self, inputs: Inputs, run: Callable[..., Tensor], wanted: Tensor, gaps: Tensor
    ) -> bool:
        """Whether rounding the inputs differently moves the module's own output about as far."""

        def nudge(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor) or not leaf.is_floating_point():
                return leaf
            steps = torch.randint_like(leaf, -2, 3) * torch.finfo(leaf.dtype).eps
            return torch.where(leaf == leaf.round(), leaf, leaf * (1 + steps))

        with seeded(0):
            nudged = inputs.with_leaves([nudge(leaf) for leaf in inputs.leaves])
        other = run(nudged)
        spread = largest(differences(wanted, other)) if other.shape == wanted.shape else math.inf
        factor = 10 if wanted.is_floating_point() else 1
        return math.isfinite(spread) and largest(gaps) <= factor * spread


def _type(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
