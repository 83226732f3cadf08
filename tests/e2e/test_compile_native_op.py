"""The example of examples/custom_op, through the scheduler. native_ops/ checks what it computes."""

import ctypes
import json
from pathlib import Path

pytest_plugins = ["user"]

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "custom_op" / "experiment.yaml"


def test_the_example_gives_an_op_and_a_gradient_for_each_job(user):
    user.cairn("run", str(EXAMPLE))
    for output, name in [
        ("swish.op", "Swish"),
        ("swish.grad_op", "GradOfSwish"),
        ("lstm.op", "NativeLstm2"),
        ("lstm.grad_op", "GradOfNativeLstm2"),
    ]:
        describe = ctypes.CDLL(user.cairn("path", output).strip()).cairn_op_description
        describe.restype = ctypes.c_char_p
        assert json.loads(describe())["name"] == name


def test_a_misspelt_or_missing_op_is_refused_before_anything_runs(user):
    user.write("a.yaml", "jobs: {a: {kind: compile_native_op, with: {native_op: NativeLstm}}}")
    assert "NativeLstm2" in user.cairn("plan", "a.yaml", status=2)
    user.write("b.yaml", "jobs: {a: {kind: compile_native_op}}")
    assert "native_op: give either" in user.cairn("plan", "b.yaml", status=2)
