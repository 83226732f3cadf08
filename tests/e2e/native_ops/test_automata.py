import math

import pytest
import torch
from cairn import ops

from . import references
from .backends import assert_identical, mask_of


def random_automata(batch, states, count, classes, hub=False):
    """With `hub`, half of the edges meet in one state and a third share one class."""
    sequence = torch.randint(0, batch, (count * batch,))
    ends = torch.randint(0, states, (2, len(sequence)))
    labels = torch.randint(0, classes, sequence.shape)
    if hub:
        ends[0, ::4], ends[1, 1::4], labels[::3] = 0, 0, 1
    edges = torch.cat([ends + sequence * states, labels[None], sequence[None]])
    first = torch.arange(batch) * states
    return edges, torch.rand(len(sequence)), torch.stack([first, first + states - 1])


SIZES = [
    (1, 2, 1, False),
    (2, 0, 3, False),
    (5, 12, 4, False),
    (17, 60, 15, False),
    (40, 200, 17, True),
    (70, 250, 90, False),
]


@pytest.mark.parametrize(("states", "count", "classes", "hub"), SIZES)
def test_sums_and_best_paths_match_plain_loops(backend, states, count, classes, hub):
    lengths = torch.tensor([9, 0, 1, 6])
    edges, weights, ends = random_automata(4, states, count, classes, hub)
    weights[::11] = math.inf
    costs = torch.rand(9, 4, classes) * torch.tensor([3, 1, 1, 300])[:, None]
    costs[2, 0, 0] = math.inf
    costs = torch.where(mask_of(lengths, 9)[..., None] != 0, costs, math.nan)

    actual = backend.run(ops.fast_baum_welch, costs, edges, weights, ends, mask_of(lengths, 9))
    expected = references.baum_welch(costs, lengths, edges, weights, ends)
    torch.testing.assert_close(actual, expected, check_dtype=False, rtol=1e-6, atol=1e-5)

    # Whole numbers make many ties, which the earliest edge must win.
    for scores, log_weights in [(-costs, -weights), (-costs.round(), -weights.round())]:
        actual = backend.run(ops.fast_viterbi, scores, lengths, edges, log_weights, ends)
        expected = references.viterbi(scores, lengths, edges, log_weights, ends)
        torch.testing.assert_close(actual, expected, check_dtype=False, rtol=1e-6, atol=1e-5)


def test_more_states_and_classes_than_a_block_has_threads(backend):
    middle = torch.arange(1, 1101)
    there = torch.stack([0 * middle, middle, middle - 1, 0 * middle])
    edges = torch.cat([there, torch.stack([middle, 0 * middle + 1101, middle - 1, 0 * middle])], 1)
    automata = (edges, torch.zeros(2200), torch.tensor([[0], [1101]]))
    scores = torch.randn(2, 1, 1100)
    fwdbwd, _ = backend.run(ops.fast_baum_welch, -scores, *automata, torch.ones(2, 1))
    torch.testing.assert_close(fwdbwd[0], -scores.sum(0).log_softmax(-1))
    alignment, _ = backend.run(ops.fast_viterbi, scores, torch.tensor([2]), *automata)
    assert alignment.flatten().tolist() == [scores.sum(0).argmax()] * 2


def test_state_numbers_may_be_sparse_and_padding_gets_mask_idx(backend):
    edges, weights, ends = random_automata(2, 3, 12, 4)
    scores, lengths = torch.randn(5, 2, 4), torch.tensor([5, 3])
    expected = backend.run(ops.fast_viterbi, scores, lengths, edges, weights, ends)
    expected[0][3:, 1] = -1
    edges[:2] *= 400_000_000
    assert_identical(
        backend.run(ops.fast_viterbi, scores, lengths, edges, weights, ends * 400_000_000, -1),
        expected,
    )


def test_a_nan_in_a_real_frame_shows(backend):
    automata = (torch.zeros(4, 1).int(), torch.zeros(1), torch.zeros(2, 1).int())
    scores = torch.tensor([0, math.nan]).view(2, 1, 1)
    assert backend.run(ops.fast_baum_welch, scores, *automata, torch.ones(2, 1))[1].isnan().all()
    assert backend.run(ops.fast_viterbi, scores, torch.tensor([2]), *automata)[1].isnan().all()


def test_staircase_limits_may_differ_by_sequence():
    edges, _, _ = ops.tf_fast_bw_fsa_staircase(torch.tensor([4, 4]), max_skip=[1, 0])
    steps = edges[1] - edges[0]
    assert [steps[edges[3] == b].max() for b in (0, 1)] == [1, 4]


TRANSDUCER = "7 7 1 9 0.5\n7 3 2 0\n3 3 3 3 1.25\n7 2\n3\n"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (TRANSDUCER, {}),
        ("\ufeff" + TRANSDUCER.replace(" ", "\t").replace("\n", " \r\n\r\n"), {}),
        ("7 7 1 0.5\n7 3 2\n3 3 3 1.25\n7 2\n3", {}),
        ("7 7 0 5e-1\n7 3 1 0\n3 3 2 1.25\n7 2\n3", {"label_offset": 0, "acceptor": True}),
    ],
)
def test_reads_openfst_text(tmp_path, text, options):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus" / "a b.fst.txt").write_bytes(text.encode())
    costs = torch.rand(2, 1, 3)
    options = {"folder": tmp_path, **options}
    _, obs = ops.fast_baum_welch_by_sprint_automata(
        costs, torch.ones(2, 1), ["corpus/a b"], options
    )
    first, second = costs[:, 0]
    paths = [first[0] + second[0] + 3, first[0] + second[1] + 0.5, first[1] + second[2] + 1.25]
    torch.testing.assert_close(obs[0, 0], -(-torch.stack(paths)).logsumexp(0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1 1 1\n1 2 0 0\n2", "line 2: the label 0 .* fstrmepsilon"),
        ("0 1 5 2\n1", "line 1: '2' could be an output label or a weight"),
        ("0 1 a a\n1", "line 1: the label 'a' .* symbol tables"),
        ("0 1 1 1 0,5\n1", "line 1: the weight '0,5'"),
        ("0 1 1 1 0\n1 2 1\n2", "line 2 has 3 fields"),
        ("0 1 1", "no final state"),
        ("", "no arcs"),
        ("\xd6\xfd\0\0", "binary FST"),
    ],
)
def test_refuses_bad_openfst_text(tmp_path, text, message):
    (tmp_path / "a.fst.txt").write_text(text)
    with pytest.raises(ValueError, match=rf"a\.fst\.txt: .*{message}"):
        ops.OpenFstAutomata(tmp_path)("a")
