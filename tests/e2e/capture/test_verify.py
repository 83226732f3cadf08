"""The check of an ONNX model, given models that are wrong in known ways."""

import onnx.parser
import pytest
import torch
from cairn.export._capturing.capture import capture
from cairn.export._converting.verify import verify_model
from cairn.export._errors import VerificationError

from .test_capture import BT, Applying, frames, long_ones_doubled


def model(body):
    header = '<ir_version: 10, opset_import: ["" : 21]> g (float[b, t, 4] x) => (float[?, ?, 4] y)'
    return onnx.parser.parse_model(f"{header} {{ {body} }}")


@pytest.fixture(scope="module")
def copying():
    return capture(Applying(lambda x: x + 0), (frames(),), None, (BT,))


def test_a_right_model_is_checked_at_many_sizes(copying):
    report = verify_model(copying, model("y = Identity(x)"))
    assert report["largest_difference"] == 0
    batches, times, _ = zip(*(sizes["x"] for sizes in report["sizes"]), strict=True)
    assert {1, 3} < set(batches) and {1, 12, 13} < set(times) and max(times) > 13


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Nonsense(x)", "checker refuses"),
        ("c = Constant<value_float = 1.001>() y = Mul(x, c)", r"at x: \[3, 12, 4\].*by up to"),
        ("s = Constant<value_ints = [3, -1, 4]>() y = Reshape(x, s)", r"at x: \[7, 23, 4\]"),
        ("s = Constant<value_ints = [2, 1, 1]>() y = Expand(x, s)", None),
        ("n = Sub(x, x) z = Div(n, n) y = Add(x, z)", "by up to inf"),
    ],
)
def test_a_wrong_model_is_refused(copying, body, message):
    with pytest.raises(VerificationError, match=message):
        verify_model(copying, model(body))


def test_the_tolerance_can_be_set(copying):
    off = model("c = Constant<value_float = 0.01>() y = Add(x, c)")
    assert verify_model(copying, off, 0.02)["largest_difference"] == pytest.approx(0.01, rel=1e-3)
    with pytest.raises(VerificationError):
        verify_model(copying, off, 0.005)


def test_a_model_that_ignores_a_guard_is_refused():
    captured = capture(Applying(long_ones_doubled), (frames(),), None, (BT,))
    with pytest.raises(VerificationError, match=r"wrong at x: \[3, 21, 4\]"):
        verify_model(captured, model("y = Identity(x)"))


def test_random_outputs_are_reported_and_still_compared():
    captured = capture(torch.nn.Dropout(), (frames(),), None, (BT,))
    dropout = "t = Constant<value = bool {1}>() y = Dropout(x, p, t)"
    with pytest.warns(UserWarning, match="random.*call eval"):
        report = verify_model(captured, model(f"p = Constant<value_float = 0.5>() {dropout}"))
    assert report["random_outputs"] == [0]
    for body in (f"p = Constant<value_float = 0.1>() {dropout}", "y = Identity(x)"):
        with pytest.raises(VerificationError, match="also with the same random numbers"):
            verify_model(captured, model(body))
