"""Checks cairn.ops against RETURNN's results in tests/data/op-vectors.

deploy/gpu-check uses this too, so it needs nothing but PyTorch.
"""

import json
import math
from pathlib import Path

import torch
from cairn import ops

FOLDER = Path(__file__).resolve().parents[2] / "data" / "op-vectors"
CELLS = {
    "NativeLstmCell": ops.lstm,
    "NativeLstmLowMemCell": ops.lstm_low_mem,
    "NativeLstm2": ops.lstm2,
    "TwoDNativeLstmCell": ops.lstm_2d,
}


def _decode(value):
    if not isinstance(value, dict):
        return value
    data = [float(x) if isinstance(x, str) else x for x in value["data"]]
    return torch.tensor(data, dtype=getattr(torch, value["dtype"])).reshape(value["shape"])


def load(op):
    """{case name: (arguments, expected results)}"""
    return {
        case["name"]: tuple(
            {k: _decode(v) for k, v in case[part].items()} for part in ("args", "expect")
        )
        for case in json.loads((FOLDER / f"{op}.json").read_text())["cases"]
    }


def tensor_cases():
    """(op, case name) for all but the dump files, which involve no kernel."""
    names = sorted(path.stem for path in FOLDER.glob("*.json") if path.stem != "load_dump_file")
    return [(op, case) for op in names for case in load(op)]


def _without_quirks(op, args, expect):
    if "fwdbwd" in expect:
        expect["fwdbwd"][expect["fwdbwd"] >= 1e32] = math.inf
    if "float_idx" in args:
        no_path = expect["fwdbwd"].isinf().all(-1) & (args["float_idx"] != 0)
        expect["obs_scores"][no_path] = math.inf
    if op == "get_ctc_fsa_fast_bw":
        expect["weights"].zero_()


def _with_provider(args):
    own = {key: args.pop(key) for key in list(args) if "." in key}
    args["tags"] = args["tags"].split(",")
    args["sprint_opts"] = lambda tag: [
        own[f"{tag}.{x}"] for x in ("num_states", "edges", "weights")
    ]


def check(op, case, device):
    args, expect = load(op)[case]
    _without_quirks(op, args, expect)
    args = {k: v.to(device) if torch.is_tensor(v) else v for k, v in args.items()}
    for size in ("n_hidden", "n_input_dim"):
        args.pop(size, None)
    if "tags" in args:
        _with_provider(args)
    outputs = [name for name in expect if not name.startswith("grad_")]
    upstream = {name: args.pop(f"grad_{name}") for name in outputs if f"grad_{name}" in args}
    inputs = {name: args[name[5:]].requires_grad_() for name in expect if name not in outputs}

    results = (CELLS.get(op) or getattr(ops, op))(**args)
    actual = dict(zip(outputs, results if isinstance(results, tuple) else [results], strict=True))
    if inputs:
        total = sum((actual[name] * gradient).sum() for name, gradient in upstream.items())
        actual |= zip(inputs, torch.autograd.grad(total, list(inputs.values())), strict=True)
    assert all(value.device.type == torch.device(device).type for value in actual.values())
    actual = {name: value.detach().cpu() for name, value in actual.items()}
    torch.testing.assert_close(actual, expect, rtol=1e-5, atol=1e-5)
