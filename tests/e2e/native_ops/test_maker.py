import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from cairn import ops

from . import vectors
from .backends import ROOT, assert_identical, assert_matches, with_gradients
from .samples import samples

EXAMPLE = ROOT / "examples" / "custom_op"
VECTOR = {"name": "x", "shape": [None]}
LIKE_INPUT = {"name": "y", "shape": [(0, 0)]}
SCALE = """
for (int i = 0; i < Ndarray_SIZE(inputs[0]); ++i)
  Ndarray_DEV_DATA(*outputs[0])[i] = FACTOR * Ndarray_DEV_DATA(inputs[0])[i];
"""
NO_SEARCH = {f"search_for_{where}_blas": False for where in ("runtime", "numpy", "system")}
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CAIRN_OP_CACHE", str(tmp_path / "a cache"))
    for name, fresh in [("log_stream", io.StringIO()), ("op_cache", {}), ("mod_cache", {})]:
        monkeypatch.setattr(ops.OpMaker, name, fresh)
    return tmp_path / "a cache"


def scale(factor):
    return ops.OpDescription([VECTOR], [LIKE_INPUT], SCALE.replace("FACTOR", factor), name="Scale")


def builds():
    return ops.OpMaker.log_stream.getvalue().count("op.cc")


def test_the_example_runs_and_simultaneous_processes_build_it_once():
    command = [sys.executable, EXAMPLE / "demo.py"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    output = "".join(run.communicate()[0] for run in runs)
    assert output.count("agree with PyTorch") == 3
    assert output.count("op.cc") == 2  # The op and its gradient.


def test_the_cache_goes_by_content_and_flags_and_forgets_unused_builds(cache):
    x = torch.ones(2)
    assert ops.make_op(scale("2"))(x).tolist() == [2, 2]
    (first,) = cache.glob("Scale/*/")
    ops.OpMaker.op_cache.clear()
    ops.OpMaker.mod_cache.clear()
    ops.make_op(scale("2"))
    assert builds() == 1
    os.utime(first, (0, 0))
    for factor in (3, 4):
        op = ops.make_op(scale("N"), compiler_opts={"c_macro_defines": {"N": factor}})
        assert op(x).tolist() == [factor, factor]
    assert builds() == 3
    assert not first.exists()
    assert len(list(cache.glob("Scale/*/Scale.so"))) == 2


def test_a_compile_error_shows_the_authors_line():
    with pytest.raises(RuntimeError) as failure:
        ops.make_op(scale("misspelt"))
    assert "\nc_fw_code:3:" in str(failure.value)
    assert "[i] = misspelt * Ndarray_DEV_DATA" in str(failure.value)


def test_a_missing_compiler_or_blas_is_an_error():
    with pytest.raises(RuntimeError, match="no-such-c"):
        ops.make_op(scale("2"), compiler_opts={"compiler": "no-such-c"})
    with pytest.raises(RuntimeError, match=r"blas_lib must name .*/nowhere\.so"):
        ops.make_op(scale("2"), blas_lib="/nowhere.so")


def test_in_place_inputs_scratch_outputs_and_failed_checks():
    class AddTimes:
        in_info = (
            VECTOR | {"want_inplace": 0},
            {"name": "step", "shape": [(0, 0)], "want_inplace": "dummy_out"},
            {
                "name": "times",
                "ndim": 0,
                "dtype": "int32",
                "host_memory": True,
                "gradient": "disconnected",
            },
        )
        out_info = (LIKE_INPUT,)
        c_fw_code = """
            assert_cmp(Ndarray_DEV_DATA_int32_scalar(inputs[2]), >, 0);
            float* scratch = Ndarray_DEV_DATA(*outputs[1]);
            for (int i = 0; i < Ndarray_SIZE(inputs[0]); ++i) {
              scratch[i] *= Ndarray_DEV_DATA_int32_scalar(inputs[2]);
              Ndarray_DEV_DATA(*outputs[0])[i] += scratch[i];
            }"""

    def gradient(op, grad_y, _):
        return grad_y, grad_y * op.inputs[2], None

    op = ops.OpMaker(ops.OpDescription.from_gen_base(AddTimes)).make_op(gradient)
    x, step = torch.randn(2, 3)
    before = (x.clone(), step.clone())
    op(x, step, 3)
    assert_identical((x, step), before)
    assert_matches(lambda x, s: op(x, s, 3)[0], lambda x, s: x + 3 * s, x, step)
    for arguments, message in [
        ((x, step, 0), "AddTimes: .* > 0 fails for 0 and 0"),
        ((x, step[:2], 1), "step has size 2 on axis 0 but must have 3"),
        ((x.double(), step, 1), "x must be torch.float32"),
    ]:
        with pytest.raises(ValueError, match=message):
            op(*arguments)
    with pytest.raises(RuntimeError, match="AddTimes has no gradient"):
        ops.make_op(AddTimes)(x.requires_grad_(), step, 1)[0].sum().backward()


PRODUCT = {
    "name": "Product",
    "in_info": [{"ndim": 2}, {"shape": [[0, 1], None]}],
    "out_info": [{"shape": [[0, 0], [1, 1]]}],
    "c_extra_support_code": {"m": "#define M(x) Ndarray_DEV_DATA(x), (x)->shape[0], (x)->shape[1]"},
    "c_fw_code": "affine_raw(M(inputs[0]), M(inputs[1]), M(*outputs[0]));",
}


@pytest.mark.parametrize(
    ("options", "library"),
    [
        (NO_SEARCH, None),
        (NO_SEARCH | {"search_for_numpy_blas": True}, "/lib"),
        ({"blas_lib": Path(sys.base_prefix) / "lib" / "libopenblas.so"}, "libopenblas"),
    ],
)
def test_products_use_the_blas_that_is_found_or_named(options, library):
    a, b = torch.randn(3, 5), torch.randn(5, 2)
    torch.testing.assert_close(ops.make_op(ops.OpDescription(**PRODUCT), **options)(a, b), a @ b)
    linked = ops.OpMaker.log_stream.getvalue().partition("-DCAIRN_OP_BLAS")[2]
    assert library in linked if library else not linked


def test_the_gradients_description():
    forward = ops.OpDescription(
        [
            VECTOR | {"bw_out_var": {"name": "dx"}},
            {"name": "n", "ndim": 0, "gradient": "disconnected"},
        ],
        [LIKE_INPUT | {"bw_grad_var": {"want_inplace": "dummy_out"}}],
        "forward",
        "backward",
        grad_input_map=lambda x, n, y, dy: (dy, x),
        name="F",
    )
    gradient = forward.grad()
    assert (gradient.name, gradient.c_fw_code, gradient.grad()) == ("GradOfF", "backward", None)
    assert [info["name"] for info in gradient.in_info] == ["D_y", "x"]
    assert [(i["name"], i["shape"]) for i in gradient.out_info] == [
        ("dx", [[1, 0]]),
        ("dummy_out_0", [[0, 0]]),
    ]
    forward.grad_input_map = (3,)
    with pytest.raises(ValueError, match=r"leaves out in_info\[0\]"):
        forward.grad()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "../x"}, "name must consist of"),
        ({"in_info": [{"ndim": 2, "dtpye": "int32"}]}, r"in_info\[0\]: .* did you mean 'dtype'"),
        ({"out_info": [{"ndim": 1}]}, r"out_info\[0\]: shape has null"),
        ({"out_info": [{"shape": [[0, 2]]}]}, r"shape has \[0,2\]"),
        ({"in_info": [{"ndim": 2, "want_inplace": 1}] * 2}, "want_inplace must be"),
        ({"grad_input_map": [4]}, "positions from 0 to 3"),
    ],
)
def test_a_bad_description_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        ops.OpDescription(**(PRODUCT | changes))


def test_built_in_ops_equal_their_functions(capsys):
    z, weights, mask = samples()["lstm"].values()
    raw = ops.make_lstm_op()

    def through_raw(*inputs):
        return raw(*ops.NativeLstmCell.map_layer_inputs_to_op(*inputs[:2], mask, inputs[2]))[::2]

    inputs = (z, weights, torch.randn(2, 3))
    expected = with_gradients(lambda z, w, c: ops.lstm(z, w, mask, c), *inputs)
    assert_identical(with_gradients(through_raw, *inputs), expected)
    for name, function in [
        ("FastBaumWelchOp", "fast_baum_welch"),
        ("FastViterbiOp", "fast_viterbi"),
        ("EditDistanceOp", "edit_distance"),
        ("OptimalCompletionEditDistanceOp", "optimal_completion_edit_distance"),
    ]:
        arguments = samples()[function].values()
        assert_identical(ops.make_op(name)(*arguments), getattr(ops, function)(*arguments))

    ops.demo()
    x = torch.ones(3, 1, 2)
    out, _ = ops.lstm_low_mem(x, torch.ones(3, 4), torch.zeros(4), x[..., 0])
    assert f"LstmLowMem: {out.flatten().tolist()}" in capsys.readouterr().out


def run_job(folder, status=0, **params):
    defaults = {"native_op": None, "description": None, "blas_lib": None}
    job = {"format": 1, "kind": "compile_native_op"}
    job["params"] = defaults | {"cuda": False, "search_numpy_blas": True} | params
    (folder / "job.json").write_text(json.dumps(job, default=str))
    done = subprocess.run(["cairn-task", "job.json"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr


def call_without_torch(library, inputs, output_shapes):
    """Runs a library in a process that has neither cairn nor PyTorch loaded."""
    request = {
        "inputs": [(list(x.shape), x.flatten().tolist(), x.is_floating_point()) for x in inputs],
        "outputs": [list(shape) for shape in output_shapes],
    }
    command = [sys.executable, "-I", Path(__file__).with_name("call_library.py"), library]
    done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    if done.returncode != 0:
        raise ValueError(done.stderr)
    return [
        torch.tensor(x).view(s) for x, s in zip(json.loads(done.stdout), output_shapes, strict=True)
    ]


def test_the_jobs_libraries_give_returnns_results_in_another_process(tmp_path):
    run_job(tmp_path, native_op="NativeLstm2")
    args, expect = vectors.load("NativeLstm2")["step2_start1"]
    names = ["inputs", "rec_weights", "initial_h", "initial_c"]
    inputs = [
        *(args[name] for name in names),
        args["index"],
        torch.tensor(args["start"]),
        torch.tensor(args["step"]),
    ]
    shape, state = expect["out"].shape, expect["final_c"].shape
    out, saved, *final = call_without_torch(
        tmp_path / "op.so", inputs, [shape, (*shape, 5), state, state]
    )
    torch.testing.assert_close(
        [out, *final], [expect[name] for name in ("out", "final_c", "final_h")]
    )

    upstream = [args[f"grad_{name}"] for name in ("out", "final_c", "final_h")]
    shapes = [x.shape for x in inputs[:4]]
    gradients = call_without_torch(
        tmp_path / "grad_op.so", [*inputs, out, saved, *upstream], shapes
    )
    torch.testing.assert_close(gradients, [expect[f"grad_{name}"] for name in names])


def test_the_job_compiles_a_description_file(tmp_path):
    (tmp_path / "product.json").write_text(json.dumps(PRODUCT))
    run_job(tmp_path, description=tmp_path / "product.json")
    a, b = torch.randn(3, 5), torch.randn(5, 2)
    torch.testing.assert_close(call_without_torch(tmp_path / "op.so", [a, b], [(3, 2)]), [a @ b])
    with pytest.raises(ValueError, match="Product has no gradient"):
        call_without_torch(tmp_path / "grad_op.so", [a[0, 0]], [()])

    (tmp_path / "bad.yaml").write_text("name: A\nname: B\n")
    assert "bad.yaml: line 2: 'name' is given twice" in run_job(
        tmp_path, 1, description=tmp_path / "bad.yaml"
    )


@needs_nvcc
def test_the_same_code_compiles_for_cuda(tmp_path):
    description = ops.OpDescription.from_file(EXAMPLE / "swish.yaml")
    description.c_bw_code += "\nif (n_inputs < 0) affine_raw(0, 0, 0, 0, 0, 0, 0, 0, 0);"
    (tmp_path / "swish.json").write_text(json.dumps(vars(description)))
    run_job(tmp_path, description=tmp_path / "swish.json", cuda=True)
    assert b"sm_90" in (tmp_path / "op.so").read_bytes()
    assert b"libcublas" in (tmp_path / "grad_op.so").read_bytes()
    assert Path(ops.OpMaker.cuda_blas_gemm_so_filename()).exists()
