"""Runs an example through a step, to learn what its state is and to check the model."""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy
import torch
from torch import Tensor

from .._calling import running
from .._calling.axes import Inputs
from .._converting import runtime_process
from .._converting.small_weights import RelativeErrors, SmallWeights
from .._errors import CaptureError, VerificationError, explain
from .chunks import BATCH, TIME, Sequences, joined
from .state import Leaves, Slot, copied, describe, find_slots, leaves_of, with_leaves
from .step import FlatStep, Step

_STARTED = "started"


class Judge:
    """Compares lists of outputs by the usual rule, or by that for small weights."""

    def __init__(self, mod: torch.nn.Module, tolerance: float | None, small: SmallWeights) -> None:
        self.small = small
        self.comparison = running.Comparison(mod, tolerance)
        self._no_inputs = Inputs.of(torch.nn.Identity(), (torch.zeros(0),), None, None)

    def fault(self, expected: Sequence[Tensor], got: Sequence[Tensor]) -> str | None:
        return self.comparison.fault_between_calls(self._no_inputs, list(expected), got)


class Trial:
    """The example's way through the step, in PyTorch and in ONNX Runtime."""

    def __init__(
        self,
        mod: torch.nn.Module,
        step: Step,
        example: Sequences,
        initial: Any,
        sizes: list[int],
        is_fixed: bool,
    ) -> None:
        self._mod, self._step, self._example, self._initial = mod, step, example, initial
        self._is_fixed, self._sizes, self._block = is_fixed, sizes, math.gcd(*sizes)
        self._total = example.length // self._block * self._block
        self._rows = example.size(BATCH) or 1
        # Each size alone, and then all in turn.
        self._plans = [[it] for it in sizes] + ([sizes[::-1]] if len(sizes) > 1 else [])
        self._outputs: list[list[list[Tensor]]] = []
        self._whole: list[Tensor] = []
        self._history: list[Leaves] = []
        self._needs_start = False
        for plan in self._plans:
            try:
                with running.restoring_buffers(mod):
                    outputs, states = step.run(self._chunks(plan), initial)
            except Exception as error:
                raise CaptureError(
                    f"the step fails on chunks of {plan}: {explain(error)}"
                ) from error
            self._outputs.append(outputs)
            self._history += [leaves_of(it, step.name) for it in states]
            if plan == sizes[-1:]:
                self._template = states[1]

    def _chunks(self, plan: Sequence[int]) -> list[list[Tensor]]:
        return list(self._example.chunks(plan, self._total))

    def check_against_whole(self, whole: Callable[..., Any] | None, judge: Judge) -> None:
        """Keeps the outputs for the whole, which the ONNX model is held to as well."""
        given = self._example.part(0, self._total)
        try:
            if whole is None:
                self._whole = self._step.run([given], self._initial)[0][0]
            else:
                with torch.no_grad(), running.without_fast_attention():
                    self._whole = running.flatten(whole(*given))
        except Exception as error:
            raise VerificationError(
                f"the module fails on the whole example; give `whole`, a function that takes it: "
                f"{explain(error)}"
            ) from error
        for plan, outputs in zip(self._plans, self._outputs, strict=True):
            if fault := judge.fault(*self._beside_whole(outputs)):
                raise VerificationError(
                    f"in PyTorch itself, chunks of {plan} do not give what the whole does: "
                    f"{fault}. The module looks ahead, leaves something out of its state, is in "
                    "training mode, or needs another chunk_size or lookahead"
                )

    def _beside_whole(self, outputs: list[list[Tensor]]) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs that have a time axis; if none has, the last chunk's."""
        pairs = zip(zip(*outputs, strict=True), self._whole, strict=False)
        found = [(whole, it) for parts, whole in pairs if (it := joined(parts, whole)) is not None]
        if not found:
            return self._whole[: len(outputs[-1])], outputs[-1]
        return [whole for whole, _ in found], [it for _, it in found]

    def find_state(self, judge: Judge) -> tuple[list[Slot], dict[str, Any]]:
        """Finds the tensors and numbers of the state, and the metadata that describes them."""
        name = self._step.name
        example, wider = leaves_of(self._template, name), None
        if self._example.size(BATCH) is not None:
            wider = self._state_for_more_rows()
        slots = find_slots(self._history + self._far_ahead(), example, wider)
        given = leaves_of(self._initial, name)
        first = {it.name: given.get(it.name, it.zeros()) for it in slots}
        for slot in slots:  # A cache that is full after one chunk still starts empty.
            if isinstance(slot.example, Tensor) and first[slot.name].dim() == slot.example.dim():
                for axis, size in enumerate(first[slot.name].shape):
                    if size != slot.example.shape[axis]:
                        slot.growing.setdefault(axis, f"past_{slots.index(slot)}_{axis}")
        if not self._starts_alike(first, judge):
            self._needs_start = True
            first = {it.name: it.zeros() for it in slots} | {_STARTED: torch.zeros(0)}
            slots.append(Slot(_STARTED, torch.zeros(1), None, {0: _STARTED}))
        rules = {
            "block": self._block,
            "is_fixed": self._is_fixed,
            "lookahead": self._example.lookahead,
            "states": [describe(it, first[it.name], self._rows) for it in slots],
        }
        return slots, rules

    def _far_ahead(self) -> list[Leaves]:
        """States whose counters are far ahead, since other numbers may change only then."""
        name, example = self._step.name, leaves_of(self._template, self._step.name)
        numbers = {path: it for path, it in example.items() if type(it) is int}
        counting = [at for at, n in numbers.items() if any(it.get(at) != n for it in self._history)]
        found = []
        for step in (1_000, 1_000_003) if counting else ():
            state = with_leaves(self._template, name, {at: numbers[at] + step for at in counting})
            with contextlib.suppress(Exception):  # A cache may no longer fit to its length.
                later = leaves_of(
                    self._step.run(self._chunks(self._plans[0])[:1], state)[1][0], name
                )
                found.append(example | {at: later[at] for at in numbers})
        return found

    def _state_for_more_rows(self) -> Leaves:
        """The state after two chunks, for a batch of twice the size."""
        size = self._sizes[-1]
        chunks = list(self._example.with_rows(2 * self._rows).chunks([size], 2 * size))
        name = self._step.name
        faults = []
        for initial in self._doubled_initial_states():
            try:
                return leaves_of(self._step.run(chunks, initial)[1][1], name)
            except Exception as error:
                faults.append(explain(error))
        raise CaptureError(
            f"the step fails on a larger batch; leave '{BATCH}' out of dynamic_shapes: {faults[0]}"
        )

    def _doubled_initial_states(self) -> Iterable[Any]:
        """It is not known which axis of a given tensor is the batch's, so each is tried."""
        given = leaves_of(self._initial, self._step.name)
        tensors = {path: it for path, it in given.items() if isinstance(it, Tensor)}
        for choice in range(max((it.dim() for it in tensors.values()), default=1)):
            doubled = {}
            for path, it in tensors.items():
                if axes := [axis for axis, size in enumerate(it.shape) if size == self._rows]:
                    doubled[path] = torch.cat([it, it], axes[min(choice, len(axes) - 1)])
            yield with_leaves(self._initial, self._step.name, doubled)

    def _starts_alike(self, first: Leaves, judge: Judge) -> bool:
        """Whether a state of these values does what the module's own first one does."""
        state = with_leaves(self._template, self._step.name, first)
        try:
            outputs, _ = self._step.run(self._chunks(self._plans[0])[:3], state)
        except Exception:
            return False
        return not any(map(judge.fault, self._outputs[0], outputs))

    def names(
        self, slots: list[Slot], inputs: Sequence[str] | None, outputs: Sequence[str] | None
    ) -> dict[str, Any]:
        count, own = len(self._example.leaves), self._step.parameters
        usual = own[:count] if len(own) > count else [f"input_{i}" for i in range(count)]
        numbered = [f"output_{i}" for i in range(len(self._outputs[0][0]))]
        for kind, given, wanted in (("input", inputs, usual), ("output", outputs, numbered)):
            if given is not None and (isinstance(given, str) or len(given) != len(wanted)):
                raise ValueError(f"{kind}_names: give {len(wanted)}, since states name themselves")
        return {
            "input_names": [*(inputs or usual), *(it.name for it in slots)],
            "output_names": [*(outputs or numbered), *(f"next_{it.name}" for it in slots)],
        }

    def for_export(self, slots: list[Slot]) -> dict[str, Any]:
        paths = [it.name for it in slots[: len(slots) - self._needs_start]]
        first = [self._initial] if self._needs_start else []
        chunk_axes = [
            {axis: name for axis, name in own.items() if name != TIME or not self._is_fixed}
            for own in self._example.axes
        ]
        size = self._sizes[-1]
        return {
            "mod": FlatStep(self._mod, self._step, self._template, self._step.name, paths, first),
            "args": (self._example.part(2 * size, size), [copied(it.example) for it in slots]),
            "dynamic_shapes": (chunk_axes, [it.axes(self._rows) for it in slots]),
        }

    def check_model(self, path: Path, rules: dict[str, Any], judge: Judge) -> dict[str, Any]:
        """Runs the ONNX model on the chunks, from the first state that its metadata describes."""
        session = runtime_process.open_session(str(path), torch.get_num_threads())
        errors = RelativeErrors()
        for plan, expected in zip(self._plans, self._outputs, strict=True):
            outputs = self._run_model(session, plan, rules["states"])
            runs = list(zip(expected, outputs, strict=True))
            if judge.small.type is not None:
                for wanted, got in runs:
                    for output, pair in enumerate(zip(wanted, got, strict=True)):
                        errors.add(output, *pair)
                continue
            for wanted, got in [*runs, self._beside_whole(outputs)]:
                if fault := judge.fault(wanted, got):
                    raise VerificationError(f"the model is wrong in chunks of {plan}: {fault}")
        if judge.small.type is not None:
            return {"chunks": self._plans, "relative_error": judge.small.judge(errors)}
        return {"chunks": self._plans, "largest_difference": judge.comparison.largest_difference}

    def _run_model(self, session: Any, plan: list[int], first: Sequence[Any]) -> list[list[Tensor]]:
        names = [it.name for it in session.get_inputs()]
        states = []
        for it in first:
            value = numpy.full(it["shape"], it["value"], it["dtype"])
            rows = [value] * self._rows
            states.append(
                value if it["batch_axis"] is None else numpy.concatenate(rows, it["batch_axis"])
            )
        outputs = []
        for number, chunk in enumerate(self._chunks(plan)):
            given = [*(it.cpu().numpy() for it in chunk), *states]
            try:
                got = session.run(None, dict(zip(names, given, strict=True)))
            except Exception as error:
                raise VerificationError(
                    f"the model fails on chunk {number}, in chunks of {plan}: {error}"
                ) from error
            count = len(got) - len(states)
            outputs.append([torch.from_numpy(it) for it in got[:count]])
            states = got[count:]
        return outputs
