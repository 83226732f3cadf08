"""Shape functions, with which torch.export and torch.compile trace the operators."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ._definitions import Operator

Shapes = Callable[[Any], list[Tensor]]


def _floats(like: Tensor, *shape: Any) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)


def _ints(like: Tensor, *shape: Any) -> Tensor:
    return like.new_empty(shape, dtype=torch.int32)


def _lstm(x: Tensor, hidden: int, states: int, saved_per_unit: int = 5) -> list[Tensor]:
    frames, batch, _ = x.shape
    final = [_floats(x, batch, hidden) for _ in range(states)]
    saved = _floats(x, frames * batch * hidden * saved_per_unit)
    return [_floats(x, frames, batch, hidden), *final, saved]


def _layer(a: Any, states: int) -> list[Tensor]:
    directions, hidden = 1 + a.bidirectional, a.weights[1].shape[1]
    output, saved = _lstm(a.input, directions * hidden, 0)
    final = [_floats(a.input, directions, a.input.shape[1], hidden) for _ in range(states)]
    return [output, *final, saved]


def _lstm_2d(a: Any) -> list[Tensor]:
    (sources, batch, _), targets, hidden = a.source.shape, a.target.shape[0], a.V_h.shape[0]
    grids = [_floats(a.source, targets, sources, batch, n * hidden) for n in (1, 5, 1)]
    return [_floats(a.source, targets, batch, hidden), *grids]


def _chunk(a: Any) -> list[Tensor]:
    frames, batch, features = a.x.shape
    beyond_first: Any = torch.sym_max(frames - a.chunk_size + a.chunk_step - 1, 0)  # type: ignore[no-untyped-call]
    shape = (a.chunk_size, batch * (beyond_first // a.chunk_step + 1))
    return [_floats(a.x, *shape, features), _floats(a.x, *shape)]


def _unchunk(a: Any) -> list[Tensor]:
    shape = (a.n_time, a.n_batch)
    return [_floats(a.x, *shape, a.x.shape[2]), _floats(a.x, *shape), _floats(a.x, *shape)]


def _ctc(a: Any) -> list[Tensor]:
    batch, width = a.targets.shape
    frames = a.logits.shape[0 if a.logits_time_major else 1]
    return [_floats(a.logits, batch), _floats(a.logits, batch, frames, width + 3)]


def _transducer(a: Any) -> list[Tensor]:
    by_cell = [_floats(a.logits, *a.logits.shape[:3], 2) for _ in range(2)]
    return [_floats(a.logits, a.logits.shape[0]), *by_cell]


def _simple_transducer(a: Any) -> list[Tensor]:
    like, positions = a.encoder_logits, a.predictor_logits.shape[1]
    batch, frames, _ = like.shape
    shares = _floats(like, batch, frames, positions, 2)
    return [_floats(like, batch), _ints(like, batch, frames), shares]


def _bands(a: Any) -> list[Tensor]:
    _, positions, features = a.predicted.shape
    band = torch.sym_min(a.band, positions)  # type: ignore[no-untyped-call]
    return [_floats(a.predicted, *a.band_starts.shape, band, features)]


def _automata(lengths: Tensor, edges: Any) -> list[Tensor]:
    return [_ints(lengths, 4, edges), _floats(lengths, edges), _ints(lengths, 2, lengths.shape[0])]


def _ctc_automata(a: Any) -> list[Tensor]:
    batch, width = a.targets.shape
    return _automata(a.targets, batch * (5 * width + 5))


def _baum_welch(a: Any) -> list[Tensor]:
    return [_floats(a.am_scores, *a.am_scores.shape[:rank]) for rank in (3, 2)]


def _viterbi(a: Any) -> list[Tensor]:
    frames, batch, _ = a.am_scores.shape
    return [_ints(a.am_scores, frames, batch), _floats(a.am_scores, batch)]


def _distance(a: Any) -> list[Tensor]:
    row = [a.b.shape[1] + 1] if getattr(a, "full_row_output", False) else []
    return [_ints(a.a, a.a.shape[0], *row)]


def _per_successor(a: Any) -> list[Tensor]:
    return [_ints(a.a, a.a.shape[0], a.successors.shape[-1])]


# Each gives the operator's results, then what its forward pass keeps for the backward pass.
_SHAPES: dict[str, Shapes] = {
    "lstm": lambda a: _lstm(a.z, a.z.shape[2] // 4, 1),
    "lstm2": lambda a: _lstm(a.inputs, a.inputs.shape[2] // 4, 2),
    "lstm_low_mem": lambda a: _lstm(a.x, a.b.shape[0] // 4, 1, saved_per_unit=1),
    "lstm_layer": lambda a: _layer(a, 0),
    "lstm_layer_with_state": lambda a: _layer(a, 2),
    "lstm_2d": _lstm_2d,
    "block_sparse_matmul": lambda a: [
        _floats(a.x, a.x.shape[0], a.layout.shape[1] * a.blocks.shape[1])
    ],
    "chunk": _chunk,
    "unchunk": _unchunk,
    "ctc_loss": _ctc,
    "ctc_loss_viterbi": _ctc,
    "transducer_loss": _transducer,
    "simple_transducer_loss": _simple_transducer,
    "gather_bands": _bands,
    "banded_transducer_loss": _transducer,
    "get_ctc_fsa_fast_bw": _ctc_automata,
    "tf_fast_bw_fsa_staircase": lambda a: _automata(
        a.seq_lens, torch.library.get_ctx().new_dynamic_size()
    ),
    "fast_baum_welch": _baum_welch,
    "fast_baum_welch_staircase": _baum_welch,
    "fast_viterbi": _viterbi,
    "edit_distance": _distance,
    "optimal_completion_edit_distance": _distance,
    "edit_distance_via_next_edit_distance_row": _distance,
    "optimal_completion_edit_distance_per_successor": _per_successor,
    "optimal_completion_edit_distance_per_successor_via_next_edit_distance": _per_successor,
    "next_edit_distance_row": lambda a: [_ints(a.last_row, *a.last_row.shape)],
    "next_edit_distance_reduce": lambda a: [_ints(a.last_row, a.b.shape[0], a.a.shape[-1])],
}


def register(op: Operator) -> None:
    def forward(*values: Any) -> list[Tensor]:
        results = _SHAPES[op.name](SimpleNamespace(**op.named(values)))
        for i, result in enumerate(results[: op.result_count]):
            if result.is_floating_point() and values[0].is_floating_point():
                results[i] = result.to(values[0].dtype)
        return results

    def infer(*values: Any) -> Tensor | tuple[Tensor, ...]:
        results = forward(*values)[: op.result_count]
        return results[0] if len(results) == 1 else tuple(results)

    def backward(_results: Any, _gradients: Any, wanted: list[int], *values: Any) -> list[Tensor]:
        inputs = op.inputs(values)
        return [inputs[i].new_empty(inputs[i].shape) for i in wanted]

    torch.library.register_fake(f"cairn::{op.name}", infer)
    if op.differentiable:
        torch.library.register_fake(f"cairn::_{op.name}_forward", forward)
        torch.library.register_fake(f"cairn::_{op.name}_backward", backward)
