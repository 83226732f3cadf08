"""Keeps recurrent layers whole during capture, with a dynamic time axis and with lengths.

PyTorch finds their result's shape by unrolling them, which fixes the time axis, and cannot capture
packed sequences at all. Here a packed sequence stays padded, and carries its lengths.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.utils import rnn as packing

from .._errors import REQUIREMENT, CaptureError
from . import private_torch

aten = torch.ops.aten
WHOLE = (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)


_longest_fills_time = False


def longest_filling_time() -> contextlib.AbstractContextManager[Any]:
    """Within this, unpacking gives all frames, and asserts that the longest sequence has as many.

    Otherwise it gives the longest length, a size from the data that not all operators take.
    """
    return patch.object(sys.modules[__name__], "_longest_fills_time", True)


def run_with_lengths(
    mode: str,
    input: Tensor,
    lengths: Tensor,
    hx: list[Tensor],
    params: list[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> list[Tensor]:
    """The output [time, batch, units], zero past each length, and the last states."""
    lengths, order = lengths.cpu().sort(descending=True)
    order = order.to(input.device)
    data, sizes = private_torch.pack_frames(input[:, order], lengths, False)
    states = [state[:, order] for state in hx]
    settings = (has_biases, num_layers, dropout, train, bidirectional)
    kernel = getattr(torch, mode.lower())
    data, *states = kernel(data, sizes, states if mode == "LSTM" else states[0], params, *settings)
    output, _ = private_torch.pad_frames(data, sizes, False, 0.0, input.shape[0])
    return [result[:, order.argsort()] for result in (output, *states)]


_with_lengths = torch.library.custom_op("cairn_capture::rnn", run_with_lengths, mutates_args=())


def _results(x: Tensor, states: list[Tensor], bidirectional: bool) -> list[Tensor]:
    width = states[0].shape[2] * (2 if bidirectional else 1)
    return [x.new_empty(x.shape[0], x.shape[1], width), *(x.new_empty(s.shape) for s in states)]


@_with_lengths.register_fake
def _(mode: str, input: Tensor, lengths: Tensor, hx: list[Tensor], *rest: Any) -> list[Tensor]:
    return _results(input, hx, bidirectional=rest[-1])


def _shape_rule(x: Tensor, hx: Any, *rest: Any) -> tuple[Tensor, ...]:
    *_, bidirectional, batch_first = rest
    states = [hx] if isinstance(hx, Tensor) else list(hx)
    output, *states = _results(x.transpose(0, 1) if batch_first else x, states, bidirectional)
    return (output.transpose(0, 1) if batch_first else output, *states)


class _Layout:
    """Stands for batch_sizes, when a packed sequence's data is all frames [time * batch, ...]."""

    device = torch.device("cpu")

    def __init__(self, frames: Tensor, lengths: Tensor, padded_with_zeros: bool) -> None:
        self.frames, self.lengths, self.padded_with_zeros = frames, lengths, padded_with_zeros
        self.data = frames.flatten(0, 1)

    def __getitem__(self, index: Any) -> Any:
        raise CaptureError("a packed sequence's batch_sizes cannot be read; use the lengths")

    def packed(self) -> packing.PackedSequence:
        order = torch.arange(self.frames.shape[1], device=self.data.device)  # Nothing is sorted.
        return packing.PackedSequence(self.data, self, order, order)  # type: ignore[arg-type]

    def frames_of(self, data: Tensor) -> Tensor:
        """The module may have changed the data, as with dropout between two layers."""
        return self.frames if data is self.data else data.unflatten(0, self.frames.shape[:2])  # type: ignore[no-untyped-call]


def pack(input: Tensor, lengths: Any, batch_first: bool) -> packing.PackedSequence:
    lengths = lengths if isinstance(lengths, Tensor) else torch.tensor(lengths)
    return _Layout(input.transpose(0, 1) if batch_first else input, lengths.long(), False).packed()


def pad(sequence: Any, batch_first: bool, value: float, time: Any) -> tuple[Tensor, Tensor]:
    layout = sequence.batch_sizes
    frames = layout.frames_of(sequence.data)
    if time is None and _longest_fills_time:
        time = frames.shape[0]
        message = REQUIREMENT + "batches whose longest sequence has no padding"
        private_torch.assert_value(layout.lengths.max() == time, message)
    elif time is None:
        time = layout.lengths.max().item()
        private_torch.assert_size(time >= 1)
        private_torch.assert_size(time <= frames.shape[0])
        frames = frames.narrow(0, 0, time)
    elif not statically_known_true(time == frames.shape[0]):
        frames = nn.functional.pad(
            frames, [0, 0] * (frames.dim() - 1) + [0, time - frames.shape[0]]
        )
    if value != 0 or sequence.data is not layout.data or not layout.padded_with_zeros:
        steps = torch.arange(time, device=frames.device).unsqueeze(1)
        past = steps >= layout.lengths.to(frames.device)
        frames = frames.masked_fill(past[(..., *[None] * (frames.dim() - 2))], value)
    return frames.transpose(0, 1) if batch_first else frames, layout.lengths


# These two lend their code to PyTorch's functions, which users import by name. They run with
# PyTorch's globals, so their imports cannot be relative.
def _pack_code(input: Any, lengths: Any, batch_first: bool, enforce_sorted: bool) -> Any:
    from cairn.export._pytorch import rnn

    return rnn.pack(input, lengths, batch_first)


def _pad_code(sequence: Any, batch_first: bool, padding_value: float, total_length: Any) -> Any:
    from cairn.export._pytorch import rnn

    return rnn.pad(sequence, batch_first, padding_value, total_length)


def _taking_packed(forward: Callable[..., Any]) -> Callable[..., Any]:
    def patched(self: nn.RNNBase, input: Any, hx: Any = None) -> Any:
        if not isinstance(input, packing.PackedSequence):
            return forward(self, input, hx)
        layout: Any = input.batch_sizes
        frames = layout.frames_of(input.data)
        if hx is None:
            count = self.num_layers * (2 if self.bidirectional else 1)
            widths = [self.proj_size or self.hidden_size, self.hidden_size]
            hx = [frames.new_zeros(count, frames.shape[1], width) for width in widths]
            hx = hx if self.mode == "LSTM" else hx[0]
        # By name: the module's cached list of weights would be captured as constants.
        params = [getattr(self, name) for name in private_torch.rnn_weight_names(self)]
        settings = (self.bias, self.num_layers, self.dropout, self.training, self.bidirectional)
        output, *states = torch.ops.cairn_capture.rnn(
            self.mode,
            frames,
            layout.lengths,
            [hx] if isinstance(hx, Tensor) else list(hx),
            params,
            *settings,
        )
        packed = _Layout(output, layout.lengths, True).packed()
        return packed, tuple(states) if self.mode == "LSTM" else states[0]

    return patched


def _taking_packed_data(kernel: Callable[..., Any], mode: str) -> Callable[..., Any]:
    """For code that calls torch.lstm and its like without a module, as RETURNN's does."""

    def patched(*args: Any, **kwargs: Any) -> Any:
        if len(args) < 4 or not isinstance(args[1], _Layout):
            return kernel(*args, **kwargs)
        data, layout, hx, params, *settings = args
        states = [hx] if isinstance(hx, Tensor) else list(hx)
        output, *states = torch.ops.cairn_capture.rnn(
            mode, layout.frames_of(data), layout.lengths, states, list(params), *settings, **kwargs
        )
        return output.flatten(0, 1), *states

    return patched


@contextlib.contextmanager
def rnn_shape_rules() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for op in WHOLE:
            stack.enter_context(private_torch.composite_kernel(op, _shape_rule))
        rules = dict.fromkeys(WHOLE, _shape_rule)
        stack.enter_context(patch.dict(private_torch.all_decompositions(), rules))
        yield


@contextlib.contextmanager
def whole_rnns() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(rnn_shape_rules())
        for kind in (nn.LSTM, nn.GRU, nn.RNN):
            stack.enter_context(patch.object(kind, "forward", _taking_packed(kind.forward)))
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
            kernel = _taking_packed_data(getattr(torch, name), name.upper())
            stack.enter_context(patch.object(torch, name, kernel))
        for function, stand_in in (
            (packing.pack_padded_sequence, _pack_code),
            (packing.pad_packed_sequence, _pad_code),
        ):
            stack.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = stand_in.__code__
            stack.enter_context(private_torch.traced_by_dynamo(function))
        yield
