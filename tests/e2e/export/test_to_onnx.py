"""Each parameter of to_onnx, and its companions."""

import os

import numpy as np
import onnx
import pytest
import torch
from cairn.export import (
    Dispatcher,
    ExportError,
    ExportOptions,
    FunctionOptions,
    UnsupportedOperatorError,
    VerificationError,
    match_input_parameters,
    to_onnx,
)
from onnx.reference import ReferenceEvaluator
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from zoo import ZOO

from .running import Lambda, assert_same, operators, run

X = torch.linspace(-2, 2, 24).reshape(2, 3, 4)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("shift", torch.randn(4))

    def forward(self, x):
        return (self.linear(x) + self.shift).relu()


@pytest.fixture
def net():
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block()).eval()


def axes(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def test_names_and_axes():
    module = Lambda(lambda x: (x[:, ::2], x))
    shapes = (({0: "batch", 1: "time"},),)
    model = to_onnx(module, (X,), dynamic_shapes=shapes, input_names=["a"], output_names=["b", "c"])
    assert [(it.name, axes(it)) for it in (*model.graph.input, *model.graph.output)] == [
        ("a", ["batch", "time", 4]),
        ("b", ["batch", "(time + 1) // 2", 4]),
        ("c", ["batch", "time", 4]),
    ]
    assert [it.name for it in to_onnx(module, (X,)).graph.output] == ["output_0", "output_1"]


@pytest.mark.parametrize("opset", range(18, 24))
def test_opsets(opset):
    module = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.RMSNorm(4))
    model = to_onnx(module, (X,), target_opset={"": opset, "extra": 2})
    assert {it.domain: it.version for it in model.opset_import} == {"": opset, "extra": 2}
    assert ("Gelu" in operators(model)) == (opset >= 20)
    assert ("RMSNormalization" in operators(model)) == (opset >= 23)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target_opset": 17}, ValueError, "from 18 to 23"),
        ({"input_names": ["a", "b"]}, ExportError, "2 names, but the model has 1 input"),
        ({"input_names": "x"}, TypeError, "list of names"),
        ({"input_names": ["y"], "output_names": ["y"]}, ExportError, "name of its own"),
        ({"as_function": True, "large_model": True}, ValueError, "no external data"),
        ({"filename": "no/such/folder/m.onnx"}, FileNotFoundError, "folder does not exist"),
        ({"raise_list": {"relu_1"}}, ExportError, r"(?s)'relu_1'.*= MatMul\("),
    ],
)
def test_refusals(net, options, error, message):
    with pytest.raises(error, match=message):
        to_onnx(net, (X,), **options)


def test_builder_and_report(net):
    model, builder, report = to_onnx(net, (X,), return_builder=True, return_optimize_report=True)
    assert builder.to_onnx() == model
    assert builder.get_shape("output_0") == (2, 3, 4)
    assert report["aten"]["aten::linear"] == 2
    assert report["verification"]["largest_difference"] < 1e-5
    plain = to_onnx(net, (X,), optimize=False)
    saved = sum(it["removed"] - it["added"] for it in report["optimization"])
    assert saved == len(plain.graph.node) - len(model.graph.node) == 2


def test_verbosity(net, capsys, monkeypatch):
    to_onnx(net, (X,))
    assert capsys.readouterr() == ("", "")
    for variable, sign in [
        ("ONNXVERBOSE", "checked at"),
        ("PRINT_GRAPH_MODULE", "aten.linear"),
        ("ONNX_BUILDER_PROGRESS", "#] 6/6"),
    ]:
        with monkeypatch.context() as patch:
            patch.setenv(variable, "1")
            to_onnx(net, (X,))
        assert sign in "".join(capsys.readouterr())


def test_external_data(net, tmp_path):
    path = tmp_path / "net.onnx"
    container = to_onnx(net, (X,), large_model=True, external_threshold=64, filename=path)
    assert [it.nbytes for it in container.large_initializers.values()] == [64, 64]
    assert sorted(os.listdir(tmp_path)) == [
        "net.onnx",
        "net.onnx.data",
        "net.txt.ep",
        "net.txt.graph",
    ]
    assert_same(path, net, X)
    container.save(str(tmp_path / "again.onnx"), all_tensors_to_one_file=True)
    assert_same(tmp_path / "again.onnx", net, X)
    assert not to_onnx(net, (X,), large_model=True, external_threshold=65).large_initializers


@pytest.mark.skipif(
    "CAIRN_LARGE_TESTS" not in os.environ, reason="needs 12 GiB; set CAIRN_LARGE_TESTS"
)
def test_beyond_two_gibibytes(tmp_path):
    table = nn.Embedding.from_pretrained(torch.arange(2**19 + 9.0)[:, None].repeat(1, 1024))
    last = torch.tensor([0, 2**19 + 8])
    to_onnx(table, (last,), large_model=True, filename=tmp_path / "m.onnx", verify=False)
    assert (tmp_path / "m.onnx.data").stat().st_size > 2**31
    assert_same(tmp_path / "m.onnx", table, last)


def test_modules_as_functions(net):
    model = to_onnx(net, (X,), export_modules_as_functions=True)
    assert operators(model) == ["Block", "Block"]
    assert [it.name for it in model.functions] == ["Linear", "Block"]
    chosen = to_onnx(net, (X,), export_modules_as_functions={nn.Linear})
    assert operators(chosen) == ["Linear", "Add", "Relu"] * 2
    assert not to_onnx(net, (X,), export_modules_as_functions=True, inline=True).functions


def test_function_options(net):
    def export(**options):
        options = FunctionOptions(**options)
        return to_onnx(net, (X,), export_modules_as_functions={Block}, function_options=options)

    embedded = export(move_initializer_to_constant=True, external_threshold=64)
    assert operators(embedded) == ["Block", "Block_1"]
    assert [list(it.dims) for it in embedded.graph.initializer] == [[4, 4]] * 2
    assert operators(export(merge_allowed=False)) == ["Block", "Block_1"]
    with pytest.raises(ExportError, match="two functions are named 'Block'"):
        export(merge_allowed=False, rename_allowed=False)


def test_operators_as_functions(net):
    options = ExportOptions(aten_as_function={torch.ops.aten.linear.default})
    model = to_onnx(net, (X,), export_options=options)
    assert [(it.domain, it.name) for it in model.functions] == [("aten", "aten_linear")]
    every = to_onnx(net, (X,), export_options=ExportOptions(aten_as_function=True))
    assert {node.domain for node in every.graph.node} == {"aten"}


def test_whole_module_as_function(net):
    def assert_right(function, weights):
        feeds = {function.input[0]: X.numpy(), **weights}
        assert list(feeds) == list(function.input)
        got = ReferenceEvaluator(function).run(None, feeds, attributes={})[0]
        np.testing.assert_allclose(got, net(X).detach(), atol=1e-5)

    assert_right(to_onnx(net, (X,), as_function=True), {})
    options = FunctionOptions(name="Net", domain="mine", return_initializer=True)
    result = to_onnx(net, (X,), function_options=options)
    assert (result["proto"].domain, result["proto"].name) == ("mine", "Net")
    assert len(result["initializers_dict"]) == 6
    assert_right(result["proto"], result["initializers_dict"])


def test_fake_weights_become_inputs(net):
    with FakeTensorMode() as mode:
        model = to_onnx(nn.Sequential(Block(), Block()), (mode.from_tensor(X),))
    names = [it.name for it in model.graph.input]
    assert {"p_0_linear_weight", "b_1_shift"} <= set(names)
    feeds = match_input_parameters(net, names, (X,))
    torch.testing.assert_close(run(model, *feeds.values())[0], net(X))
    with pytest.raises(ValueError, match="must hold 1 tensors"):
        match_input_parameters(net, names)


@torch.library.custom_op("export_test::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


twice.register_fake(torch.empty_like)


def test_unsupported_operators_are_listed_at_once():
    inner = Lambda(lambda x: torch.linalg.ldl_factor_ex(twice(x)[..., :3]).LD)
    with pytest.raises(UnsupportedOperatorError) as caught:
        to_onnx(nn.Sequential(nn.ReLU(), inner), (X,))
    assert caught.value.operators == ["aten::linalg_ldl_factor_ex", "export_test::twice"]
    assert str(caught.value).count("in 1 (") == 2
    assert "running.py:" in str(caught.value)


def relu_by_max(g, sts, outputs, x):
    assert (sts["dtype"], sts["shape"], g.get_rank(x)) == (torch.float32, (2, 3, 4), 3)
    return g.op.Max(x, np.zeros(1, np.float32), outputs=outputs)


@pytest.mark.parametrize(
    "key",
    ["aten::relu", "relu_default", "aten_relu", "aten_meth_relu", torch.ops.aten.relu.default],
)
def test_dispatcher_replaces_a_converter(net, key):
    model = to_onnx(net, (X,), dispatcher=Dispatcher({key: relu_by_max}))
    assert operators(model).count("Max") == 2


def test_dispatcher_adds_operators_and_modules():
    def squash(g, sts, outputs, x):
        return g.op.LeakyRelu(x, alpha=sts["module"].negative_slope, name="mine")

    table = {"export_test::twice": lambda g, sts, outputs, x: g.op.Mul(x, 2), nn.LeakyReLU: squash}
    module = nn.Sequential(Lambda(twice), nn.LeakyReLU(0.3))
    assert to_onnx(module, (X,), dispatcher=Dispatcher(table)).graph.node[1].name == "mine"
    with pytest.warns(UserWarning, match="'aten::rleu' names no operator"):
        to_onnx(module, (X,), dispatcher=Dispatcher({**table, "aten::rleu": squash}))


def test_a_node_of_ones_own_domain_is_exported_with_a_warning():
    def convert(g, sts, outputs, x):
        return g.make_node("Twice", [x], outputs, domain="mine", exact=1)

    table, opsets = Dispatcher({twice: convert}), {"mine": 3}
    with pytest.warns(UserWarning, match="ONNX Runtime lacks mine:Twice"):
        model = to_onnx(Lambda(twice), (X,), dispatcher=table, target_opset=opsets)
    assert {it.domain: it.version for it in model.opset_import} == {"": 21, "mine": 3}
    assert axes(model.graph.output[0]) == [2, 3, 4]


@pytest.mark.parametrize("allowed", [False, True])
def test_an_output_is_typed_though_its_converter_sets_no_type(allowed):
    table = {twice: lambda g, sts, outputs, x: g.make_node("Twice", [x], outputs, domain="mine")}
    with pytest.warns(UserWarning, match="ONNX Runtime lacks"):
        model = to_onnx(
            Lambda(twice),
            (X,),
            dispatcher=Dispatcher(table),
            target_opset={"mine": 1},
            export_options=ExportOptions(allow_untyped_output=allowed),
        )
    [output] = model.graph.output
    assert (output.type.tensor_type.elem_type, axes(output)) == (onnx.TensorProto.FLOAT, [2, 3, 4])


@pytest.mark.parametrize("name", ["conv_bn", "cond", "scan"])
def test_functions_with_sizes_that_vary(name):
    case = ZOO[name]()
    wrapped = Lambda(lambda module, *inputs: module(*inputs), case.module)
    model = to_onnx(
        wrapped, case.args, dynamic_shapes=(case.dynamic_shapes,), export_modules_as_functions=True
    )
    assert type(case.module).__name__ in operators(model)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_other_types(dtype):
    module = nn.Sequential(
        nn.Conv1d(3, 3, 1), nn.BatchNorm1d(3), nn.GELU(), nn.LayerNorm(4), Block()
    )
    model = to_onnx(module.eval().to(dtype), (X.to(dtype),))
    assert run(model, X.to(dtype))[0].dtype == dtype


def test_fallback_sees_every_call_and_can_wrap_it(net):
    class Wrapping(Dispatcher):
        def fallback(self, name, fct, args, kwargs, builder):
            seen.append(name)
            if name is not torch.ops.aten.relu.default:
                return fct
            return lambda g, sts, outputs, x: fct(g, sts, outputs, g.op.Neg(g.op.Neg(x)))

    seen = []
    assert operators(to_onnx(net, (X,), dispatcher=Wrapping({}))).count("Neg") == 4
    assert len(seen) == 6


@pytest.mark.parametrize("error", [KeyboardInterrupt(), ZeroDivisionError("mine")])
def test_a_converters_own_error_reaches_the_caller(net, error):
    def fail(*_):
        raise error

    with pytest.raises(type(error)) as caught:
        to_onnx(net, (X,), dispatcher=Dispatcher({"aten::relu": fail}))
    assert caught.value is error


def test_a_converter_can_refuse_a_call():
    def refuse(*_):
        raise NotImplementedError("not on Sundays")

    with pytest.raises(UnsupportedOperatorError, match="not on Sundays"):
        to_onnx(Lambda(twice), (X,), dispatcher=Dispatcher({twice: refuse}))


def test_what_a_converter_keeps_from_another_export_is_refused():
    class Keeping(Dispatcher):
        def fallback(self, name, fct, args, kwargs, builder):
            kept.extend([fct, args[0]])
            return fct

    kept = []
    g = to_onnx(nn.ReLU(), (X,), dispatcher=Keeping({}), return_builder=True)[1]
    built_in, x = kept
    with pytest.raises(RuntimeError, match="kept beyond its call"):
        built_in(g, {}, ["y"], x)
    del g
    stale = Dispatcher({twice: lambda g, sts, outputs, own: g.op.Add(own, x)})
    with pytest.raises(UnsupportedOperatorError, match="belongs to another graph"):
        to_onnx(Lambda(twice), (X,), dispatcher=stale)


def test_a_wrong_model_is_not_written(net, tmp_path):
    wrong = Dispatcher({"aten::relu": lambda g, sts, outputs, x: g.op.Abs(x)})
    with pytest.raises(VerificationError):
        to_onnx(net, (X,), dispatcher=wrong, filename=tmp_path / "net.onnx")
    assert not os.listdir(tmp_path)
    to_onnx(net, (X,), dispatcher=wrong, verify=100.0)
    to_onnx(net, (X,), dispatcher=wrong, verify=False, filename=tmp_path / "net.onnx")
    assert "Abs" in operators(onnx.load(tmp_path / "net.onnx"))


def test_state_is_reported():
    class Counting(Block):
        def forward(self, x):
            return x + self.shift.add_(1)

    with pytest.warns(UserWarning, match="writes to b_shift"):
        to_onnx(Counting(), (X,))
