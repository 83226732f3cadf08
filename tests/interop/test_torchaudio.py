"""cairn.ops.transducer_loss beside torchaudio's rnnt_loss."""

import pytest
import torch
from cairn import ops

functional = pytest.importorskip("torchaudio.functional")


@pytest.mark.parametrize("blank", [-1, 0, 4])
@pytest.mark.parametrize("seed", range(5))
def test_the_transducer_loss_and_its_gradient_on_ragged_batches(seed, blank):
    torch.manual_seed(seed)
    batch, frames, labels, classes = 6, 25, 9, 37
    lengths, counts = torch.randint(1, frames, (batch,)), torch.randint(0, labels, (batch,))
    lengths[0], counts[1] = frames, labels  # torchaudio needs the longest to fill the tensors.
    lengths[2], counts[3], lengths[4], counts[4] = 1, 0, 1, 0
    targets = torch.randint(0, classes - 1, (batch, labels))
    targets += targets >= blank % classes
    logits = (3 * torch.randn(batch, frames, labels + 1, classes)).requires_grad_()
    ours = ops.transducer_loss(logits, lengths, targets, counts, blank)
    theirs = functional.rnnt_loss(
        logits, targets.int(), lengths.int(), counts.int(), blank, reduction="none"
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=0)
    upstream = torch.rand(batch)
    gradients = [torch.autograd.grad(loss, logits, upstream) for loss in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-4)
