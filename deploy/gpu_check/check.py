"""The checks and timings of deploy/gpu-check, once the ops are built."""

import ctypes
import importlib
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from cairn import ops
from torch import Tensor, nn


def passes(name: str, check: Callable[[], Any]) -> bool:
    try:
        check()
    except (AssertionError, RuntimeError, ValueError) as error:
        print(f"FAILED {name}: {error}")
        return False
    return True


def milliseconds(run: Callable[[], Any], device: str) -> float:
    best = float("inf")
    for _ in range(20 if device == "cuda" else 1):
        start = time.perf_counter()
        run()
        if device == "cuda":
            torch.cuda.synchronize()
        best = min(best, time.perf_counter() - start)
    return 1e3 * best


def compare(
    name: str, ours: Callable[[], Tensor], theirs: Callable[[], Tensor], inputs: Sequence[Tensor]
) -> None:
    """Checks a result and its gradients against the peer's, then times both."""

    def both_ways(run: Callable[[], Tensor]) -> list[Tensor]:
        result = run()
        return [result.detach(), *torch.autograd.grad(result.sum(), inputs)]

    # Loose, because torch's CTC sums float32 logarithms.
    for mine, other in zip(both_ways(ours), both_ways(theirs), strict=True):
        torch.testing.assert_close(mine, other, rtol=0, atol=1e-2 * float(other.abs().max()))
    own, peer = (
        milliseconds(partial(both_ways, run), inputs[0].device.type) for run in (ours, theirs)
    )
    print(f"{name:32} cairn {own:8.2f} ms  torch {peer:8.2f} ms  {peer / own:5.2f}x")


def compare_ctc(device: str, frames: int, batch: int, classes: int, labels: int) -> None:
    logits = torch.randn(frames, batch, classes, device=device, requires_grad=True)
    targets = torch.randint(0, classes - 1, (batch, labels))
    lengths, counts, on_device = (
        torch.full([batch], frames),
        torch.full([batch], labels),
        targets.to(device),
    )
    compare(
        f"CTC T={frames} B={batch} V={classes} L={labels}",
        lambda: ops.ctc_loss(logits, lengths, True, targets, counts),
        lambda: nn.functional.ctc_loss(
            logits.log_softmax(-1), on_device, lengths, counts, classes - 1, "none"
        ),
        [logits],
    )


def compare_lstm(device: str, frames: int, batch: int, hidden: int) -> None:
    theirs = nn.LSTM(hidden, hidden).to(device)
    x = torch.randn(frames, batch, hidden, device=device, requires_grad=True)
    weights, lengths = list(theirs.parameters()), torch.full([batch], frames)
    compare(
        f"LSTM T={frames} B={batch} H={hidden}",
        lambda: torch.ops.cairn.lstm_layer(x, lengths, weights, False),
        lambda: theirs(x)[0],
        [x, *weights],
    )


def main(build: str, emulate: bool) -> int:
    device = "cpu" if emulate else "cuda"
    if emulate:
        ctypes.CDLL(f"{build}/tests/lib/libcairn_emulated_ops.so").cairn_emulate_cuda(2, 48 << 10)
        print("Emulated on the host: the times say nothing about a GPU.")
        ctc_sizes, lstm_sizes = [(20, 2, 9, 4)], [(5, 3, 8)]
    else:
        print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
        torch.backends.cudnn.allow_tf32 = False  # Both sides then compute in float32.
        ctc_sizes = [(500, 32, 1000, 80), (500, 32, 80, 150), (2000, 8, 80, 600)]
        lstm_sizes = [(200, 32, 512), (200, 8, 128), (50, 32, 2048)]

    vectors = importlib.import_module("native_ops.vectors")
    results = [
        passes(f"{op} {case}", partial(vectors.check, op, case, device))
        for op, case in vectors.tensor_cases()
    ]
    print(f"{sum(results)} of {len(results)} reference cases agree")
    results += [passes(f"CTC {size}", partial(compare_ctc, device, *size)) for size in ctc_sizes]
    results += [passes(f"LSTM {size}", partial(compare_lstm, device, *size)) for size in lstm_sizes]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2] == "ON"))
