"""python -m native_ops.on_a_card DEVICE CHECK: what the operators owe a GPU.

DEVICE is cuda or stand_in. A check has a process of its own, since the stand-in changes PyTorch for
good, and a failed assertion on a card ends all use of it.
"""

import contextlib
import ctypes
import sys
import types

import torch
from torch.utils import _pytree as pytree

from .backends import library
from .samples import samples

# These describe automata, or decide how much work there is, and so are read on the host.
FOR_THE_HOST = {"edges", "start_end_states"}


class Cuda:
    name = "cuda"

    @contextlib.contextmanager
    def without_waiting(self):
        torch.cuda.set_sync_debug_mode("error")
        yield
        torch.cuda.set_sync_debug_mode("default")

    def record(self, work):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            results = work()
        return results, graph.replay


class StandIn:
    name = "stand_in"

    def __init__(self):
        self.library = library("stand_in_device")
        torch._register_device_module(self.name, types.ModuleType(self.name))
        torch.autograd.set_multithreading_enabled(False)

    @contextlib.contextmanager
    def without_waiting(self):
        counts = (ctypes.c_int64 * 5)()
        self.library.cairn_stand_in_take_counts(counts)
        yield
        self.library.cairn_stand_in_take_counts(counts)
        calls, waits, pageable_copies, *_ = counts
        assert calls > 0 and (waits, pageable_copies) == (0, 0), list(counts)

    def record(self, work):
        self.library.cairn_stand_in_record(True)
        results = work()
        self.library.cairn_stand_in_record(False)
        return results, self.library.cairn_stand_in_replay


def stays_on_host(name, argument):
    is_automaton = "edges" in samples()[name] and argument in {*FOR_THE_HOST, "weights"}
    return is_automaton or ("staircase" in name and argument == "seq_lens")


def placed(name, sample, device):
    """Integers become int64, as most programs have them."""

    def place(tensor):
        tensor = tensor.clone() if tensor.is_floating_point() else tensor.long()
        return tensor.to(device).requires_grad_(tensor.is_floating_point())

    return {
        key: value if stays_on_host(name, key) else pytree.tree_map_only(torch.Tensor, place, value)
        for key, value in sample.items()
    }


def both_passes(name, arguments):
    results = pytree.tree_leaves(getattr(torch.ops.cairn, name)(**arguments))
    inputs = [it for it in pytree.tree_leaves(arguments) if getattr(it, "requires_grad", False)]
    if not results[0].requires_grad:
        return results
    gradients = torch.autograd.grad(results[0].square().sum(), inputs, allow_unused=True)
    return [it.detach() for it in (*results, *gradients) if it is not None]


def assert_equal_to_the_cpus(name, sample, results):
    expected = both_passes(name, placed(name, sample, "cpu"))
    torch.testing.assert_close([it.cpu() for it in results], expected, atol=1e-4, rtol=1e-4)


def never_wait(card):
    for name, sample in samples().items():
        print(name)
        arguments = placed(name, sample, card.name)
        both_passes(name, arguments)  # This one is checked against the CPU.
        with card.without_waiting():
            results = both_passes(name, arguments)
        assert_equal_to_the_cpus(name, sample, results)


def replay_with_other_lengths(card):
    for name, sample in samples().items():
        if any(stays_on_host(name, key) for key in sample):
            continue
        print(name)
        arguments = placed(name, sample, card.name)
        both_passes(name, arguments)
        results, replay = card.record(lambda: both_passes(name, arguments))  # noqa: B023
        for key, value in sample.items():
            if torch.is_tensor(value) and value.dim() > 0 and key != "layout":
                sample[key] = value.flip(1 if key in ("i", "index", "src_mask") else 0)
                arguments[key].detach().copy_(sample[key])
        replay()
        assert_equal_to_the_cpus(name, sample, results)


def call_with(name, **changes):
    def check(card):
        sample = samples()[name] | {key: torch.tensor(it) for key, it in changes.items()}
        both_passes(name, placed(name, sample, card.name))[0].cpu()

    return check


CHECKS = {
    "never_wait": never_wait,
    "replay_with_other_lengths": replay_with_other_lengths,
    "lstm": call_with("lstm"),
    "length": call_with("lstm_layer", lengths=[5, 6]),
    "wide": call_with("ctc_loss", logits_seq_lens=[2**32, 3]),
    "target": call_with("ctc_loss", targets=[[0, 3], [0, 0]]),
    "transducer_target": call_with("transducer_loss", targets=[[0, 3], [0, 0]]),
    "band_start": call_with("gather_bands", band_starts=[[0], [-1]]),
    "hole": call_with("fast_baum_welch", float_idx=[[1, 0]] + [[1, 1]] * 4),
    "layout": call_with("block_sparse_matmul", layout=[[1, 1, 1, 1]]),
}

if __name__ == "__main__":
    torch.manual_seed(0)
    CHECKS[sys.argv[2]]({"cuda": Cuda, "stand_in": StandIn}[sys.argv[1]]())
