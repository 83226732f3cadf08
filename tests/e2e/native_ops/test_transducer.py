import itertools
import math
from functools import partial

import pytest
import torch
from cairn import ops

from . import references
from .backends import BACKENDS, assert_identical, assert_matches, mask_of, with_gradients


def sequences(size, frames, labels, classes, blank=-1):
    """Ragged lengths, targets and counts. The first row is full, and a third one has no labels."""
    lengths = torch.randint((frames + 1) // 2, frames + 1, (size,))
    counts = torch.randint(labels // 2, labels + 1, (size,))
    lengths[:1], counts[:1], counts[2:3] = frames, labels, 0
    targets = torch.randint(0, classes - 1, (size, labels))
    return lengths, targets + (targets >= blank % classes), counts


def batch(size, frames, labels, classes, blank=-1):
    logits = torch.randn(size, frames, labels + 1, classes)
    return logits, sequences(size, frames, labels, classes, blank)


def test_the_loss_and_its_reference_equal_a_sum_over_every_path():
    logits, rest = batch(1, 4, 3, 5)
    scores, labels, paths = logits[0].double().log_softmax(-1), rest[1][0], []
    for frames_of_labels in itertools.combinations_with_replacement(range(4), 3):
        said = sum(scores[t, u, labels[u]] for u, t in enumerate(frames_of_labels))
        blanks = sum(scores[t, sum(it <= t for it in frames_of_labels), -1] for t in range(4))
        paths.append(said + blanks)
    expected = -torch.stack(paths).logsumexp(0, keepdim=True)
    torch.testing.assert_close(references.transducer(logits.double(), *rest), expected)
    torch.testing.assert_close(ops.transducer_loss(logits, *rest), expected.float())


@pytest.mark.parametrize(
    "size",
    [
        (1, 1, 0, 2, -1),
        (2, 1, 3, 2, 0),
        (2, 5, 0, 3, -1),
        (5, 9, 4, 16, 7),
        (3, 4, 33, 17, -3),
        (3, 12, 5, 70, 0),
    ],
)
def test_matches_plain_pytorch_in_float64(backend, size):
    (logits, rest), blank = batch(*size), size[-1]
    assert_matches(
        lambda x: backend.run(ops.transducer_loss, x, *rest, blank),
        lambda x: references.transducer(x, *rest, blank),
        logits * 3,
        tolerance=2e-6,
    )


@pytest.mark.parametrize(
    ("name", "labels", "sharpness", "offset"),
    [
        ("cpu", 100, 1, 0),
        ("cpu", 30, 300, 0),
        ("cpu-128-bits", 30, 1e6, 0),
        ("cpu", 30, 1, 1e4),
        ("emulated-falling", 4, 300, 0),
    ],
)
def test_stays_accurate_over_2000_frames(name, labels, sharpness, offset):
    logits, rest = batch(1, 2000, labels, 4)
    logits = logits * sharpness + offset
    with BACKENDS[name]:
        loss, gradient = with_gradients(lambda x: ops.transducer_loss(x, *rest), logits)
    exact = with_gradients(lambda x: references.transducer(x, *rest), logits.double())
    torch.testing.assert_close(loss.double(), exact[0], rtol=2e-7, atol=0)
    torch.testing.assert_close(gradient.double(), exact[1], rtol=0, atol=1e-5)


def test_more_labels_than_an_emulated_block_has_threads():
    logits, rest = batch(1, 2, 520, 3)
    with BACKENDS["emulated-falling"]:
        assert_matches(
            lambda x: ops.transducer_loss(x, *rest),
            lambda x: references.transducer(x, *rest),
            logits,
        )


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_no_path_gives_infinity_and_no_gradient(backend, zero_infinity):
    logits = torch.randn(3, 2, 3, 3)
    logits[2, ..., 1] = -math.inf
    # No frames; nothing at all; an impossible label.
    rest = (torch.tensor([0, 0, 2]), torch.ones(3, 2).int(), torch.tensor([1, 0, 1]))
    value, gradient = with_gradients(
        lambda x: backend.run(ops.transducer_loss, x, *rest, zero_infinity=zero_infinity), logits
    )
    none = 0 if zero_infinity else math.inf
    assert value.tolist() == [none, 0, none]
    assert not gradient.any()


def test_minus_infinity_forbids_a_step(backend):
    logits, rest = batch(2, 6, 3, 4)
    forbidden = torch.zeros_like(logits, dtype=torch.bool)
    forbidden[:, 1::2, :, :3] = True
    assert_matches(
        lambda x: backend.run(ops.transducer_loss, x.masked_fill(forbidden, -math.inf), *rest),
        lambda x: references.transducer(x.masked_fill(forbidden, -1e4), *rest),
        logits,
    )


@pytest.mark.parametrize("size", [(2, 0, 0, 3), (0, 4, 2, 3)])
def test_empty_input(backend, size):
    logits, rest = batch(*size)
    value, gradient = with_gradients(lambda x: backend.run(ops.transducer_loss, x, *rest), logits)
    assert (value.tolist(), gradient.shape) == ([0] * size[0], logits.shape)


def test_padding_is_never_read_and_sequences_are_independent(backend):
    logits, (lengths, targets, counts) = batch(4, 8, 4, 5)
    run = partial(backend.run, ops.transducer_loss)
    clean = with_gradients(lambda x: run(x, lengths, targets, counts), logits)
    real = mask_of(lengths, 8).T[:, :, None] * mask_of(counts + 1, 5).T[:, None] != 0
    poisoned = torch.where(real[..., None], logits, math.nan)
    junk = torch.where(mask_of(counts, 4).T != 0, targets, -7)
    assert_identical(with_gradients(lambda x: run(x, lengths, junk, counts), poisoned), clean)
    for b, (t, u) in enumerate(zip(lengths, counts, strict=True)):
        alone = run(logits[[b], :t, : u + 1], t[None], targets[[b], :u], u[None])
        assert_identical(alone[0], clean[0][b])


@pytest.mark.parametrize("wrong", [math.nan, math.inf])
@pytest.mark.parametrize("cell", [(0, 2), (3, 0), (3, 2)])
def test_a_nan_in_a_real_cell_shows_in_that_sequence(backend, cell, wrong):
    logits, rest = batch(2, 4, 2, 5)
    logits[0][cell][1] = wrong
    value, gradient = with_gradients(
        lambda x: backend.run(ops.transducer_loss, x, *rest, zero_infinity=True), logits
    )
    assert value.isnan().tolist() == [True, False]
    assert gradient.isnan().flatten(1).any(1).tolist() == [True, False]


def test_neither_strides_nor_threads_change_a_bit():
    logits, (lengths, targets, counts) = batch(4, 30, 9, 40)
    expected = with_gradients(lambda x: ops.transducer_loss(x, lengths, targets, counts), logits)

    def strided(tensor):
        return torch.stack([tensor, tensor], -1)[..., 0]

    torch.set_num_threads(3)
    rest = [strided(it) for it in (lengths, targets, counts)]
    time_major = logits.transpose(0, 1).contiguous().transpose(0, 1)
    assert_identical(with_gradients(lambda x: ops.transducer_loss(x, *rest), time_major), expected)


def test_no_gradient_is_a_denormal_number(backend):
    logits, rest = batch(2, 12, 5, 20)
    _, gradient = with_gradients(lambda x: backend.run(ops.transducer_loss, x, *rest), logits * 20)
    assert gradient[gradient != 0].abs().min() >= torch.finfo().tiny
