import math
from functools import partial

import pytest
import torch
from cairn import ops

from . import references
from .backends import assert_identical, assert_matches, mask_of, with_gradients
from .test_transducer import sequences


def sides(size, frames, labels, classes):
    return torch.randn(size, frames, classes), torch.randn(size, labels + 1, classes)


def join(encoded, predicted):
    return 3 * (encoded + predicted).tanh()


def pruned(encoded, predicted, *rest, **options):
    """Both losses, for a model whose vectors are also its simple logits."""
    return tuple(
        ops.pruned_transducer_loss(encoded, predicted, join, encoded, predicted, *rest, **options)
    )


def in_bands(starts, band, positions):
    places = torch.arange(positions) - starts[..., None]
    return (places >= 0) & (places < band)


@pytest.mark.parametrize(
    ("size", "blank", "scales", "sharpness"),
    [
        ((1, 1, 0, 2), -1, (0.25, 0.25), 1),
        ((4, 7, 4, 37), 0, (0, 0), 3),
        ((4, 7, 4, 5), 2, (0.25, 0), 3),
        ((3, 3, 33, 5), -1, (0, 0.3), 3),
        ((3, 34, 3, 9), -1, (0.5, 0.5), 3),
        # The product of the two sides' softmaxes underflows in some cells, and then in nearly all.
        ((3, 7, 4, 37), -1, (0.1, 0.2), 15),
        ((3, 7, 4, 37), -1, (0.25, 0), 300),
    ],
)
def test_the_simple_loss_matches_plain_pytorch_in_float64(backend, size, blank, scales, sharpness):
    rest = (*sequences(*size, blank), blank)
    assert_matches(
        lambda *x: backend.run(ops.simple_transducer_loss, *x, *rest, False, 2, *scales)[0],
        lambda *x: references.simple_transducer(*x, *rest, *scales),
        *[it * sharpness for it in sides(*size)],
        tolerance=3e-6,
    )


def test_the_simple_loss_takes_a_class_that_either_side_forbids(backend):
    rest, forbidden = (*sequences(2, 5, 3, 3), 2), torch.eye(5)[3:] != 0

    def masked(inputs, value):
        return [x.masked_fill(mask, value) for x, mask in zip(inputs, forbidden, strict=True)]

    simple = partial(backend.run, ops.simple_transducer_loss)
    assert_matches(
        lambda *x: simple(*masked(x, -math.inf), *rest, False, 2, 0.2, 0.1)[0],
        lambda *x: references.simple_transducer(*masked(x, -1e4), *rest, 0.2, 0.1),
        *sides(2, 5, 3, 5),
    )


@pytest.mark.parametrize("band", [6, 100])
def test_with_bands_as_wide_as_all_labels_it_is_the_full_loss(backend, band):
    rest = sequences(4, 7, 5, 6)
    assert_matches(
        lambda *x: backend.run(pruned, *x, *rest, band=band)[0],
        lambda x, y: references.transducer(join(x[:, :, None], y[:, None]), *rest),
        *sides(4, 7, 5, 6),
    )


@pytest.mark.parametrize("band", [2, 3, 5])
def test_it_sums_the_paths_within_the_bands(backend, band):
    rest, inputs = sequences(4, 14, 7, 6), sides(4, 14, 7, 6)
    _, starts = backend.run(ops.simple_transducer_loss, *inputs, *rest, band=band)
    allowed = in_bands(starts, band, 8)
    assert_matches(
        lambda *x: backend.run(pruned, *x, *rest, band=band)[0],
        lambda x, y: references.transducer(join(x[:, :, None], y[:, None]), *rest, -1, allowed),
        *inputs,
    )


def test_the_bands_follow_the_likely_path(backend):
    # Every label is a class of its own, and the encoder favours it in one frame.
    frames_of_labels = torch.tensor([0, 0, 1, 2, 2, 3, 15, 16, 16, 18, 19, 19])
    encoder, predictor = torch.zeros(1, 20, 13), 20 * torch.eye(13)[None] - 20
    encoder[0, frames_of_labels, torch.arange(12)] = 16
    encoder[..., -1], predictor[..., -1] = 8, 0
    rest = (torch.tensor([20]), torch.arange(12)[None], torch.tensor([12]))
    simple, starts = backend.run(ops.simple_transducer_loss, encoder, predictor, *rest, band=3)
    logits = encoder[:, :, None] + ops.gather_bands(predictor, starts, 3)
    on_bands = ops.banded_transducer_loss(logits, starts, *rest)
    assert simple < 0.1
    torch.testing.assert_close(on_bands, simple, atol=0.01, rtol=0)


@pytest.mark.parametrize("band", [2, 3, 5])
@pytest.mark.parametrize("sharpness", [0, 1, 30])
def test_the_bands_hold_a_path_whenever_any_could(band, sharpness):
    lengths, counts = torch.cartesian_prod(torch.arange(7), torch.arange(14)).T
    inputs = [it * sharpness for it in sides(len(lengths), 6, 13, 4)]
    rest = (lengths, torch.randint(0, 3, (len(lengths), 13)), counts)
    loss, simple, *gradients = with_gradients(lambda *x: pruned(*x, *rest, band=band), *inputs)
    assert_identical(loss == math.inf, counts > lengths * (band - 1))
    assert_identical(simple == math.inf, (lengths == 0) & (counts > 0))
    assert not loss.isnan().any() and all(it.isfinite().all() for it in gradients)
    full = ops.transducer_loss(join(inputs[0][:, :, None], inputs[1][:, None]), *rest)
    assert (loss >= full - 1e-4).all()


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_without_a_path_there_is_no_gradient(backend, zero_infinity):
    # Too many labels for the bands; no frames; nothing at all.
    rest = (torch.tensor([2, 0, 0]), torch.ones(3, 3).int(), torch.tensor([3, 1, 0]))
    run = partial(backend.run, pruned, band=2, zero_infinity=zero_infinity, encoder_only_scale=0.1)
    inputs, none = sides(3, 2, 3, 4), 0 if zero_infinity else math.inf
    loss, *gradients = with_gradients(lambda *x: run(*x, *rest)[0], *inputs)
    assert loss.tolist() == [none, none, 0] and not any(it.any() for it in gradients)
    simple, *gradients = with_gradients(lambda *x: run(*x, *rest)[1], *inputs)
    assert 0 < simple[0] < math.inf and simple[1:].tolist() == [none, 0]
    assert all(it.flatten(1).any(1).tolist() == [True, False, False] for it in gradients)


@pytest.mark.parametrize("size", [(2, 0, 0, 3), (0, 4, 2, 3)])
def test_empty_input(backend, size):
    rest = sequences(*size)
    loss, simple, *gradients = with_gradients(
        lambda *x: backend.run(pruned, *x, *rest), *sides(*size)
    )
    assert loss.tolist() == simple.tolist() == [0] * size[0]
    assert not any(it.any() for it in gradients)


def test_padding_is_never_read_and_a_nan_stays_in_its_sequence(backend):
    (lengths, targets, counts), (encoder, predictor) = sequences(4, 8, 4, 5), sides(4, 8, 4, 5)

    def run(targets, *inputs):
        rest = (lengths, targets, counts, -1, False, 4, 0.25, 0.1)
        return with_gradients(lambda *x: backend.run(pruned, *x, *rest), *inputs)

    clean = run(targets, encoder, predictor)
    encoder[mask_of(lengths, 8).T == 0] = predictor[mask_of(counts + 1, 5).T == 0] = math.nan
    targets[mask_of(counts, 4).T == 0] = -7
    assert_identical(run(targets, encoder, predictor), clean)
    encoder[0, 3, 1] = math.nan
    loss, simple, *gradients = results = run(targets, encoder, predictor)
    assert loss[0].isnan() and simple[0].isnan() and all(it[0].isnan().any() for it in gradients)
    assert_identical([it[1:] for it in results], [it[1:] for it in clean])


@pytest.mark.parametrize("threads", [3, 5])
def test_threads_change_no_bit(threads):
    rest, inputs = sequences(4, 60, 20, 70), sides(4, 60, 20, 70)
    run = partial(with_gradients, lambda *x: pruned(*x, *rest, encoder_only_scale=0.1), *inputs)
    expected = run()
    torch.set_num_threads(threads)
    assert_identical(run(), expected)


@pytest.mark.parametrize(("pieces", "sizes"), [(1, [5]), (2, [3, 2]), (9, [1] * 5)])
def test_pieces_change_only_what_the_joiner_is_given(pieces, sizes):
    rest, inputs, seen = sequences(5, 6, 4, 7), sides(5, 6, 4, 7), []

    def joiner(encoded, predicted):
        seen.append(len(encoded))
        return join(encoded, predicted)

    results = with_gradients(
        lambda *x: ops.pruned_transducer_loss(*x, joiner, *x, *rest, band=3, pieces=pieces), *inputs
    )
    assert seen == sizes
    torch.testing.assert_close(
        results, with_gradients(lambda *x: pruned(*x, *rest, band=3), *inputs)
    )
    with pytest.raises(ValueError, match="pieces is 0"):
        pruned(*inputs, *rest, pieces=0)


def test_gather_bands_gives_zeros_beyond_the_last_position(backend):
    starts = torch.tensor([[0, 3, 1], [2, 2, 0]])
    rows = starts[..., None] + torch.arange(3)
    assert_matches(
        lambda x: backend.run(ops.gather_bands, x, starts, 3),
        lambda x: torch.cat([x, 0 * x], 1)[torch.arange(2)[:, None, None], rows],
        torch.randn(2, 4, 35),
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_compiled_model_trains_under_autocast_at_any_size(dtype):
    layers = torch.nn.ModuleList(torch.nn.Linear(8, 6) for _ in range(3))

    def losses(encoded, predicted, *rest):
        simple_logits = (layers[0](encoded), layers[1](predicted))
        return ops.pruned_transducer_loss(
            encoded, predicted, lambda x, y: layers[2](join(x, y)), *simple_logits, *rest, band=9
        )

    compiled = torch.compile(losses, fullgraph=True, dynamic=True, backend="aot_eager")
    for size, frames, labels in [(3, 7, 4), (10, 11, 5)]:
        inputs = (*sides(size, frames, labels, 8), *sequences(size, frames, labels, 6))
        with torch.autocast("cpu", dtype):
            narrow = compiled(*inputs)
        results = [
            (*both, *torch.autograd.grad(sum(both).sum(), list(layers.parameters())))
            for both in (narrow, losses(*inputs))
        ]
        torch.testing.assert_close(*results, atol=0.2, rtol=0.02)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encoded": torch.ones(5, 2, 4)}, r"encoded has shape \(5, 2, 4\) .* encoder_logits"),
        (
            {"predicted": torch.ones(2, 3, 4)},
            r"predicted has shape \(2, 3, 4\) .* predictor_logits",
        ),
        ({"joiner": lambda x, _: x}, r"joiner returned .* \(1, 5, 1, 4\) .* \(1, 5, 4, 4\)"),
    ],
)
def test_a_wrong_shape_is_named(changes, message):
    encoded, predicted = sides(2, 5, 3, 4)
    first = {"encoded": encoded, "predicted": predicted, "joiner": join} | changes
    with pytest.raises(ValueError, match=message):
        ops.pruned_transducer_loss(*first.values(), encoded, predicted, *sequences(2, 5, 3, 4))
