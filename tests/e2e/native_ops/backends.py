"""The kernels that a test can run on, and running a function with its gradients there."""

import ctypes
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from cairn import ops

ROOT = Path(__file__).resolve().parents[3]


@cache
def library(name):
    # The build folder is wherever the package was staged.
    build = Path(ops.__file__).parents[3]
    return ctypes.CDLL(str(build / "tests" / "lib" / f"libcairn_{name}.so"))


@dataclass
class Backend:
    device: str = "cpu"
    vector_bits: int = 512
    thread_order: int | None = None  # Set for the emulator; see its Settings.
    shared_bytes: int = 48 << 10

    def __enter__(self):
        if self.thread_order is None:
            library("vector_width").cairn_limit_vector_width(self.vector_bits)
        else:
            library("emulated_ops").cairn_emulate_cuda(self.thread_order, self.shared_bytes)
        return self

    def __exit__(self, *_):
        library("emulated_ops").cairn_stop_emulating()
        library("vector_width").cairn_limit_vector_width(512)

    def run(self, function, *args, **kwargs):
        """Calls with tensors on the device, and returns the results on the CPU."""

        def moved(x, device):
            if isinstance(x, tuple | list):
                return type(x)(moved(item, device) for item in x)
            return x.to(device) if torch.is_tensor(x) else x

        kwargs = {name: moved(value, self.device) for name, value in kwargs.items()}
        return moved(function(*moved(args, self.device), **kwargs), "cpu")


BACKENDS = {
    "cpu": Backend(),
    "cpu-256-bits": Backend(vector_bits=256),
    "cpu-128-bits": Backend(vector_bits=128),
    "emulated-rising": Backend(thread_order=0),
    "emulated-falling": Backend(thread_order=1),
    "emulated-shuffled-off-chip": Backend(thread_order=7, shared_bytes=16),
    "cuda": Backend(device="cuda"),
}


def with_gradients(function, *inputs):
    """The results, then the inputs' gradients for a fixed random gradient of each result."""
    inputs = [x.detach().clone().requires_grad_() for x in inputs]
    results = function(*inputs)
    results = list(results) if isinstance(results, tuple) else [results]
    random = torch.Generator().manual_seed(0)
    upstream = [torch.randn(r.shape, generator=random).to(r.dtype) for r in results]
    if not any(r.requires_grad for r in results):
        return results + [torch.zeros_like(x) for x in inputs]
    live = [(r, u) for r, u in zip(results, upstream, strict=True) if r.requires_grad]
    gradients = torch.autograd.grad(
        [r for r, _ in live], inputs, [u for _, u in live], materialize_grads=True
    )
    return [r.detach() for r in results] + list(gradients)


def assert_matches(function, reference, *inputs, tolerance=2e-5):
    """Results and gradients agree with those of `reference` in float64."""
    actual = with_gradients(function, *inputs)
    expected = with_gradients(reference, *[x.double() for x in inputs])
    for got, wanted in zip(actual, expected, strict=True):
        finite = wanted[wanted.isfinite()].abs()
        scale = max(1.0, finite.max().item()) if finite.numel() else 1.0
        torch.testing.assert_close(got.double(), wanted, rtol=0, atol=tolerance * scale)


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def mask_of(lengths, frames):
    return (torch.arange(frames)[:, None] < torch.as_tensor(lengths)).float()
