import numpy
import pytest
import torch
from cairn import ops

from . import vectors


@pytest.mark.parametrize("op", sorted({op for op, _ in vectors.tensor_cases()}))
def test_agrees_with_returnn(backend, op):
    for case in vectors.load(op):
        print("case", case)
        vectors.check(op, case, backend.device)


@pytest.mark.parametrize("case", ["float32", "int32"])
def test_dump_files_are_read_and_written_as_returnn_does(case, tmp_path):
    args, expect = vectors.load("load_dump_file")[case]
    contents, path = bytes(args["file_bytes"].tolist()), tmp_path / "dump"
    path.write_bytes(contents)
    numpy.testing.assert_array_equal(ops.load_dump_file(path), expect["out"].numpy(), strict=True)
    ops.write_dump_file(path, expect["out"])
    assert path.read_bytes() == contents


@pytest.mark.parametrize(
    "tensor", [torch.tensor(2.5).double(), torch.empty(0, 3), torch.eye(2, 3).long().T]
)
def test_dump_files_keep_scalars_empty_tensors_and_views(tensor, tmp_path):
    ops.write_dump_file(tmp_path / "dump", tensor)
    numpy.testing.assert_array_equal(
        ops.load_dump_file(tmp_path / "dump"), tensor.numpy(), strict=True
    )


def test_a_damaged_dump_file_is_refused(tmp_path):
    path = tmp_path / "dump"
    ops.write_dump_file(path, torch.ones(2, 3))
    good = path.read_bytes()
    header = len(good) - 24
    changed = [good[:i] + bytes([good[i] ^ 0x80]) + good[i + 1 :] for i in range(header)]
    for damaged in [*changed, *(good[:i] for i in range(len(good))), good + b"x"]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="is not a dump file: it"):
            ops.load_dump_file(path)
