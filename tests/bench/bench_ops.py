"""Times the sequence ops beside their peers, on one thread and on two.

usage: bench_ops.py [ctc] [transducer] [automata] [lstm] [edit] [sparse] [gpu]
"""

import ctypes
import sys
import time
from functools import partial
from pathlib import Path

import gpu_rows
import rapidfuzz
import torch
import transducer_steps
from cairn import ops
from returnn.torch.util import native_op as returnn
from torch import nn

THREADS = (1, 2)
missed = []


def best_times(*functions, seconds=0.6):
    """Takes turns, so that a noisy moment hits all alike. Each gets about `seconds` in all."""
    best, spent = [float("inf")] * len(functions), [0.0] * len(functions)
    for turn in range(200):
        for i, function in enumerate(functions):
            if spent[i] < seconds or (turn < 4 and spent[i] < 3 * seconds):
                start = time.perf_counter()
                function()
                elapsed = time.perf_counter() - start
                best[i], spent[i] = min(best[i], elapsed), spent[i] + elapsed
    return best


def report(work, threads, ours, peer, theirs, target, note=""):
    ratio = theirs / ours
    if ratio < target:
        missed.append(work)
    print(
        f"{work:44} {threads} thread{'s' if threads > 1 else ' '} {ours * 1e3:8.2f} ms  "
        f"{peer:14}{theirs * 1e3:8.2f} ms {ratio:7.2f}x  target {target:g}x"
        f"{'  MISSED' if ratio < target else ''}{note}",
        flush=True,
    )


def compare(work, ours, peer, theirs, target):
    for threads in THREADS:
        torch.set_num_threads(threads)
        own_time, peer_time = best_times(ours, theirs)
        report(work, threads, own_time, peer, peer_time, target)


def lengths_of(size, batch, ragged):
    return torch.linspace(size, size // 2 if ragged else size, batch).int()


def gradient_of(function, *inputs):
    return torch.autograd.grad(function().sum(), inputs)


def ctc_case(frames, classes, labels, ragged):
    logits = torch.randn(frames, 32, classes, requires_grad=True)
    targets = torch.randint(0, classes - 1, (32, labels), dtype=torch.int32)
    lengths, counts = lengths_of(frames, 32, ragged), lengths_of(labels, 32, ragged)

    def ours():
        return ops.ctc_loss(logits, lengths, True, targets, counts)

    def theirs():
        return nn.functional.ctc_loss(
            logits.log_softmax(-1), targets, lengths, counts, classes - 1, "none"
        )

    torch.testing.assert_close(ours(), theirs(), rtol=1e-4, atol=0)
    work = f"CTC T={frames} V={classes} L={labels}{' ragged' if ragged else ''}"
    compare(
        work, partial(gradient_of, ours, logits), "torch", partial(gradient_of, theirs, logits), 8
    )


def ctc():
    for size in [(500, 1000, 80), (500, 80, 150), (300, 300, 50)]:
        for ragged in (False, True):
            ctc_case(*size, ragged)


def full_transducer_case(batch, frames, labels, ragged):
    logits = torch.randn(batch, frames, labels + 1, transducer_steps.OUTPUTS, requires_grad=True)
    targets = torch.randint(0, transducer_steps.OUTPUTS - 1, (batch, labels), dtype=torch.int32)
    rest = (lengths_of(frames, batch, ragged), targets, lengths_of(labels, batch, ragged))
    ours, theirs = (
        partial(gradient_of, partial(loss, logits, *rest), logits)
        for loss in (ops.transducer_loss, transducer_steps.torchaudio_loss)
    )
    # Most of this is torchaudio's own error: it adds logarithms of about 1000 in float32.
    torch.testing.assert_close(ours(), theirs(), rtol=0, atol=2e-3)
    work = f"Transducer B={batch} T={frames} U={labels}{' ragged' if ragged else ''}"
    compare(work, ours, "torchaudio", theirs, 10)


def pruned_transducer_case(size, peers):
    """Every way includes the joiner. The pruned one also has its simple loss and projections."""
    step, ways = transducer_steps.Step(*size), ["pruned", *peers.values()]
    work = "Pruned with joiner B={} T={} U={}".format(*size)
    for threads in THREADS:
        torch.set_num_threads(threads)
        own, *others = best_times(*(partial(step.run, way) for way in ways), seconds=2)
        for peer, theirs in zip(peers, others, strict=True):
            report(work, threads, own, peer, theirs, 15)
    own, *others = (transducer_steps.peak_bytes(size, way) for way in ways)
    for peer, theirs in zip(peers, others, strict=True):
        if theirs < 5 * own:
            missed.append(work)
        print(
            f"{work:44} memory    {own / 1e6:8.0f} MB  {peer:14}{theirs / 1e6:8.0f} MB "
            f"{theirs / own:7.2f}x  target 5x{'  MISSED' if theirs < 5 * own else ''}"
        )


def transducer():
    for ragged in (False, True):
        full_transducer_case(16, 200, 40, ragged)
    pruned_transducer_case((16, 200, 40), {"torchaudio": "torchaudio", "cairn, full": "full"})
    pruned_transducer_case((4, 400, 100), {"cairn, full": "full"})


def random_automata(states, count, classes):
    """Loops and a chain through all states, then edges between any two. Classes are random."""
    chain = torch.arange(states)
    links = [chain.expand(2, -1), torch.stack([chain[:-1], chain[1:]])]
    parts = []
    for b in range(32):
        own = torch.cat([*links, torch.randint(0, states, (2, count - 2 * states + 1))], 1)
        parts.append(
            torch.cat(
                [own + b * states, torch.randint(0, classes, (1, count)), torch.full((1, count), b)]
            )
        )
    first = torch.arange(32) * states
    ends = torch.stack([first, first + states - 1])
    return torch.cat(parts, 1).int(), torch.rand(32 * count), ends.int()


def automata_case(name, classes, automata):
    scores = torch.randn(500, 32, classes).log_softmax(-1)
    graph = dict(zip(("edges", "weights", "start_end_states"), automata, strict=True))
    costs, mask = -scores, torch.ones(500, 32)
    compare(
        f"Baum-Welch, {name}",
        partial(ops.fast_baum_welch, costs, float_idx=mask, **graph),
        "RETURNN",
        partial(returnn.fast_baum_welch, am_scores=costs, seq_mask=mask, **graph),
        20,
    )
    arguments = {"am_scores": scores, "am_seq_len": lengths_of(500, 32, False), **graph}
    # This release of RETURNN takes Viterbi's weights as costs.
    ours = partial(ops.fast_viterbi, **arguments | {"weights": -graph["weights"]})
    theirs = partial(returnn.fast_viterbi, **arguments)
    torch.testing.assert_close(ours()[1], theirs()[1], rtol=1e-4, atol=0)
    compare(f"Viterbi, {name}", ours, "RETURNN", theirs, 10)


def automata():
    returnn.make_fast_baum_welch_op()  # Compiles it, which must not be timed.
    for classes, labels in [(1000, 80), (80, 150)]:
        targets = torch.randint(0, classes - 1, (32, labels))
        graph = ops.get_ctc_fsa_fast_bw(targets, lengths_of(labels, 32, False), classes - 1)
        automata_case(f"CTC graph V={classes} L={labels}", classes, graph)
    automata_case("200 states, 600 random edges", 80, random_automata(200, 600, 80))


def sgemm_ceiling(threads):
    """FLOP/s of the faster of OpenBLAS and LibTorch's BLAS."""
    size = 1536
    a, b, c = torch.randn(3, size, size)
    blas = ctypes.CDLL(str(Path(sys.base_prefix) / "lib" / "libopenblas.so.0"))
    blas.openblas_set_num_threads(threads)
    operands = [x for matrix in (a, b, c) for x in (ctypes.c_void_p(matrix.data_ptr()), size)]
    row_major, plain, one, zero = 101, 111, ctypes.c_float(1), ctypes.c_float(0)
    arguments = (row_major, plain, plain, size, size, size, one, *operands[:4], zero, *operands[4:])
    # Not in turns: each library's idle threads spin for a while.
    products = (partial(blas.cblas_sgemm, *arguments), partial(torch.mm, a, b, out=c))
    return 2 * size**3 / min(best_times(product)[0] for product in products)


def lstm_case(batch, hidden, ragged, threads, ceiling):
    theirs, ours = nn.LSTM(hidden, hidden), ops.LSTM(hidden, hidden)
    x = torch.randn(200, batch, hidden, requires_grad=True)
    lengths = lengths_of(200, batch, ragged)
    ways = {
        "cairn": (ours, lambda: ours(x, lengths)[0]),
        "torch padded": (theirs, lambda: theirs(x)[0]),
    }
    if ragged:
        ways["torch packed"] = (
            theirs,
            lambda: theirs(nn.utils.rnn.pack_padded_sequence(x, lengths))[0].data,
        )
    runs = [partial(gradient_of, run, x, *module.parameters()) for module, run in ways.values()]
    times = dict(zip(ways, best_times(*runs), strict=True))
    own = times.pop("cairn")
    peer = min(times, key=times.get)
    # Three products, of 2 * (D + H) * 4H operations each, per frame.
    share = 48 * hidden**2 * int(lengths.sum()) / own / ceiling
    work = f"LSTM T=200 B={batch} H={hidden}{' ragged' if ragged else ''}"
    report(work, threads, own, peer, times[peer], 1.3 if ragged else 1, f"  {share:.0%} of sgemm")


def lstm():
    for threads in THREADS:
        torch.set_num_threads(threads)
        ceiling = sgemm_ceiling(threads)
        print(f"sgemm with {threads} of the threads: {ceiling / 1e9:.0f} GFLOP/s")
        for batch, hidden in [(32, 512), (8, 128)]:
            for ragged in (False, True):
                lstm_case(batch, hidden, ragged, threads, ceiling)


def edit_case(name, alphabet):
    a, b = alphabet[torch.randint(0, len(alphabet), (2, 256, 200))].int()
    lengths = lengths_of(200, 256, False)
    # Text is rapidfuzz's fastest input.
    texts = [["".join(map(chr, row)) for row in side.tolist()] for side in (a, b)]

    def theirs():
        distance = rapidfuzz.distance.Levenshtein.distance
        return rapidfuzz.process.cpdist(*texts, scorer=distance, workers=torch.get_num_threads())

    ours = partial(ops.edit_distance, a, lengths, b, lengths)
    assert ours().tolist() == theirs().tolist()
    compare(f"Edit distance 256 x 200, {name}", ours, "rapidfuzz", theirs, 1)


def edit():
    edit_case("30 symbols", torch.arange(97, 127))
    edit_case("10,000 symbols", torch.randperm(50_000)[:10_000])


def sparse():
    x, dense = (
        torch.randn(256, 1024, requires_grad=True),
        torch.randn(1024, 4096, requires_grad=True),
    )
    for density, target in [(0.5, 1.2), (0.25, 2), (0.1, 4)]:
        matrix = ops.BlockSparseMatrix(torch.rand(32, 128) < density, 32)
        ours = partial(gradient_of, partial(matrix, x), x, matrix.blocks)
        theirs = partial(gradient_of, partial(torch.mm, x, dense), x, dense)
        compare(
            f"Block-sparse 256 x 1024 x 4096, {density:.0%} kept",
            ours,
            "torch dense",
            theirs,
            target,
        )


def gpu():
    if not torch.cuda.is_available():
        print("There is no GPU, so its rows are left out")
        return
    missed.extend("GPU" for met in gpu_rows.op_rows() if not met)


def main():
    parts = {part.__name__: part for part in (ctc, transducer, automata, lstm, edit, sparse, gpu)}
    if not set(sys.argv[1:]) <= set(parts):
        print(__doc__, file=sys.stderr)
        return 2
    for name in sys.argv[1:] or parts:
        torch.manual_seed(0)
        parts[name]()
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
