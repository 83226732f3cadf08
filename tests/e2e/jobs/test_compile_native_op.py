"""The example of examples/custom_op, through the scheduler. ../native_ops checks its results."""

import ctypes
import json

import yaml
from harness import ROOT

EXAMPLE = ROOT / "examples" / "custom_op" / "experiment.yaml"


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


def test_every_built_in_op_can_be_named(cairn):
    described = yaml.safe_load((ROOT / "ops/maker/builtin_ops.yaml").read_text())
    jobs = {name: {"kind": "compile_native_op", "with": {"native_op": name}} for name in described}
    assert cairn.json("plan", cairn.experiment(jobs))["counts"]["new"] == len(described) > 1


def test_blas_is_not_for_cuda(cairn):
    params = {"native_op": "NativeLstm2", "cuda": True, "blas_lib": "libblas.so"}
    file = cairn.experiment({"a": {"kind": "compile_native_op", "with": params}})
    assert "blas_lib: an op for CUDA uses cuBLAS" in cairn.says("plan", file, status=2)
