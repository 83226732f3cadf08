"""The rows that `./dev bench ops` and `./dev bench train` add on a GPU.

They need only PyTorch and torchaudio, so this runs them too:

    deploy/gpu-check --exec python tests/bench/gpu_rows.py
"""

import json
import re
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from cairn import ops
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
import reference_model
from by_hand import Job, write_features

DEVICE = "cuda"


def seconds(run, rounds=10):
    times = []
    for _ in range(rounds):
        torch.get_device_module(DEVICE).synchronize()
        start = time.perf_counter()
        run()
        torch.get_device_module(DEVICE).synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def row(work, own, peers, target):
    """Against the fastest of the peers."""
    ratio = min(peers.values()) / own
    others = ", ".join(f"{name} {1e3 * theirs:.2f} ms" for name, theirs in peers.items())
    verdict = f"{ratio:.2f}x (target: at least {target}){'' if ratio >= target else ' MISSED'}"
    print(f"GPU, {work}: cairn {1e3 * own:.2f} ms, {others}; {verdict}", flush=True)
    return ratio >= target


def with_gradient(function, *inputs):
    return seconds(lambda: torch.autograd.grad(function().sum(), inputs))


def ctc_row(frames, batch, classes, labels):
    logits = torch.randn(frames, batch, classes, device=DEVICE, requires_grad=True)
    targets = torch.randint(1, classes, (batch, labels), dtype=torch.int32)
    # cuDNN takes only sequences of full length, the blank 0, and int32 targets on the host.
    lengths, counts = (torch.full([batch], it, dtype=torch.int32) for it in (frames, labels))
    on_device = [it.to(DEVICE) for it in (lengths, targets, counts)]

    def ours():
        return ops.ctc_loss(logits, on_device[0], True, *on_device[1:], blank_index=0)

    def theirs(targets):
        return nn.functional.ctc_loss(logits.log_softmax(2), targets, lengths, counts, 0, "none")

    ways = {
        "PyTorch": partial(theirs, on_device[1].long()),
        "cuDNN": partial(theirs, targets.flatten()),
    }
    torch.testing.assert_close(ours(), ways["PyTorch"](), rtol=1e-4, atol=0)
    peers = {name: with_gradient(run, logits) for name, run in ways.items()}
    work = f"CTC T={frames} B={batch} V={classes} L={labels}"
    return row(work, with_gradient(ours, logits), peers, 3)


def lstm_row(frames, batch, hidden):
    theirs = nn.LSTM(hidden, hidden, bidirectional=True, device=DEVICE)
    ours = ops.LSTM(hidden, hidden, bidirectional=True, device=DEVICE)
    x = torch.randn(frames, batch, hidden, device=DEVICE, requires_grad=True)
    lengths = torch.linspace(frames, frames // 2, batch).int()
    on_device = lengths.to(DEVICE)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        packed = with_gradient(
            lambda: theirs(nn.utils.rnn.pack_padded_sequence(x, lengths))[0].data,
            x,
            *theirs.parameters(),
        )
    own = with_gradient(lambda: ours(x, on_device)[0], x, *ours.parameters())
    return row(f"BLSTM T={frames} B={batch} H={hidden} ragged", own, {"cuDNN": packed}, 1.5)


def transducer_row(batch, frames, labels):
    import transducer_steps  # It loads torchaudio.

    step = transducer_steps.Step(batch, frames, labels).to(DEVICE)
    step.sequences = [it.to(DEVICE) for it in step.sequences]
    times, peaks = {}, {}
    for way in ("pruned", "torchaudio"):
        torch.cuda.reset_peak_memory_stats()
        times[way] = seconds(partial(step.run, way))
        peaks[way] = torch.cuda.max_memory_allocated() >> 20
    work = f"pruned transducer B={batch} T={frames} U={labels} (MiB at the peak: {peaks})"
    return row(work, times.pop("pruned"), times, 10) and 5 * peaks["pruned"] <= peaks["torchaudio"]


def op_rows():
    yield from (ctc_row(*size) for size in [(500, 32, 1000, 80), (375, 128, 1025, 60)])
    yield from (lstm_row(*size) for size in [(200, 8, 128), (400, 32, 512), (400, 64, 1024)])
    yield transducer_row(30, 400, 100)


def pytorchs_step(checkpoint, frames, words, compiled):
    saved = torch.load(checkpoint)
    description = json.loads(saved["cairn_model"])
    with torch.device(DEVICE):
        model = reference_model.Model(description, len(saved["model"]["output.bias"]))
        for block in model.layers[1]["blocks"] if compiled else ():
            block.compile()
        adam = torch.optim.Adam(model.parameters(), fused=True)
        inputs = [torch.from_numpy(it).to(DEVICE) for it in frames]
        labels = torch.tensor([description["labels"]["labels"].index(word) for word in words])

        def step():
            adam.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = reference_model.ctc_loss(model, inputs, [labels] * len(inputs))
            loss.backward()
            adam.step()

        return seconds(step)


def training_rows(folder, batch=32, length=1200, units=512, blocks=12, steps=12):
    random = np.random.default_rng(0)
    frames = [random.standard_normal((length - i, 80), "float32") for i in range(batch)]
    words = [f"w{i}" for i in range(length // 30)]
    sequences = {str(i): (frames[i % batch], " ".join(words)) for i in range(steps * batch)}
    layers = [
        {"type": "conv_subsampling", "units": units},
        {"type": "conformer", "blocks": blocks, "heads": 8},
    ]
    params = {"model": {"layers": layers}, "labels": {"type": "words"}, "precision": "bfloat16"}
    params |= {"batch": {"max_sequences": batch}, "num_epochs": 3, "save_interval": 3}
    features = write_features(folder / "gpu-data", sequences)
    job = Job(folder / "gpu", "train", cpu=4, gpu=int(DEVICE == "cuda"), train=features, **params)
    own = float(re.findall(r"([\d.]+) s training", job.ok().log)[-1]) / steps
    for name, target in (("eager", 2), ("compiled", 1)):
        theirs = pytorchs_step(job / "checkpoint.pt", frames, words, compiled=name == "compiled")
        yield row(f"Conformer step, {blocks} x {units}", own, {f"{name} PyTorch": theirs}, target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not all([*op_rows(), *training_rows(Path(scratch))]))
