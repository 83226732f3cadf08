"""Measures the exporter beside torch.onnx: ./dev bench export [MODEL]...

Both start from one captured program and end with a serialised model. All of it runs on one
thread, so times are CPU time, which other work on the machine disturbs less.
"""

import logging
import statistics
import sys
import time
import warnings
from pathlib import Path

import onnxruntime
import torch
from cairn.export import _conversion, supported_operators
from cairn.export._capture import capture
from torch.utils import _pytree as pytree

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from zoo import ZOO

OPSET = 21
CONVERSION_TARGET = 10
# Equal graphs differ by a few percent between sessions, so "no slower" is judged on all together.
RUN_TARGET = 1
LONGER = 10  # The zoo's examples are so short that calling the runtime would dominate.


def ours(captured):
    return _conversion.convert(captured, opset=OPSET).serialize(None)[0]


def theirs(captured):
    program = torch.onnx.export(captured.program, opset_version=OPSET, dynamo=True, verbose=False)
    return program.model_proto.SerializeToString()


def timed(function, *args):
    start = time.process_time()
    result = function(*args)
    return time.process_time() - start, result


def runner(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options)
    feeds = {it.name: x.numpy() for it, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feeds)


def lengthened(x):
    return torch.cat([x] * LONGER, 1) if x.ndim > 1 else x * LONGER


def measure(name):
    case = ZOO[name]()
    has_converter = set(supported_operators()).__contains__
    captured = capture(
        case.module, case.args, None, case.dynamic_shapes, has_converter=has_converter
    )
    inputs = [lengthened(x) for x in pytree.tree_leaves(case.other_args[0])]
    conversions = [min(timed(ours, captured) for _ in range(2))]
    runners = [runner(conversions[0][1], inputs)]
    results = runners[0]()
    try:
        conversions.append(min(timed(theirs, captured) for _ in range(2)))
        runners.append(runner(conversions[1][1], inputs))
        torch.testing.assert_close(runners[1](), results, rtol=1e-2, atol=1e-2)
    except Exception as error:
        print(f"{name}: not compared, as torch.onnx has no equal model ({type(error).__name__})")
        return None
    times, end = [], time.process_time() + 1
    while time.process_time() < end:
        times.append([timed(run)[0] for run in runners])
    run, peer_run = (statistics.median(column) for column in zip(*times, strict=True))
    (conversion, _), (peer_conversion, _) = conversions
    print(
        f"{name}: conversion {conversion * 1e3:.0f} ms, torch.onnx {peer_conversion * 1e3:.0f} ms, "
        f"{peer_conversion / conversion:.1f}x; run {run * 1e3:.3f} ms, torch.onnx's model "
        f"{peer_run * 1e3:.3f} ms, {peer_run / run:.2f}x",
        flush=True,
    )
    return peer_conversion / conversion, peer_run / run


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    conversions, runs = zip(*filter(None, map(measure, sys.argv[1:] or ZOO)), strict=True)
    verdicts = [
        ("conversion, the lowest ratio", min(conversions), CONVERSION_TARGET),
        ("running, the geometric mean", statistics.geometric_mean(runs), RUN_TARGET),
    ]
    for subject, ratio, target in verdicts:
        print(f"{subject}: {ratio:.2f}x (target: at least {target}){' MISSED' * (ratio < target)}")
    return int(any(ratio < target for _, ratio, target in verdicts))


if __name__ == "__main__":
    sys.exit(main())
