"""The reader of .pt2 files, on what torch.export.save writes and on damaged copies."""

import zipfile

import onnx
import pytest
import torch
from cairn.export._native import native

from .running import Lambda, assert_same, run


@pytest.fixture
def saved(tmp_path):
    linear = torch.nn.Linear(3, 2)
    linear.weight = torch.nn.Parameter(torch.randn(4, 2)[1:].T)  # A view, with an offset.
    module = torch.nn.Sequential(linear, Lambda(torch.relu))
    axes = ({0: torch.export.Dim("batch", min=3, max=6)},)
    program = torch.export.export(module, (torch.ones(4, 3),), dynamic_shapes=axes)
    torch.export.save(program, tmp_path / "model.pt2")
    return module, tmp_path / "model.pt2"


def test_weights_and_ranges(saved):
    module, path = saved
    model = onnx.ModelProto.FromString(native.convert(str(path), None, None, {}).serialize(None)[0])
    assert_same(model, module, torch.randn(6, 3))
    for batch, guard in ((2, ">= 3"), (7, "<= 6")):
        with pytest.raises(Exception, match=f"the model requires .* {guard}"):
            run(model, torch.randn(batch, 3))


@pytest.mark.parametrize(
    ("entry", "damage", "message"),
    [
        ("model.json", lambda it: it[:-9], "it is damaged"),
        ("model.json", lambda it: it.replace(b'"major": 8', b'"major": 99'), "version 99"),
        ("weight_0", lambda it: it[:8], "shorter than its shape says"),
    ],
)
def test_a_damaged_file_is_named(saved, entry, damage, message):
    copy = saved[1].with_name("damaged.pt2")
    with zipfile.ZipFile(saved[1]) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            target.writestr(name, damage(data) if name.endswith(entry) else data)
    with pytest.raises(native.Refusal, match=rf"damaged\.pt2.*{message}"):
        native.convert(str(copy), None, None, {})
