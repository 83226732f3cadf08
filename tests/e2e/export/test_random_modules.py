"""An exported model is right at every size that it accepts.

CAIRN_RANDOM_MODULES=COUNT or COUNT@FIRST_SEED chooses the modules.
"""

import collections
import os
import runpy
import warnings

import pytest
import torch
from cairn.export import ExportError, to_onnx
from cairn.export._converting import runtime_process

from .random_modules import RandomModule

COUNT, _, FIRST = os.environ.get("CAIRN_RANDOM_MODULES", "200").partition("@")
SEEDS = range(int(FIRST or 0), int(FIRST or 0) + int(COUNT))
AT_ONCE = 100


def inputs_at(case, batch, frames, past):
    return [torch.randn(batch, it, 4) for it in (frames, past)[: 1 + case.has_past]]


def results(module, inputs):
    """None if the module fails."""
    try:
        result = module(*(it.clone() for it in inputs))
    except (RuntimeError, IndexError, ZeroDivisionError):
        return None
    return [torch.as_tensor(it) for it in (result if isinstance(result, tuple) else [result])]


def is_same(wanted, got):
    scale = float(wanted.double().nan_to_num(0, 0, 0).abs().max()) if wanted.numel() else 0
    return (wanted.shape, wanted.dtype) == (got.shape, got.dtype) and torch.allclose(
        wanted, got, rtol=0, atol=1e-3 * scale + 1e-4, equal_nan=True
    )


def outcome(case, folder):
    """One of "right", "limited", "refused", "wrong" and "unusable", and the particulars."""
    (folder / "net.py").write_text(case.source)
    module = runpy.run_path(str(folder / "net.py"))["Net"]()
    examples = (inputs_at(case, *it) for it in case.examples())
    example = next((it for it in examples if results(module, it)), None)
    if example is None:
        return "unusable", ""
    shown = f"from {[list(it.shape) for it in example]}"
    batch = {0: "batch"} if case.varies_batch else {}
    axes = [batch | {1: "frames"}, batch | {1: "past"}][: len(example)]
    try:
        model, report = to_onnx(
            module, tuple(example), dynamic_shapes=axes, return_optimize_report=True
        )
    except ExportError as error:
        return "refused", f"{shown}: {error}"
    source, names, failures = model.SerializeToString(), [it.name for it in model.graph.input], []
    for sizes in case.sizes():
        inputs = inputs_at(case, *sizes)
        if (wanted := results(module, inputs)) is None:
            continue
        feeds = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
        try:
            got = runtime_process.shared().run(source, feeds)
        except RuntimeError:
            failures.append(sizes)
            continue
        if not all(is_same(a, torch.from_numpy(b)) for a, b in zip(wanted, got, strict=True)):
            return "wrong", f"{shown}, at {sizes}"
    if failures:
        return "limited", f"{shown}, to {report['verification']['guards']}, at {failures}"
    return "right", ""


@pytest.mark.parametrize(
    "seed", [5172, 5380, 7369, 10570, 11495, 12723, 13064, 13211, 13604, 13640, 15788]
)
def test_faults_that_few_modules_show(seed, tmp_path):
    """They hide behind parities, an empty past, a second slice, rounding and an inner size of 1."""
    torch.manual_seed(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert outcome(RandomModule(seed), tmp_path)[0] in ("right", "limited")


@pytest.mark.parametrize("first", SEEDS[::AT_ONCE])
def test_no_export_is_wrong(first, tmp_path):
    seeds = range(first, min(first + AT_ONCE, SEEDS.stop))
    reports = collections.defaultdict(list)
    for seed in seeds:
        torch.manual_seed(seed)
        case = RandomModule(seed)
        (folder := tmp_path / str(seed)).mkdir()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            kind, particulars = outcome(case, folder)
        reports[kind].append(f"seed {seed} is {kind} {particulars}\n{case.source}")
    print(*reports["refused"], f"seeds from {first}:", {k: len(it) for k, it in reports.items()})
    assert not reports["wrong"], "\n".join(reports["wrong"])
    # Refusing everything would pass the above. Some are rightly limited, mostly at empty sizes.
    if len(seeds) == AT_ONCE:
        assert len(reports["refused"]) <= 4, "\n".join(reports["refused"])
        assert len(reports["right"]) >= 80, "\n".join(reports["limited"])
