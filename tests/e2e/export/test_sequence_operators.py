"""cairn.ops and PyTorch's CTC against their kernels, on ragged batches of other sizes."""

import math

import pytest
import torch
from cairn import ops
from cairn.export import supported_operators
from cairn.ops._shapes import _SHAPES
from torch.nn import functional

from .formulas import Formulas

pytestmark = pytest.mark.filterwarnings("ignore:.*could not be checked")
CLASSES = 5
# The batch, the frames and the labels.
SIZES = [(1, 1, 1), (6, 9, 3), (5, 2, 4), (4, 40, 11), (3, 4, 0), (2, 0, 2), (0, 3, 2)]


def lengths_up_to(most, batch):
    """The first is the longest, and the last may be empty."""
    return (
        torch.randint(most + 1, (batch,))
        .sort(descending=True)
        .values.index_fill(0, torch.arange(min(batch, 1)), most)
    )


def real_frames(lengths, frames):
    return torch.arange(frames)[:, None] < lengths


def utterances(batch, frames, labels):
    """Logits (T,B,V) and targets (B,L) with their lengths. The padding holds rubbish."""
    lengths, counts = lengths_up_to(frames, batch), lengths_up_to(labels, batch).roll(1)
    logits = torch.randn(frames, batch, CLASSES) * 3
    targets = torch.randint(1, CLASSES - 1, (batch, labels))
    return (
        logits.masked_fill(~real_frames(lengths, frames)[..., None], math.nan),
        lengths,
        targets.masked_fill(~real_frames(counts, labels).T, -9),
        counts,
    )


def example_utterances():
    targets = torch.tensor([[1, 2, 2, 3], [3, 1, 1, 1], [2, 1, 3, 2]])
    return torch.randn(12, 3, CLASSES), torch.tensor([12, 9, 7]), targets, torch.tensor([4, 2, 3])


def test_every_operator_has_a_converter():
    assert {f"cairn::{name}" for name in _SHAPES} <= set(supported_operators())


def alignments(logits, lengths, targets, counts):
    labelled = lengths, True, targets, counts
    automata = ops.get_ctc_fsa_fast_bw(targets, counts, CLASSES - 1)
    edges, weights, ends = automata
    weighted = edges * torch.tensor([[1000], [1000], [1], [1]]), weights + edges[0] % 3, ends * 1000
    return {
        "ctc": ops.ctc_loss(logits, *labelled),
        "batch first": ops.ctc_loss(
            logits.transpose(0, 1),
            lengths,
            False,
            targets,
            counts,
            blank_index=0,
            zero_infinity=True,
        ),
        "no merging": ops.ctc_loss(logits, *labelled, False, False, False),
        "best path": ops.ctc_loss_viterbi(logits, *labelled),
        "automata": (automata, ops.get_ctc_fsa_fast_bw(targets, counts, 0, False)),
        "baum_welch": ops.fast_baum_welch(logits, *weighted, real_frames(lengths, logits.shape[0])),
        "viterbi": ops.fast_viterbi(logits, lengths, *weighted, -1),
        "ties": ops.fast_viterbi(logits.round(), lengths, *automata),
    }


@pytest.fixture(scope="module")
def aligner():
    return Formulas(alignments, example_utterances(), "tb. b bl b")


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_ctc_baum_welch_and_viterbi(aligner, sizes):
    aligner.compare(*utterances(*sizes))


def test_forbidden_classes_and_nan(aligner):
    logits, *rest = utterances(6, 20, 3)
    logits[::2, :, 1], logits[0, 1, CLASSES - 1] = -math.inf, math.nan
    aligner.compare(logits, *rest)
    aligner.compare(logits * 100, *rest, atol=1e-2)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [(1, 13, "between 0 and the frames"), (2, CLASSES, "class"), (2, 0, "without the blank")],
)
def test_bad_lengths_and_labels_make_the_model_fail(aligner, place, value, message):
    inputs = example_utterances()
    inputs[place].view(-1)[0] = value
    with pytest.raises(Exception, match=f"the model requires .*{message}"):
        aligner(*inputs)


def test_pytorchs_ctc_loss():
    def losses(logits, lengths, targets, counts):
        scores = logits.log_softmax(2)
        joined = targets[torch.arange(targets.shape[1]) < counts[:, None]]
        return {
            "none": functional.ctc_loss(scores, targets, lengths, counts, reduction="none"),
            "mean": functional.ctc_loss(scores, targets, lengths, counts, 4, zero_infinity=True),
            "joined": functional.ctc_loss(
                scores.double(), joined, lengths, counts, reduction="sum"
            ),
            "single": functional.ctc_loss(
                scores[:, 0], counts % 3 + 1, lengths[0], (counts >= 0).sum()
            ),
        }

    formulas = Formulas(losses, example_utterances(), "tb. b bl b")
    for sizes in SIZES[:4]:
        formulas.compare(*utterances(*sizes))


def test_ctc_lengths_in_lists():
    def loss(logits, targets):
        return {"loss": functional.ctc_loss(logits.log_softmax(2), targets, [12, 9, 7], (4, 2, 0))}

    logits, _, targets, _ = example_utterances()
    Formulas(loss, (logits, targets)).compare(logits * 5, targets.flip(0))


def test_staircases():
    def stairs(scores, lengths):
        options = [(False,), (True, 2), (True, 1, 3, 4), (False, lengths // 2, None, 2)]
        made = {str(i): ops.tf_fast_bw_fsa_staircase(lengths, *it) for i, it in enumerate(options)}
        return made | {"sums": ops.fast_baum_welch_staircase(scores, lengths, True, 2)}

    formulas = Formulas(stairs, (torch.randn(5, 3, 20), torch.tensor([5, 3, 2])), "tb. b")
    for lengths in ([1], [2, 1], [9, 4, 1, 12]):
        formulas.compare(torch.randn(max(lengths), len(lengths), 20), torch.tensor(lengths))


def transducers(encoder, lengths, targets, counts, predictor):
    encoder, labelled = encoder.transpose(0, 1), (lengths, targets, counts)
    joined = (encoder[:, :, None] + predictor[:, None]).sin() * 4
    sides = encoder, predictor, lambda a, b: (a * b).tanh(), encoder, predictor
    return {
        "full": ops.transducer_loss(joined, *labelled),
        "blank first": ops.transducer_loss(joined, *labelled, 0, True),
        "simple": ops.simple_transducer_loss(encoder, predictor, *labelled, 0, False, 3, 0.25, 0.1),
        "pruned": tuple(ops.pruned_transducer_loss(*sides, *labelled, band=2, pieces=1)),
    }


def test_transducers():
    example = *example_utterances(), torch.randn(3, 5, CLASSES)
    formulas = Formulas(transducers, example, "tb. b bl b bp.")
    for batch, frames, labels in SIZES:
        formulas.compare(
            *utterances(batch, frames, labels), torch.randn(batch, labels + 1, CLASSES)
        )


def distances(a, a_len, b, b_len):
    pair, ended = (a, a_len, b, b_len), a_len % 3 == 0
    row = ops.edit_distance_via_next_edit_distance_row(*pair, full_row_output=True)
    step, shared = (a_len, ended, b, b_len), torch.arange(4)[None]
    return {
        "distance": (ops.edit_distance(*pair), ops.optimal_completion_edit_distance(*pair), row),
        "successors": ops.optimal_completion_edit_distance_per_successor(*pair, 4),
        "ended": ops.optimal_completion_edit_distance_per_successor_via_next_edit_distance(
            *pair, 3
        ),
        "next": ops.next_edit_distance_row(row, b_len % 3, *step),
        "reduce": ops.next_edit_distance_reduce(row, a, *step, a_blank_idx=1),
        "optimal": ops.next_edit_distance_reduce(row, shared, *step, optimal_completion=True),
    }


def test_edit_distances():
    def pairs(batch, *widths):
        sides = ((torch.randint(3, (batch, it)), lengths_up_to(it, batch)) for it in widths)
        return tuple(it for side in sides for it in side)

    formulas = Formulas(distances, pairs(3, 6, 4), "ba b bc b")
    for sizes in SIZES:
        formulas.compare(*pairs(*sizes))


def test_cells_chunks_and_sparse_products():
    hidden, layout = 2, torch.tensor([[1, 0, 1, 1]])
    weights, blocks = torch.randn(5 * hidden, 4 * hidden), torch.randn(3, hidden, hidden)

    def recurred(z, mask, state):
        chunks = ops.chunk(z, mask, 5, 2)
        return {
            "lstm": ops.lstm(z, weights[:hidden], mask, state, forget_bias=1.0),
            "lstm2": ops.lstm2(z, blocks, mask, state, -state, 0, -2, rec_layout=layout),
            "low_mem": ops.lstm_low_mem(z, weights, weights[0], mask, None, -1, initial_h=state),
            "sparse": ops.block_sparse_matmul(state, blocks, layout),
            "chunks": (chunks, ops.chunk(z, mask, 2, 3)),
            "unchunk": ops.unchunk(chunks[0].cumsum(0), chunks[1], 5, 2, *z.shape[:2]),
        }

    def inputs(batch, frames):
        mask = torch.rand(frames, batch) < 0.7
        return torch.randn(frames, batch, 4 * hidden), mask, torch.randn(batch, hidden)

    formulas = Formulas(recurred, inputs(3, 8), "tb. tb b.")
    for batch, frames, _ in SIZES[:5]:
        z, mask, state = inputs(batch, frames)
        formulas.compare(z.masked_fill(~mask[..., None], math.nan), mask, state)


def test_the_two_dimensional_lstm():
    weights, attention = (
        (torch.randn(3, 15), torch.randn(3, 15), torch.randn(6, 15)),
        torch.randn(2, 3),
    )

    def grids(source, target, mask):
        def run(pooling, **options):
            given = attention if pooling == "weighted" else None
            return ops.lstm_2d(source, target, mask, *weights, given, pooling=pooling, **options)

        results = {it: run(it) for it in ("last", "max", "average", "weighted")}
        results |= {f"{it} masked": run(it, mask_padding=True) for it in ("max", "weighted")}
        _, output, state = results["last"]
        previous = state[-1:], output[-1:], torch.ones_like(mask[0], dtype=torch.int32)
        return results | {"row": ops.lstm_2d(source, target[:1], mask, *weights, None, *previous)}

    def inputs(batch, sources, targets):
        mask = real_frames(lengths_up_to(sources, batch), sources)
        return torch.randn(sources, batch, 4), torch.randn(targets, batch, 2), mask

    formulas = Formulas(grids, inputs(3, 5, 4), "sb. ub. sb")
    for sizes in SIZES[:3]:
        formulas.compare(*inputs(*sizes))
