import ctypes
import math
from functools import partial

import pytest
import torch
from cairn import ops
from cairn.ops._library import native
from torch import nn
from torch.nn.utils import rnn

from . import references
from .backends import assert_identical, assert_matches, mask_of, with_gradients

# (frames, batch, hidden), around the vector widths and the tiles' heights.
SIZES = [(0, 2, 3), (3, 0, 3), (1, 1, 1), (5, 7, 3), (4, 9, 15), (3, 2, 17), (2, 3, 33)]
# A GPU has another kernel for multiples of 4. These give its blocks 4, 8 and 16 units.
SIZES += [(5, 35, 4), (3, 17, 20), (3, 5, 44)]


def cell_inputs(frames, batch, hidden):
    weights = torch.randn(hidden, 4 * hidden) / hidden**0.5
    return torch.randn(frames, batch, 4 * hidden), weights, *torch.randn(2, batch, hidden)


def holes(frames, batch):
    return (torch.rand(frames, batch) < 0.7).float()


@pytest.mark.parametrize("size", SIZES)
def test_lstm(backend, size):
    z, weights, c, _ = cell_inputs(*size)
    mask = holes(*size[:2])
    assert_matches(
        lambda z, w, c: backend.run(ops.lstm, z, w, mask, c, forget_bias=0.5),
        lambda z, w, c: references.lstm(z, w, mask, c, 0 * c, keeps_h=False, forget_bias=0.5)[:2],
        *(z, weights, c),
    )


@pytest.mark.parametrize(
    ("size", "start", "step"),
    [(size, 0, -1) for size in SIZES]
    + [((8, 3, 2), start, step) for start, step in [(1, 3), (2, -2), (7, 1), (0, -9)]],
)
def test_lstm2_and_lstm_low_mem(backend, size, start, step):
    z, weights, c, h = cell_inputs(*size)
    mask, visits = holes(*size[:2]), {"start": start, "step": step}
    assert_matches(
        lambda z, w, c, h: backend.run(ops.lstm2, z, w, mask, c, h, forget_bias=-1, **visits),
        lambda z, w, c, h: references.lstm(z, w, mask, c, h, forget_bias=-1, **visits),
        *(z, weights, c, h),
    )
    x, bias = torch.randn(*size[:2], 5), torch.randn(z.shape[2])
    assert_matches(
        lambda x, w, b, c, h: backend.run(
            ops.lstm_low_mem, x, w, b, mask, c, initial_h=h, **visits
        ),
        lambda x, w, b, c, h: references.lstm(
            x @ w[:5] + b, w[5:], mask, c, h, keeps_h=False, **visits
        )[:2],
        *(x, torch.cat([torch.randn(5, z.shape[2]), weights]), bias, c, h),
    )


@pytest.mark.parametrize("hidden", [1, 4])
def test_lstm_low_mem_across_several_spans_of_frames(backend, hidden):
    mask, zero = holes(35, 64), torch.zeros(64, hidden).double()
    assert_matches(
        lambda x, w, b: backend.run(ops.lstm_low_mem, x, w, b, mask, step=-1),
        lambda x, w, b: references.lstm(
            x @ w[:2] + b, w[2:], mask, zero, zero, step=-1, keeps_h=False
        )[:2],
        *(torch.randn(35, 64, 2), torch.randn(2 + hidden, 4 * hidden), torch.randn(4 * hidden)),
    )


def test_lstm_low_mem_needs_under_half_the_memory():
    frames, batch, hidden = 400, 32, 64
    x = torch.randn(frames, batch, hidden, requires_grad=True)
    weights = (torch.randn(2 * hidden, 4 * hidden) / 10).requires_grad_()
    z, mask = torch.randn(frames, batch, 4 * hidden, requires_grad=True), torch.ones(frames, batch)
    native.cairn_take_peak_memory.restype = ctypes.c_int64

    def peak_bytes(run, inputs):
        native.cairn_take_peak_memory()
        before = native.cairn_take_peak_memory()
        torch.autograd.grad(run()[0].sum(), [inputs, weights])
        return native.cairn_take_peak_memory() - before

    low = peak_bytes(lambda: ops.lstm_low_mem(x, weights, torch.zeros(4 * hidden), mask), x)
    usual = peak_bytes(lambda: ops.lstm(z, weights[hidden:], mask), z)
    print(f"peak bytes: {low} against {usual}")
    assert x.nbytes < low < usual / 2


@pytest.mark.parametrize(
    "options", [{}, {"bidirectional": True, "num_layers": 2}, {"bias": False, "batch_first": True}]
)
def test_the_lstm_module_replaces_torchs(backend, options):
    theirs, ours = nn.LSTM(3, 5, **options).double(), ops.LSTM(3, 5, **options)
    ours.load_state_dict(theirs.state_dict())
    ours.to(backend.device)
    first, lengths = theirs.batch_first, torch.tensor([2, 4, 1, 4])
    states = torch.randn(2, theirs.num_layers * (1 + theirs.bidirectional), 4, 5)

    def packed(module, x, h, c):
        y, state = module(rnn.pack_padded_sequence(x, lengths, first, enforce_sorted=False), (h, c))
        return rnn.pad_packed_sequence(y, first)[0], *state

    def padded(x, h, c):
        y, state = backend.run(ours, x, (h, c), lengths)
        return y, *state

    x = torch.randn(4, 4, 3)
    assert_matches(padded, partial(packed, theirs), x, *states)
    assert_matches(partial(backend.run, packed, ours), partial(packed, theirs), x, *states)
    assert_matches(lambda x: backend.run(ours, x)[0], lambda x: theirs(x)[0], x[0])
    backend.run(ours, x, lengths)[0].square().sum().backward()
    packed(theirs, x.double(), *(0 * states.double()))[0].square().sum().backward()
    for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(mine.grad.cpu(), other.grad.float())


@pytest.mark.parametrize(("batch", "hidden"), [(19, 12), (70, 256), (33, 512), (18, 1024)])
def test_both_directions_of_a_batch_whose_last_tiles_end_early(backend, batch, hidden):
    if hidden > 12 and backend.device == "cpu":
        batch, hidden = batch // 2, 4 + hidden // 256 * 4  # Only a real card has room for them.
    theirs = nn.LSTM(3, hidden, bidirectional=True).double()
    ours = ops.LSTM(3, hidden, bidirectional=True)
    ours.load_state_dict(theirs.state_dict())
    ours.to(backend.device)
    lengths = torch.linspace(7, 1, batch).long()

    def packed(x, h, c):
        y, state = theirs(rnn.pack_padded_sequence(x, lengths), (h, c))
        return rnn.pad_packed_sequence(y)[0], *state

    def padded(x, h, c):
        y, state = backend.run(ours, x, (h, c), lengths)
        return y, *state

    assert_matches(padded, packed, torch.randn(7, batch, 3), *torch.randn(2, 2, batch, hidden))


def test_the_lstm_module_drops_out_between_layers_in_training_only():
    module, x = ops.LSTM(3, 8, num_layers=2, dropout=0.5), torch.randn(4, 2, 3)
    assert not torch.equal(module(x)[0], module(x)[0])
    module.eval()
    assert_identical(module(x), module(x))


def layer(lengths):
    return lambda x, *weights: torch.ops.cairn.lstm_layer(x, lengths, weights, True)


def layer_weights(inputs, hidden):
    return [w.detach() for w in nn.LSTM(inputs, hidden, bidirectional=True).parameters()]


def test_a_wide_layer_is_right_and_the_same_on_any_number_of_threads():
    lengths = torch.randint(1, 31, (23,))
    x, theirs = torch.randn(30, 23, 530), nn.LSTM(530, 140, bidirectional=True)
    results = []
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        results.append(with_gradients(layer(lengths), x, *theirs.parameters()))
    assert_identical(results[0], results[1])
    assert_identical(results[0], results[2])

    def packed(x):
        y, _ = theirs(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return rnn.pad_packed_sequence(y, total_length=30)[0]

    torch.set_num_threads(1)
    torch.testing.assert_close(results[0][:2], with_gradients(packed, x), atol=1e-5, rtol=1e-4)


def test_padding_is_never_read_and_sequences_are_independent(backend):
    lengths, weights = torch.tensor([3, 0, 5, 1]), layer_weights(2, 3)
    x = torch.randn(5, 4, 2)
    poisoned = torch.where(mask_of(lengths, 5)[..., None] != 0, x, math.nan)
    run = partial(backend.run, layer(lengths))
    clean = with_gradients(run, x, *weights)
    assert_identical(with_gradients(run, poisoned, *weights), clean)
    for b, length in enumerate(lengths):
        alone = backend.run(layer(lengths[b : b + 1]), x[:length, b : b + 1], *weights)
        torch.testing.assert_close(alone[:, 0], clean[0][:length, b])


def test_a_nan_in_a_real_frame_shows_and_large_inputs_saturate(backend):
    z, weights, _, _ = cell_inputs(1, 3, 2)
    z[0, 0], z[0, 1], z[0, 2] = math.nan, 1e30, -math.inf
    _, c = backend.run(ops.lstm, z, weights, torch.ones(1, 3))
    torch.testing.assert_close(c[:, 0], torch.tensor([math.nan, 1, 0]), equal_nan=True)


def test_cells_carry_their_state_from_call_to_call():
    cell = ops.NativeLstm2(n_hidden=3, forget_bias=1.0)
    z, mask = torch.randn(6, 2, 12), torch.ones(6, 2)
    first, state = cell(z[:2], mask[:2])
    second, _ = cell(z[2:], mask[2:], state)
    assert_identical(torch.cat([first, second]), ops.lstm2(z, cell.W_re, mask, forget_bias=1.0)[0])
    assert cell.state_size == (3, 3)


def test_cells_pass_their_options_on():
    z, mask = torch.randn(6, 2, 12), holes(6, 2)
    cell = ops.NativeLstmCell(n_hidden=3, forget_bias=2.0)
    assert_identical(cell(z, mask), ops.lstm(z, cell.W_re, mask, forget_bias=2.0))
    cell = ops.NativeLstm2(n_hidden=3, step=-2)
    assert_identical(cell(z, mask)[0], ops.lstm2(z, cell.W_re, mask, step=-2)[0])
    cell = ops.NativeLstmLowMemCell(n_hidden=3, n_input_dim=12, step=-1)
    assert_identical(cell(z, mask), ops.lstm_low_mem(z, cell.W, cell.b, mask, step=-1))


@pytest.mark.parametrize("step", [-1, 2])
def test_a_cell_that_only_runs_forward_refuses_another_step(step):
    ops.NativeLstmCell(n_hidden=3, step=1)
    with pytest.raises(ValueError, match="NativeLstmCell only runs forward"):
        ops.NativeLstmCell(n_hidden=3, step=step)
    with pytest.raises(ValueError, match="TwoDNativeLstmCell only runs forward"):
        ops.TwoDNativeLstmCell("last", n_hidden=3, step=step)


def test_recurrent_weight_dropout_drops_whole_rows_in_training_only():
    cell = ops.NativeLstm2(n_hidden=16, rec_weight_dropout=0.5, rec_weight_dropout_shape=(None, 1))
    z, mask = torch.randn(4, 2, 64), torch.ones(4, 2)
    out, _ = cell(z, mask)
    out.sum().backward()
    kept = (cell.W_re.grad != 0).any(1, keepdim=True)
    assert 0 < kept.sum() < 16
    assert_identical(out, ops.lstm2(z, cell.W_re * kept * 2, mask)[0])
    assert_identical(cell.eval()(z, mask)[0], ops.lstm2(z, cell.W_re, mask)[0])
