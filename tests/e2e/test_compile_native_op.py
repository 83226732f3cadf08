"""The example of examples/custom_op, through the scheduler. native_ops/ checks what it computes."""

import ctypes
import json
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "custom_op" / "experiment.yaml"


def test_the_example_gives_an_op_and_a_gradient_for_each_job(cairn):
    cairn("run", str(EXAMPLE))
    for output, name in [
        ("swish.op", "Swish"),
        ("swish.grad_op", "GradOfSwish"),
        ("lstm.op", "NativeLstm2"),
        ("lstm.grad_op", "GradOfNativeLstm2"),
    ]:
        describe = ctypes.CDLL(cairn.path(output)).cairn_op_description
        describe.restype = ctypes.c_char_p
        assert json.loads(describe())["name"] == name


def test_a_misspelt_or_missing_op_is_refused_before_anything_runs(cairn):
    cairn.write("a.yaml", "jobs: {a: {kind: compile_native_op, with: {native_op: NativeLstm}}}")
    assert "NativeLstm2" in cairn.says("plan", "a.yaml", status=2)
    cairn.write("b.yaml", "jobs: {a: {kind: compile_native_op}}")
    assert "native_op: give either" in cairn.says("plan", "b.yaml", status=2)
