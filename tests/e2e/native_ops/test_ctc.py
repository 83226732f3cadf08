import math
from functools import partial

import pytest
import torch
from cairn import ops
from torch.nn import functional

from . import references
from .backends import BACKENDS, assert_identical, assert_matches, mask_of, with_gradients


def batch(frames, size, classes, labels):
    lengths = torch.randint(frames // 2, frames + 1, (size,))
    counts = torch.randint(labels // 2, labels + 1, (size,))
    lengths[:1], counts[:1] = frames, labels
    targets = torch.randint(0, classes - 1, (size, labels))
    return torch.randn(frames, size, classes), lengths, targets, counts


def torch_ctc(lengths, targets, counts):
    return lambda x: functional.ctc_loss(
        x.log_softmax(-1), targets, lengths, counts, x.shape[2] - 1, "none", True
    )


@pytest.mark.parametrize(
    "size",
    [
        (1, 1, 2, 0),
        (1, 2, 2, 1),
        (9, 5, 3, 4),
        (30, 3, 15, 15),
        (24, 3, 17, 16),
        (25, 2, 33, 17),
        (50, 2, 70, 33),
    ],
)
def test_matches_torch_in_float64(backend, size):
    logits, lengths, targets, counts = batch(*size)

    def batch_major(x):
        return backend.run(
            ops.ctc_loss, x.transpose(0, 1), lengths, False, targets, counts, zero_infinity=True
        )

    assert_matches(batch_major, torch_ctc(lengths, targets, counts), logits * 3, tolerance=3e-6)


@pytest.mark.parametrize("name", ["cpu", "cpu-128-bits", "emulated-falling"])
@pytest.mark.parametrize(("sharpness", "offset"), [(1, 0), (30, 0), (300, 0), (1, 1e4)])
def test_stays_accurate_over_2000_frames(name, sharpness, offset):
    logits, *rest = batch(2000, 1, 20, 60 if "emulated" in name else 400)
    logits = logits * sharpness + offset
    with BACKENDS[name]:
        loss, gradient = with_gradients(lambda x: ops.ctc_loss(x, rest[0], True, *rest[1:]), logits)
    exact_loss, exact_gradient = with_gradients(torch_ctc(*rest), logits.double())
    torch.testing.assert_close(loss.double(), exact_loss, rtol=2e-7, atol=0)
    torch.testing.assert_close(gradient.double(), exact_gradient, rtol=0, atol=5e-5)


def test_more_labels_than_an_emulated_block_has_threads():
    targets = (torch.arange(530) % 3)[None]
    lengths, counts = torch.tensor([540]), torch.tensor([530])
    with BACKENDS["emulated-falling"]:
        assert_matches(
            lambda x: ops.ctc_loss(x, lengths, True, targets, counts),
            torch_ctc(lengths, targets, counts),
            torch.randn(540, 1, 4),
        )


@pytest.mark.parametrize("merge", [True, False])
@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("wrt_softmax_in", [True, False])
def test_every_option_follows_its_definition(backend, merge, normalize, wrt_softmax_in):
    logits, lengths, targets, counts = batch(12, 2, 3, 3)
    targets += 1
    flags = (merge, normalize, wrt_softmax_in)
    loss = backend.run(
        ops.ctc_loss, logits.requires_grad_(), lengths, True, targets, counts, *flags, -3
    )
    loss.sum().backward()
    scores = logits.detach().log_softmax(-1) if normalize else logits.detach()
    automata = backend.run(ops.get_ctc_fsa_fast_bw, targets, counts, 0, merge)
    fwdbwd, obs = references.baum_welch(-scores, lengths, *automata)
    gradient = scores.exp() * wrt_softmax_in * mask_of(lengths, 12)[..., None] - (-fwdbwd).exp()
    torch.testing.assert_close([loss, logits.grad], [obs[0].float(), gradient.float()])


def test_the_viterbi_loss_follows_the_best_path(backend):
    logits, lengths, targets, counts = batch(50, 3, 4, 12)
    automata = backend.run(ops.get_ctc_fsa_fast_bw, targets, counts, 3)
    path, _ = references.viterbi(logits, lengths, *automata)
    assert_matches(
        lambda x: backend.run(ops.ctc_loss_viterbi, x, lengths, True, targets, counts),
        lambda x: (
            -(
                x.log_softmax(-1).gather(2, path.long()[..., None])[..., 0] * mask_of(lengths, 50)
            ).sum(0)
        ),
        logits,
    )


@pytest.mark.parametrize("loss", [ops.ctc_loss, ops.ctc_loss_viterbi])
class TestBothLosses:
    @pytest.mark.parametrize("zero_infinity", [False, True])
    def test_no_path_gives_infinity_and_no_gradient(self, backend, loss, zero_infinity):
        logits = torch.randn(3, 4, 3)
        logits[:, 3, 1] = -math.inf
        # Too short for a repeat; no frames; nothing at all; an impossible label.
        rest = (
            torch.tensor([2, 0, 0, 3]),
            True,
            torch.ones(4, 2).int(),
            torch.tensor([2, 1, 0, 1]),
        )
        value, gradient = with_gradients(
            lambda x: backend.run(loss, x, *rest, zero_infinity=zero_infinity), logits
        )
        none = 0 if zero_infinity else math.inf
        assert value.tolist() == [none, none, 0, none]
        assert not gradient.any()

    @pytest.mark.parametrize("size", [(0, 2, 3, 0), (4, 0, 3, 2)])
    def test_empty_input(self, backend, loss, size):
        logits, lengths, *rest = batch(*size)
        value, gradient = with_gradients(
            lambda x: backend.run(loss, x, lengths, True, *rest), logits
        )
        assert (value.tolist(), gradient.shape) == ([0] * size[1], logits.shape)

    def test_padding_is_never_read_and_sequences_are_independent(self, backend, loss):
        logits, lengths, targets, counts = batch(20, 4, 5, 4)
        run = partial(backend.run, loss)
        clean = with_gradients(lambda x: run(x, lengths, True, targets, counts), logits)
        poisoned = torch.where(mask_of(lengths, 20)[..., None] != 0, logits, math.nan)
        junk = torch.where(mask_of(counts, 4).T != 0, targets, -7)
        assert_identical(
            with_gradients(lambda x: run(x, lengths, True, junk, counts), poisoned), clean
        )
        for b in range(4):
            alone = run(
                logits[: lengths[b], [b]],
                lengths[[b]],
                True,
                targets[[b], : counts[b]],
                counts[[b]],
            )
            assert_identical(alone[0], clean[0][b])

    def test_a_nan_in_a_real_frame_shows_in_that_sequence(self, backend, loss):
        logits, lengths, targets, counts = batch(8, 2, 5, 2)
        logits[1, 0, 4] = math.nan
        value, gradient = with_gradients(
            lambda x: backend.run(loss, x, lengths, True, targets, counts), logits
        )
        assert value.isnan().tolist() == [True, False]
        assert gradient.isnan().any(2).any(0).tolist() == [True, False]
