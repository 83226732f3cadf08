"""Compiles swish.yaml and compares it with PyTorch: ./dev exec python examples/custom_op/demo.py"""

from pathlib import Path

import torch
from cairn import ops

swish = ops.OpMaker(ops.OpDescription.from_file(Path(__file__).with_name("swish.yaml"))).make_op()

x = torch.randn(4, 3, requires_grad=True)
beta = torch.tensor([0.5, 1.0, 2.0], requires_grad=True)
ours, theirs = swish(x, beta), x * torch.sigmoid(beta * x)
torch.testing.assert_close(ours, theirs)
torch.testing.assert_close(
    torch.autograd.grad(ours.sum(), [x, beta]), torch.autograd.grad(theirs.sum(), [x, beta])
)
print("Swish and its gradients agree with PyTorch")
