"""ExportOptions, as its reference pages describe it."""

import pytest
import torch
from cairn.export._capturing.capture import capture
from cairn.export._errors import CaptureError
from cairn.export._options import ExportOptions
from cairn.export._rewrite import apply_decompositions, insert_contiguous_between_transpose_and_view
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

from .test_capture import BT, Applying, assert_same, frames, long_ones_doubled, operators, run

aten = torch.ops.aten


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 6)
        self.register_buffer("shift", torch.randn(6))

    def forward(self, x, gain=None):
        y = self.linear(x) + self.shift
        y[:, 0] = 1.0
        return y.relu_().reshape(x.shape[0], -1) * (gain or 1)


class Plain(Small):
    def forward(self, x, gain=None):
        return (self.linear(x) + self.shift).relu_().reshape(x.shape[0], -1) * (gain or 1)


def targets(program):
    return [node.target for node in program.graph.nodes if node.op == "call_function"]


def export(module, x, **options):
    return ExportOptions(**options).export(module, (x,), None, False, None, False)


@pytest.mark.parametrize(
    "options",
    ["strict-dec", "jit", "tracing", "fake", "fallback", ExportOptions(dynamo=True)],
    ids=str,
)
def test_every_way_is_right_at_other_sizes(options):
    module = Plain() if options == "tracing" else Small()
    captured = capture(module, (frames(),), {"gain": 2}, {"x": BT}, options)
    assert captured.input_names == ["x"]
    assert not any(name.split(".")[0].endswith("_") for name in operators(captured) if name)
    assert ("aten::linear" in operators(captured)) == (options != "strict-dec")
    assert_same(captured, frames(1, 7), gain=2)


def test_no_way_loses_a_branch():
    module = Applying(long_ones_doubled)
    with pytest.raises(RuntimeError, match="<= 20"):
        run(capture(module, (frames(),), None, (BT,), ExportOptions(dynamo=True)), frames(2, 21))
    for strategy in ("jit", "tracing"):
        with pytest.raises(CaptureError, match=r"test_capture\.py"):
            capture(module, (frames(),), None, (BT,), strategy)


def test_fallback_order():
    def summary(options):
        ways = ("strict", "dynamo", "jit")
        return [("".join(w for w in ways if getattr(o, w)), o.decomposition_table) for o in options]

    d = "default"
    assert summary(ExportOptions().get_fallback_options()) == [
        *[("strict", None), ("", None), ("strict", d), ("", d)],
        *[("dynamo", None), ("dynamo", d), ("jit", None)],
    ]
    tried = ExportOptions(strategy="fallback-dec", validate_ep=True).get_fallback_options()
    assert summary(tried)[2:] == [
        *[("strict", None), ("", None), ("dynamo", d), ("dynamo", None), ("jit", d)]
    ]
    assert all(options.validate_ep and not options.fallback for options in tried)
    assert summary(ExportOptions().get_fallback_options("nostrict")) == [
        ("", None),
        ("strict", None),
    ]
    assert summary(ExportOptions().get_fallback_options("jit-dec")) == [("strict", d), ("jit", d)]


def test_fallback_moves_on_and_lists_every_failure():
    untraceable = Applying(lambda x: x * len(torch.compiler.disable(lambda: "ab")()))
    assert not capture(untraceable, (frames(),), export_options="fallback").options.strict

    hopeless = Applying(lambda x: x if x.sum() > 0 else -x)
    with pytest.raises(CaptureError) as raised:
        export(hopeless, frames(), fallback=True)
    assert str(raised.value).count("\nwith ExportOptions(") == 7
    assert (
        ExportOptions().export(hopeless, (frames(),), None, False, None, False, exc=False) is None
    )


def test_strategies_clone_and_repr():
    options = ExportOptions(strategy="strict-decall", remove_inplace=False)
    assert (options.strict, options.decomposition_table) == (True, "all")
    changed = options.clone(strict=False)
    assert repr(changed) == "ExportOptions(decomposition_table='all', remove_inplace=False)"
    assert options.clone() == options and options.get_decomposition_table() is None
    assert aten.silu.default in ExportOptions(strategy="dec").get_decomposition_table()
    for bad in (
        {"strategy": "best"},
        {"dynamo": True, "jit": True},
        {"decomposition_table": "some"},
        {"tracing_module_leaves": {nn.Linear: print}},
    ):
        with pytest.raises(ValueError):
            ExportOptions(**bad)


def test_tracing_leaves():
    module = Applying(lambda x, inner: inner(x) + 1, Applying(long_ones_doubled))
    leaves = {Applying: lambda module, name: name == "parts.0"}
    options = ExportOptions(tracing=True, tracing_module_leaves=leaves)
    traced = options.export(module, (frames(),), None, False, None, False, input_names=["audio"])
    assert [(n.op, n.target) for n in traced.graph.nodes][:2] == [
        ("placeholder", "audio"),
        ("call_module", "parts.0"),
    ]
    assert_same(capture(module, (frames(),), None, (BT,), options), frames(2, 5))


def test_in_place_calls():
    options, x = ExportOptions(), frames()
    program = export(Plain(), x, remove_inplace=False)
    assert aten.relu_.default in targets(program)
    assert options.need_run_decompositions(program) == (True, False)
    assert options.remove_inplace_nodes(program.graph) == 1
    assert options.need_run_decompositions(program) == (False, False)
    assert options.need_run_decompositions(export(nn.LSTM(4, 2), x)) == (True, True)

    def seen_through_a_view(x):
        y = x + 1
        view = y[0]
        y.relu_()
        return view

    module = Applying(seen_through_a_view)
    program = export(module, x, remove_inplace=False)
    assert options.remove_inplace_nodes(program.graph) == -1
    program = options.post_process_exported_program(program)
    assert aten.relu_.default not in targets(program)
    torch.testing.assert_close(program.module()(x), module(x))


def test_a_table_of_ones_own_is_applied():
    program = torch.export.export(nn.Tanh(), (frames(),))
    assert apply_decompositions(program, None, False) is program
    table = {aten.tanh.default: lambda x: x.sinh() / x.cosh()}
    assert aten.sinh.default in targets(apply_decompositions(program, table, "auto"))


def test_contiguous_goes_between_transpose_and_view():
    module, x = Applying(lambda x: x.transpose(0, 1).view(12, 3, 2, 2)), frames()
    program = insert_contiguous_between_transpose_and_view(torch.export.export(module, (x,)))
    assert targets(program) == [aten.transpose.int, aten.contiguous.default, aten.view.default]
    torch.testing.assert_close(program.module()(x), module(x))


def test_save_ep(tmp_path):
    module, x = Plain(), frames()
    export(module, x, save_ep=(str(tmp_path / "big"), 10))
    export(module, x, save_ep=str(tmp_path / "small"))
    assert {path.name for path in tmp_path.iterdir()} == {
        *("big.ep", "big.ep.graph", "small.ep", "small.ep.graph", "small.ep.pt2", "small.input.pt")
    }
    torch.testing.assert_close(torch.export.load(tmp_path / "small.ep.pt2").module()(x), module(x))


def test_validate_ep():
    module = Applying(lambda x: x + (1e-3 if torch.compiler.is_exporting() else 0))
    export(module, frames(), validate_ep=1e-2)
    with pytest.raises(CaptureError, match=r"validate_ep.*by up to 0\.001"):
        export(module, frames(), validate_ep=True)


@pytest.mark.parametrize("way", ["tracing", "dynamo"])
def test_a_graph_module_is_saved_validated_and_decomposed_too(way, tmp_path):
    module, x = Plain(), frames()
    export(module, x, save_ep=str(tmp_path / "saved"), **{way: True})
    assert "linear" in (tmp_path / "saved.ep.graph").read_text()

    options = ExportOptions(decomposition_table="default", **{way: True})
    decomposed = options.export(module, (x,), None, input_names=["audio"])
    assert isinstance(decomposed, torch.fx.GraphModule)
    assert aten.addmm.default in targets(decomposed)
    torch.testing.assert_close(decomposed(x), module(x))

    def differing(x):
        return x + (1 if torch.compiler.is_compiling() or isinstance(x, torch.fx.Proxy) else 0)

    with pytest.raises(CaptureError, match="validate_ep"):
        export(Applying(differing), x, validate_ep=True, **{way: True})


@pytest.mark.parametrize("deferred", [True, False])
def test_deferred_assertions(deferred):
    options = ExportOptions(prefer_deferred_runtime_asserts_over_guards=deferred)
    module = Applying(lambda x: x + 1 if x.shape[1] % 2 == 0 else x)
    program = options.export(module, (frames(),), None, False, (BT,), False)
    assert (aten._assert_scalar.default in targets(program)) == deferred
    with pytest.raises(RuntimeError, match="% 2"):
        run(capture(module, (frames(),), None, (BT,), options), frames(3, 5))


def test_fake_weights_are_named(tmp_path):
    with FakeTensorMode():
        captured = capture(Plain(), (frames(),))
        captured.save(tmp_path / "fake.pt2")
    assert captured.fake_weights == ["p_linear_weight", "p_linear_bias", "b_shift"]
