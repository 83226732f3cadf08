import math

import pytest
import torch
from cairn import ops
from torch.utils import _pytree as pytree

from .samples import samples


def call(name, **changes):
    return getattr(torch.ops.cairn, name)(**(samples()[name] | changes))


@pytest.mark.parametrize("name", samples())
def test_any_tensor_of_the_wrong_rank_or_type_is_named(name):
    for argument, value in samples()[name].items():
        if not torch.is_tensor(value):
            continue
        wrong = [value[None, None]]
        if (
            argument not in ("i", "index", "src_mask", "float_idx", "layout")
            and "edges" not in samples()[name]
        ):
            wrong.append(value.double())
        for tensor in wrong:
            with pytest.raises(ValueError, match=rf"^cairn::{name}: {argument} "):
                call(name, **{argument: tensor})


@pytest.mark.parametrize("name", samples())
def test_no_size_or_integer_crashes(backend, name):
    """Each changed argument is either refused or leads to results."""
    if name == "block_sparse_matmul" and backend.shared_bytes < 1024:
        pytest.skip("the product needs shared memory")
    refused = 0
    for argument, value in samples()[name].items():
        changed = [-1, 0, 2**40] if type(value) is int else []
        for axis in range(value.dim() if torch.is_tensor(value) else 0):
            changed += [value.narrow(axis, 0, 0), torch.cat([value, value], axis)]
        if torch.is_tensor(value) and not value.is_floating_point():
            changed += [value - 9, value + 2**20]
        for other in changed:
            # A bad integer that lies on a card ends all use of it; see test_on_a_card.py.
            arguments = pytree.tree_map_only(
                torch.Tensor,
                lambda it: it.to(backend.device) if it.is_floating_point() else it,
                samples()[name] | {argument: other},
            )
            try:
                getattr(torch.ops.cairn, name)(**arguments)
            except ValueError:
                refused += 1
    assert refused > 0


def edges(row, value):
    changed = samples()["fast_viterbi"]["edges"]
    changed[row, 1] = value
    return {"edges": changed}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("ctc_loss", {"logits_seq_lens": [6, 3]}, r"logits_seq_lens\[0\] is 6 but .* 5"),
        ("ctc_loss", {"logits_seq_lens": [2**32, 3]}, "logits_seq_lens .* 32 bits"),
        ("ctc_loss", {"targets_seq_lens": [2, -1]}, r"targets_seq_lens\[1\] is -1"),
        ("ctc_loss", {"targets": [[0, 4], [0, 0]]}, r"targets\[0, 1\] is 4"),
        ("ctc_loss_viterbi", {"targets": [[0, 3], [0, 0]]}, "the blank; set blank_index"),
        ("ctc_loss", {"blank_index": -5}, "blank_index must name one of the 4"),
        ("transducer_loss", {"logit_lengths": [6, 3]}, r"logit_lengths\[0\] is 6 but .* 5"),
        ("transducer_loss", {"target_lengths": [2, 3]}, r"target_lengths\[1\] is 3 but .* 2"),
        ("transducer_loss", {"targets": [[0, 4], [0, 0]]}, r"targets\[0, 1\] is 4"),
        ("transducer_loss", {"blank_index": 0}, "the blank; set blank_index"),
        ("transducer_loss", {"blank_index": 4}, "blank_index is 4 but must name one of the 4"),
        ("transducer_loss", {"logits": torch.ones(2, 5, 2, 4)}, "has 2 label positions.* needs 3"),
        ("simple_transducer_loss", {"predictor_logits": torch.ones(2, 2, 4)}, "has 2 label pos"),
        ("simple_transducer_loss", {"predictor_logits": torch.ones(2, 3, 5)}, r"\(2, any, 4\)"),
        ("simple_transducer_loss", {"band": 1}, "band is 1 but must be at least 2"),
        ("simple_transducer_loss", {"encoder_only_scale": 0.8}, "their sum at most 1"),
        ("simple_transducer_loss", {"predictor_only_scale": math.nan}, "only_scale is nan"),
        ("gather_bands", {"band_starts": [[0], [3]]}, r"band_starts\[1, 0\] is 3 but .* 2"),
        ("banded_transducer_loss", {"band_starts": [[-1] * 5] * 2}, r"band_starts\[0, 0\] is -1"),
        ("get_ctc_fsa_fast_bw", {"blank_idx": 1}, r"targets\[0, 1\] is 1"),
        ("fast_viterbi", edges(0, -1), r"edges\[0, 1\] is the negative state"),
        ("fast_viterbi", edges(1, 4), "edges names state 4"),
        ("fast_viterbi", edges(1, 2), "edges uses state 2 for sequence 0"),
        ("fast_baum_welch", edges(2, 6), r"edges\[2, 1\] is class 6"),
        ("fast_baum_welch", edges(3, 2), r"edges\[3, 1\] is sequence 2"),
        ("fast_baum_welch", {"weights": [0, math.nan, 0, 0]}, r"weights\[1\] is NaN"),
        ("fast_viterbi", {"weights": [0, math.inf, 0, 0]}, "weights .* the other sign"),
        ("fast_baum_welch", {"float_idx": [[1, 0]] + [[1, 1]] * 4}, r"float_idx\[1, 1\]"),
        ("fast_baum_welch_staircase", {"am_scores": torch.ones(5, 2, 4)}, r"seq_lens\[0\] is 5"),
        ("tf_fast_bw_fsa_staircase", {"seq_lens": [0]}, "seq_lens has the length 0"),
        ("lstm2", {"step": 0}, "step is 0"),
        ("lstm2", {"start": 5}, "start is 5"),
        ("lstm2", {"rec_weights": torch.ones(1, 3, 3), "rec_layout": [[1]]}, "rec_layout"),
        ("lstm_layer", {"lengths": [5, 6]}, r"lengths\[1\] is 6"),
        ("lstm_layer", {"bidirectional": True}, "weights has 4 tensors but needs 8"),
        ("lstm_2d", {"pooling": "mean"}, "pooling is 'mean'"),
        ("lstm_2d", {"W_att": None}, "W_att must be given"),
        ("lstm_2d", {"iteration": [0, 1]}, "iteration is 0 for some sequences"),
        ("lstm_2d", {"iteration": [1, 1]}, "iteration .* target has 3 steps"),
        (
            "block_sparse_matmul",
            {"layout": [[1, 1, 1, 1]]},
            "blocks has 3 blocks but layout marks 4",
        ),
        ("chunk", {"chunk_step": 0}, "chunk_step is 0"),
        ("unchunk", {"n_time": 9}, r"x has shape \(3, 4, 4\) but must have \(3, 8, any\)"),
        ("edit_distance", {"b_len": [4, 0]}, r"b_len\[0\] is 4"),
        ("edit_distance_via_next_edit_distance_row", {"optimal_completion": True}, "exclude"),
    ],
)
def test_the_message_names_the_argument(name, changes, message):
    changes = {k: torch.tensor(v) if isinstance(v, list) else v for k, v in changes.items()}
    with pytest.raises(ValueError, match=message):
        call(name, **changes)


def by_tag(provider):
    return ops.fast_baum_welch_by_sprint_automata(
        torch.ones(1, 1, 1), torch.ones(1, 1), ["../a"], provider
    )


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ops.NativeLstmLowMemCell(n_hidden=2, input_is_sparse=True), "input_is_sparse"),
        (lambda: ops.NativeLstm2(n_hidden=2, n_input_dim_parts=[1, 2]), "n_input_dim_parts"),
        (lambda: ops.NativeLstm2(0.1, (3, 1), n_hidden=2), "rec_weight_dropout_shape"),
        (lambda: ops.LSTM(2, 3, proj_size=1), "proj_size"),
        (lambda: ops.LSTM(2, 3)(torch.ones(1, 1, 2), (torch.ones(2, 1, 3),) * 2), "hx"),
        (lambda: by_tag({"sprintExecPath": "x"}), "sprint_opts .* no RASR"),
        (lambda: by_tag({"folder": "."}), "tags holds '../a'"),
        (lambda: by_tag(lambda _: (2, [[0], [2], [0]], [0.0])), "edges of '../a' name a state"),
    ],
)
def test_python_names_the_argument(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
