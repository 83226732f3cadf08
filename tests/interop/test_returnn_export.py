"""onnx_export on RETURNN configs."""

import runpy
import sys

import onnxruntime
import pytest
import torch
from by_hand import Job

rf = pytest.importorskip("returnn.frontend")

CONFIG = """
import torch
import returnn.frontend as rf
from returnn.tensor import Dim, batch_dim

backend, behavior_version = "torch", 21
time, out_time = Dim(None, name="time"), Dim(None, name="out_time")
features, hidden, classes = Dim(8, name="in"), Dim(6, name="hidden"), Dim(5, name="classes")
keys, values = Dim(4, name="keys"), Dim(4, name="values")
extern_data = {
    "data": {"dims": [batch_dim, time, features], "dtype": "float32"},
    "classes": {"dim": 5, "sparse": True, "available_for_inference": False},
}
model_outputs = {"output": {"dims": [batch_dim, out_time, classes], "dtype": "float32"}}

class Model(rf.Module):
    def __init__(self):
        super().__init__()
        self.conv = rf.Conv1d(features, hidden, 3, padding="same", strides=2)
        self.attention = rf.RelPosSelfAttention(
            hidden, hidden, key_dim_total=keys, value_dim_total=values, num_heads=2
        )
        self.lstm = rf.LSTM(hidden, classes)

    def __call__(self, x, time):
        x, time = self.conv(x, in_spatial_dim=time)
        state = self.lstm.default_initial_state(batch_dims=[batch_dim])
        return self.lstm(self.attention(x, axis=time), state=state, spatial_dim=time)[0], time

def get_model(*, epoch, step, **_):
    assert (epoch, step) == (7, 70)
    return Model()

def forward_step(*, model, extern_data, **_):
    y, frames = model(extern_data["data"], time)
    y, _ = rf.replace_dim(y, in_dim=frames, out_dim=out_time)
    y.mark_as_default_output(shape=[batch_dim, out_time, classes])
"""


def test_a_config_is_exported_under_returnns_names(tmp_path):
    from returnn.frontend import _native
    from returnn.tensor import Dim, Tensor, batch_dim
    from returnn.torch.frontend.bridge import rf_module_to_pt_module

    _native.set_enabled(False)  # It would be compiled first.
    rf.select_backend_torch()
    rf.init_forward_step_run_ctx()
    (tmp_path / "given.config").write_text(CONFIG)
    config = runpy.run_path(tmp_path / "given.config")
    model = config["Model"]()
    weights = rf_module_to_pt_module(model).state_dict()
    torch.save({"model": weights, "epoch": 7, "step": 70}, tmp_path / "epoch.007.pt")
    params = {"returnn_config": tmp_path / "given.config", "checkpoint": tmp_path / "epoch.007.pt"}
    params["returnn_python_exe"] = sys.executable
    job = Job(tmp_path / "job", "onnx_export", **params, input_names=["data:size1", "data"]).ok()
    report = job.value("report")
    assert report["inputs"] == ["data:size1", "data"]
    assert report["outputs"] == ["output", "output:size1"]

    x, lengths = torch.randn(2, 13, 8), torch.tensor([13, 6], dtype=torch.int32)
    session = onnxruntime.InferenceSession(job / "model.onnx")
    found, frames = session.run(None, {"data": x.numpy(), "data:size1": lengths.numpy()})
    batch_dim.dyn_size_ext = Tensor("batch", [], "int32", raw_tensor=torch.tensor(2).int())
    time = Dim(Tensor("time", [batch_dim], "int32", raw_tensor=lengths))
    y, time = model(rf.convert_to_tensor(x, dims=[batch_dim, time, config["features"]]), time)
    expected = y.copy_compatible_to_dims_raw([batch_dim, time, config["classes"]]).detach()
    assert frames.tolist() == [7, 3]
    torch.testing.assert_close(torch.from_numpy(found), expected, atol=1e-5, rtol=1e-4)

    wrong = Job(tmp_path / "wrong", "onnx_export", **params, output_names=["scores"])
    assert "the config has ['output', 'output:size1']" in wrong.error()
    assert "needs.gpu is 0" in Job(tmp_path / "gpu", "onnx_export", **params, device="gpu").error()
