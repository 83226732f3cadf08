"""Inputs of more than 2^31 cells. Only their last pages are touched, so they take no memory."""

import math
import mmap

import pytest
import torch
from cairn import ops

from .backends import BACKENDS, assert_identical

MAP_NORESERVE = 0x4000


@pytest.fixture(params=["cpu", "emulated-rising"], autouse=True)
def kernels(request):
    with BACKENDS[request.param]:
        yield


def untouched(*shape, dtype=torch.float32):
    assert math.prod(shape[1:]) * (shape[0] - 1) >= 2**31
    try:
        memory = mmap.mmap(-1, 4 * math.prod(shape), mmap.MAP_PRIVATE | MAP_NORESERVE)
    except OSError as error:
        pytest.skip(f"this system does not overcommit memory: {error}")
    return torch.frombuffer(memory, dtype=dtype).view(shape)


@pytest.mark.parametrize("loss", [ops.ctc_loss, ops.ctc_loss_viterbi])
def test_ctc(loss):
    logits = untouched(3, 2**10, 2**20)
    logits[2, :2] = torch.randn(2, 2**20)
    rest = (torch.tensor([0, 0, 2]), False, torch.ones(3, 1).int(), torch.tensor([0, 0, 1]))
    assert_identical(loss(logits, *rest), loss(logits[:, :2], *rest))


def test_transducer():
    logits = untouched(3, 2**9, 2, 2**20)
    logits[2, :1] = torch.randn(2, 2**20)
    rest = (torch.tensor([0, 0, 1]), torch.ones(3, 1).int(), torch.tensor([0, 0, 1]))
    assert_identical(ops.transducer_loss(logits, *rest), ops.transducer_loss(logits[:, :1], *rest))


def test_viterbi():
    scores = untouched(3, 1, 2**30)
    scores[2, 0, 7] = 1
    loops = torch.tensor([[0, 0], [0, 0], [5, 7], [0, 0]])
    alignment, _ = ops.fast_viterbi(scores, torch.tensor([3]), loops, torch.zeros(2), loops[:2, :1])
    assert alignment.flatten().tolist() == [5, 5, 7]


def test_lstm_and_its_weight_gradient():
    x = untouched(2**15 + 1, 1, 2**16)
    x[-1] = torch.randn(2**16) / 256
    weights, bias = torch.randn(2**16 + 1, 4, requires_grad=True), torch.zeros(4)

    def last_frame(x):
        _, c = ops.lstm_low_mem(x, weights, bias, torch.ones(len(x), 1), start=len(x) - 1)
        return c, torch.autograd.grad(c.sum(), weights)

    assert_identical(last_frame(x), last_frame(x[-1:]))


def test_chunk():
    x = untouched(2**15 + 1, 1, 2**16)
    x[-1] = 1
    assert_identical(ops.chunk(x, torch.ones(len(x), 1), 1, 2**15)[0][0], x[[0, -1], 0])


def test_edit_distance():
    a = untouched(3, 2**30, dtype=torch.int32)
    a[2, :2] = 1
    lengths = torch.full([3], 2)
    assert ops.edit_distance(a, lengths, torch.ones(3, 2).int(), lengths).tolist() == [2, 2, 0]
