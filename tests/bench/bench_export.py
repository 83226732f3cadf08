"""Measures the exporter beside torch.onnx: ./dev bench export [MODEL]...

The whole call goes from a module to a checked model. Conversion, which is measured on the zoo, goes
from one captured program to a serialised model. The models of the whole calls then run in ONNX
Runtime. All of it is on one thread, so times are CPU time, which other work disturbs less.
"""

import contextlib
import io
import logging
import os
import statistics
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import onnxruntime
import torch
from cairn.export import supported_operators, to_onnx
from cairn.export._capturing.capture import capture
from cairn.export._converting import conversion
from torch.utils import _pytree as pytree

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from published_models import PUBLISHED
from zoo import ZOO

OPSET = 21
LONGER = 10  # The zoo's examples are so short that calling the runtime would dominate.
# Equal graphs differ by a few percent between sessions, with where their memory lies. So each
# model gets several sessions: the least number, and more for as long as the seconds last.
LEAST_SESSIONS, SECONDS_FOR_SESSIONS, SECONDS_IN_A_SESSION = 5, 4, 0.1


@dataclass
class Times:
    """Seconds."""

    ours: float
    theirs: float

    @property
    def ratio(self):
        return self.theirs / self.ours

    def __str__(self):
        return f"{self.ours * 1e3:.5g} ms, torch.onnx {self.theirs * 1e3:.5g} ms, {self.ratio:.2f}x"


def seconds_of_children():
    """cairn's check keeps a process of its own, which counts too."""
    ticks = 0
    for listing in Path("/proc/self/task").glob("*/children"):
        for child in listing.read_text().split():
            fields = Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))
    ended = os.times()
    return ticks / os.sysconf("SC_CLK_TCK") + ended.children_user + ended.children_system


def timed(function, *args):
    before, start = seconds_of_children(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        result = function(*args)
    return time.process_time() - start + seconds_of_children() - before, result


def our_call(case):
    return to_onnx(case.module, case.args, dynamic_shapes=case.dynamic_shapes, target_opset=OPSET)


def their_call(case):
    hints = pytree.tree_map(lambda _: torch.export.Dim.DYNAMIC, case.dynamic_shapes)
    return torch.onnx.export(
        case.module,
        (*case.args, {}),  # It takes a last dict for the keyword arguments.
        dynamic_shapes=hints,
        opset_version=OPSET,
        dynamo=True,
        verify=True,
        verbose=False,
    ).model_proto


def our_conversion(captured):
    return conversion.convert(captured, opset=OPSET).serialize(None)[0]


def their_conversion(captured):
    program = torch.onnx.export(captured.program, opset_version=OPSET, dynamo=True, verbose=False)
    return program.model_proto.SerializeToString()


def runner(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options)
    feeds = {it.name: x.numpy() for it, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feeds)


def is_right(model, inputs, expected):
    got = [torch.from_numpy(it) for it in runner(model, inputs)()]
    return all(
        a.shape == b.shape and (a - b).abs().max() <= 1e-3 * b.abs().max()
        for a, b in zip(got, expected, strict=True)
    )


def race_once(models, inputs):
    """The seconds that each model takes in a new session, as the median of runs in turns."""
    runs = [runner(model, inputs) for model in models]
    for run in 2 * runs:  # ONNX Runtime plans its memory in one run, and takes it in the next.
        run()
    times, end = ([], []), time.process_time() + SECONDS_IN_A_SESSION
    while time.process_time() < end:
        for i in (0, 1, 1, 0):
            start = time.process_time()
            runs[i]()
            times[i].append(time.process_time() - start)
    return [statistics.median(it) for it in times]


def race(models, inputs):
    """The times of the pair of sessions whose ratio is the median."""
    pairs, end = [], time.process_time() + SECONDS_FOR_SESSIONS
    while len(pairs) < LEAST_SESSIONS or time.process_time() < end or len(pairs) % 2 == 0:
        order = -1 if len(pairs) % 2 else 1
        pairs.append(Times(*race_once(models[::order], inputs)[::order]))
    return sorted(pairs, key=lambda it: it.ratio)[len(pairs) // 2]


def lengthened(x):
    return torch.cat([x] * LONGER, 1) if x.ndim > 1 else x * LONGER


def load(name):
    """The case, and the arguments on which its models are timed."""
    torch.manual_seed(0)
    case = (ZOO | PUBLISHED)[name]()
    args = case.other_args[0]
    return case, pytree.tree_map(lengthened, args) if name in ZOO else args


def measure(name):
    """Times by subject. Those for which torch.onnx has no right model are left out."""
    case, args = load(name)
    inputs, times = pytree.tree_leaves(args), {}
    with torch.no_grad():
        expected = pytree.tree_leaves(case.module(*args))

    def best(export, source):
        trials = (timed(export, source) for _ in range(2 if name in ZOO else 1))
        return min(trials, key=lambda it: it[0])

    def best_of_theirs(export, source):
        with contextlib.suppress(Exception):  # It fails in many ways, and so do its models.
            seconds, model = best(export, source)
            model = model if isinstance(model, bytes) else model.SerializeToString()
            if is_right(model, inputs, expected):
                return seconds, model
        return None, None

    seconds, model = best(our_call, case)
    model = model.SerializeToString()
    assert is_right(model, inputs, expected), f"cairn's model of {name} is wrong"
    peer_seconds, peer_model = best_of_theirs(their_call, case)
    if peer_model:
        times["whole call"] = Times(seconds, peer_seconds)
    if name in ZOO:
        has_converter = set(supported_operators()).__contains__
        captured = capture(
            case.module, case.args, None, case.dynamic_shapes, has_converter=has_converter
        )
        peer_seconds, converted = best_of_theirs(their_conversion, captured)
        if converted:
            times["conversion"] = Times(best(our_conversion, captured)[0], peer_seconds)
        # It converts some programs that it cannot capture itself.
        peer_model = peer_model or converted
    if peer_model:
        times["run"] = race([model, peer_model], inputs)
    figures = "; ".join(f"{subject} {it}" for subject, it in times.items())
    print(f"{name}: {figures or 'not compared, as torch.onnx has no right model'}", flush=True)
    return times


VERDICTS = [
    ("conversion", "the lowest ratio", min, 10),
    ("whole call", "the lowest ratio", min, 2),
    ("whole call", "the geometric mean", statistics.geometric_mean, 2),
    ("run", "the lowest ratio", min, 1 / 1.02),
    ("run", "the geometric mean", statistics.geometric_mean, 1.4),
]


def main():
    names = sys.argv[1:] or [*ZOO, *PUBLISHED]
    if unknown := [it for it in names if it not in ZOO | PUBLISHED]:
        sys.exit(f"there is no model {unknown[0]}; choose from {', '.join(ZOO | PUBLISHED)}")
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    for call in (our_call, their_call):  # The first call of each imports much.
        timed(call, ZOO["mlp"]())
    rows, missed = [measure(name) for name in names], False
    for subject, summary, summarize, target in VERDICTS:
        if ratios := [row[subject].ratio for row in rows if subject in row]:
            ratio = summarize(ratios)
            missed |= ratio < target
            verdict = " MISSED" * (ratio < target)
            print(f"{subject}, {summary}: {ratio:.3f}x (target: at least {target:.3g}){verdict}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
