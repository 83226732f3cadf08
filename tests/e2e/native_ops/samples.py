"""One valid call of every operator, by argument name."""

import torch

from .backends import mask_of


def samples():
    def floats(*shape):
        return torch.randn(shape) / 2

    def ints(*values):
        return torch.tensor(values, dtype=torch.int32)

    mask, lengths, layout = mask_of([5, 3], 5), ints(5, 3), ints([1, 0, 1, 1])
    state = {"initial_c": floats(2, 3), "initial_h": floats(2, 3)}
    weights = [floats(12, 4), floats(12, 3), floats(12), floats(12)]
    layer = {
        "input": floats(5, 2, 4),
        "lengths": lengths,
        "weights": weights,
        "bidirectional": False,
    }
    ctc = {"logits": floats(5, 2, 4), "logits_seq_lens": lengths, "logits_time_major": True}
    ctc |= {"targets": ints([0, 1], [2, 2]), "targets_seq_lens": ints(2, 1)}
    scores = {"am_scores": floats(5, 2, 6)}
    graph = {"edges": ints([0, 1, 2, 2], [1, 1, 2, 3], [0, 1, 2, 3], [0, 0, 1, 1])}
    graph |= {"weights": floats(4), "start_end_states": ints([0, 2], [1, 3])}
    b = {"b": ints([1, 2, 3], [3, 1, 0]), "b_len": ints(3, 2)}
    pair = {"a": ints([1, 3], [2, 2]), "a_len": ints(2, 1), **b}
    step = {"a_n": ints(0, 0), "a_ended": ints(0, 1), **b}
    row = {"last_row": ints([0, 1, 2, 3], [0, 1, 2, 2])}
    chunks = {"chunk_size": 3, "chunk_step": 2}
    grid = {"source": floats(5, 2, 4), "target": floats(3, 2, 2), "src_mask": mask}
    grid |= {"V_h": floats(3, 15), "V_v": floats(3, 15), "W": floats(6, 15), "W_att": floats(2, 3)}
    grid |= {"previous_state": None, "previous_output": None, "iteration": None}
    labels = {"logit_lengths": lengths, "targets": ctc["targets"], "target_lengths": ints(2, 1)}
    sides = {"encoder_logits": floats(2, 5, 4), "predictor_logits": floats(2, 3, 4)}
    options = {"blank_index": -1, "zero_infinity": False, "band": 2}
    options |= {"predictor_only_scale": 0.25, "encoder_only_scale": 0.125}
    starts = {"band_starts": ints([0, 0, 1, 1, 1], [0, 0, 0, 0, 0])}
    return {
        "lstm": {"z": floats(5, 2, 12), "rec_weights": floats(3, 12), "i": mask},
        "lstm2": {"inputs": floats(5, 2, 12), "rec_weights": floats(3, 12), "index": mask, **state},
        "lstm_low_mem": {
            "x": floats(5, 2, 4),
            "weights": floats(7, 12),
            "b": floats(12),
            "i": mask,
        },
        "lstm_layer": layer,
        "lstm_layer_with_state": layer | {name: value[None] for name, value in state.items()},
        "lstm_2d": grid | {"pooling": "weighted"},
        "block_sparse_matmul": {"x": floats(5, 2), "blocks": floats(3, 2, 2), "layout": layout},
        "chunk": {"x": floats(5, 2, 4), "index": mask, **chunks},
        "unchunk": {
            "x": floats(3, 4, 4),
            "index": mask_of([3, 3, 3, 1], 3),
            **chunks,
            "n_time": 5,
            "n_batch": 2,
        },
        "ctc_loss": ctc,
        "ctc_loss_viterbi": ctc,
        "transducer_loss": {"logits": floats(2, 5, 3, 4), **labels},
        "simple_transducer_loss": sides | labels | options,
        "gather_bands": {"predicted": floats(2, 3, 4), **starts, "band": 2},
        "banded_transducer_loss": {"logits": floats(2, 5, 2, 4), **starts, **labels},
        "get_ctc_fsa_fast_bw": {"targets": ctc["targets"], "seq_lens": ints(2, 1), "blank_idx": 3},
        "tf_fast_bw_fsa_staircase": {"seq_lens": lengths},
        "fast_baum_welch": scores | graph | {"float_idx": mask},
        "fast_baum_welch_staircase": scores | {"seq_lens": lengths, "with_loop": True},
        "fast_viterbi": scores | {"am_seq_len": lengths} | graph,
        "edit_distance": pair,
        "optimal_completion_edit_distance": pair,
        "edit_distance_via_next_edit_distance_row": pair
        | {"optimal_completion": False, "full_row_output": True},
        "optimal_completion_edit_distance_per_successor": pair | {"successors": ints(0, 1, 2)},
        "optimal_completion_edit_distance_per_successor_via_next_edit_distance": pair
        | {"successors": ints([0, 1, 2])},
        "next_edit_distance_row": row | {"a": ints(1, 2)} | step,
        "next_edit_distance_reduce": row | {"a": ints([1, 2, 3])} | step,
    }
