"""The parameter `weights` of to_onnx: float16 or int8, and the check of what that costs."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._calling import running
from .._calling.axes import Inputs
from .._capturing.captured import Captured
from .._errors import VerificationError
from .._native import native
from . import verify

_TOLERANCES = dict(zip(("float16", "int8"), native.TOLERANCES, strict=True))
_MASK_VALUES = 1e4


class RelativeErrors:
    """For each output, over all runs: the errors' norm divided by that of the expected values.

    For integers it is the share of those that differ.
    """

    def __init__(self) -> None:
        self._squared_errors: dict[int, float] = defaultdict(float)
        self._squares: dict[int, float] = defaultdict(float)
        self._are_integers: set[int] = set()

    def add(self, output: int, expected: Tensor, got: Tensor) -> None:
        gaps = running.differences(expected, got)
        if expected.is_floating_point() or expected.is_complex():
            sizes = running.differences(expected, torch.zeros_like(expected))
            # Values that only mask an output would hide the errors of all others.
            sizes = sizes[sizes.isfinite() & ((sizes < _MASK_VALUES) | (gaps > 0))]
        else:
            gaps, sizes = (gaps > 0).double(), torch.ones_like(gaps)
            self._are_integers.add(output)
        self._squared_errors[output] += float(gaps.square().sum())
        self._squares[output] += float(sizes.square().sum())

    def largest(self) -> tuple[float, int]:
        """The largest error, and the number of its output."""
        found = [(0.0, 0)]
        for output, errors in self._squared_errors.items():
            if errors > 0:
                share = errors / self._squares[output] if self._squares[output] else math.inf
                found.append((share if output in self._are_integers else share**0.5, output))
        return max(found)


class _Measurement(running.Comparison):
    """Finds fault only with shapes and types, and measures the rest."""

    def __init__(self, mod: torch.nn.Module, skipped: Sequence[int]) -> None:
        super().__init__(mod, math.inf)
        self._skipped = skipped
        self.errors = RelativeErrors()

    def fault(
        self, inputs: Inputs, expected: list[Tensor], got: Sequence[Tensor], rerun: running.Rerun
    ) -> str | None:
        if fault := self.fault_between_calls(inputs, expected, got):
            return fault
        for output, pair in enumerate(zip(expected, got, strict=True)):
            if output not in self._skipped:
                self.errors.add(output, *pair)
        return None


class SmallWeights:
    """Makes a model's weights smaller, and checks the result.

    It raises ValueError for arguments that do not fit, so make it before the slow capture.
    """

    def __init__(
        self,
        mod: torch.nn.Module,
        weights: Any,
        keep: Iterable[str] | None,
        tolerance: float | None,
    ) -> None:
        self.type = None if weights is None else str(weights).removeprefix("torch.")
        if self.type is None and (keep is not None or tolerance is not None):
            raise ValueError('keep_weights and weights_tolerance need weights="float16" or "int8"')
        if self.type is not None and self.type not in _TOLERANCES:
            raise ValueError(f'weights must be "float16" or "int8", not {weights!r}')
        if tolerance is not None and not tolerance >= 0:
            raise ValueError(f"weights_tolerance must be at least 0, not {tolerance!r}")
        self.tolerance = _TOLERANCES.get(self.type or "", 0) if tolerance is None else tolerance
        self._kept = _with_tied_names(mod, keep or ())

    def shrink(self, captured: Captured, exported: Any) -> dict[str, Any]:
        """Changes `exported`, and gives the start of the report."""
        buffers = captured.module.named_buffers(remove_duplicate=False)
        tables = [*(name for name, _ in buffers), *captured.program.constants]
        before, after, products, unfit = exported.shrink(self.type, self._kept, tables)
        for name, reason in unfit.items():
            warnings.warn(f"the weight '{name}' keeps its type, since {reason}", stacklevel=4)
        return {
            "type": self.type,
            "full_bytes": before,
            "bytes": after,
            "integer_products": products,
            "unfit": unfit,
            "relative_error": None,
            "largest_difference": None,
        }

    def check(
        self, captured: Captured, full: dict[str, Any] | None, model: verify.Model
    ) -> dict[str, Any] | None:
        """Measures the small model's error at the sizes in `full`, the full model's report."""
        if full is None or not full["sizes"]:
            return None
        measurement = _Measurement(captured.module, full["random_outputs"])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That check gave the same ones.
            verify.verify_model(captured, model, comparison=measurement)
        error = self.judge(measurement.errors)
        return {"relative_error": error, "largest_difference": measurement.largest_difference}

    def judge(self, errors: RelativeErrors) -> float:
        """Gives the largest error. Raises VerificationError if that is beyond the tolerance."""
        error, output = errors.largest()
        if error > self.tolerance or math.isinf(error):
            raise VerificationError(
                f"with {self.type} weights, output {output} has a relative error of {error:.3g}, "
                f"and weights_tolerance is {self.tolerance}; name the layers that cause it in "
                "keep_weights, or raise that limit"
            )
        return error


def _with_tied_names(mod: torch.nn.Module, names: Iterable[str]) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"keep_weights must be a list of names, not {names!r}")
    weights = {
        **dict(mod.named_parameters(remove_duplicate=False)),
        **dict(mod.named_buffers(remove_duplicate=False)),
    }
    kept: set[int] = set()
    for name in names:
        meant = {id(it) for own, it in weights.items() if f"{own}.".startswith(f"{name}.")}
        if not meant:
            raise ValueError(
                f"keep_weights: the module has no weight or layer '{name}'; give names as in its "
                "state dict"
            )
        kept |= meant
    return [name for name, it in weights.items() if id(it) in kept]
