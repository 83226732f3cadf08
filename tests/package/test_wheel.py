"""The wheel by itself, under the pinned PyTorch. tests/versions has other versions."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import ROOT
from wheel_alone import CHECK_VECTORS, User, build_wheel, output_of

pytestmark = pytest.mark.direct

# The newest versions of symbols on RHEL 9, the oldest system that cairn runs on.
OLDEST_SYSTEM = {"GLIBC": (2, 34), "GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13), "GCC": (7, 0, 0)}

EXPORT = """
import torch, cairn.export
model = cairn.export.to_onnx(torch.nn.ReLU(), (torch.ones(2),))
assert [node.op_type for node in model.graph.node] == ["Relu"]
# ONNX's library throws this error, and the converter catches it.
wrong = cairn.export.Dispatcher({"aten::lgamma": lambda g, sts, outputs, x: g.op.Abs(x, x)})
class LogGamma(torch.nn.Module):
    def forward(self, x):
        return x.lgamma()
try:
    cairn.export.to_onnx(LogGamma(), (torch.ones(2),), dispatcher=wrong)
except cairn.export.ExportError as error:
    print(error)
"""
BAD_INPUT = """
import torch, cairn.ops
try:
    cairn.ops.edit_distance(*[torch.ones(1, 2).int(), torch.tensor([3]).int()] * 2)
except (RuntimeError, ValueError) as error:
    print(error)
"""
SHOW_LIBRARIES = "print(open('/proc/self/maps').read())"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    wheel = build_wheel(folder)
    assert wheel.name.endswith("-cp310-abi3-manylinux_2_34_x86_64.whl")
    return User(sys.executable, wheel, folder)


def test_the_ops_and_the_exporter_work(user):
    said = user("-c", CHECK_VECTORS + BAD_INPUT + EXPORT + SHOW_LIBRARIES)
    assert "a_len" in said and "input size 2" in said
    assert f"{user.site}/cairn/ops/libcairn_ops.so" in said
    for outside in (ROOT / "build", *(f"{sys.prefix}/lib/lib{it}" for it in ("proto", "hwy"))):
        assert str(outside) not in said


def test_it_keeps_apart_from_other_builds_of_its_libraries(user):
    """Conda's libraries have the same versions, so the loader could take their symbols for ours."""
    first = f"""
import ctypes
ctypes.CDLL("{sys.prefix}/lib/libprotobuf.so", ctypes.RTLD_GLOBAL)
import grpc, onnxruntime, onnx
ctypes.CDLL("{sys.prefix}/lib/libonnx.so")
"""
    log = user.folder / "bindings"
    user("-c", first + EXPORT, LD_PRELOAD="", LD_DEBUG="bindings", LD_DEBUG_OUTPUT=log)
    text = "".join(file.read_text() for file in user.folder.glob("bindings.*"))
    bindings = set(re.findall(r"binding file (\S+) \[0\] to (\S+) ", text))
    ours = str(user.site)
    providers = {Path(to).name for by, to in bindings if ours in by and ours not in to}
    assert "libc.so.6" in providers
    assert [it for it in providers if not re.match(r"lib(c|m)\.so|ld-linux|python", it)] == []
    assert [by for by, to in bindings if ours in to and ours not in by] == []


def test_it_asks_nothing_of_the_machine_that_an_old_one_lacks(user):
    files = [it for it in user.site.rglob("*") if re.search(r"\.so(\.|$)", it.name)]
    assert {it.name for it in (ROOT / "build/python").rglob("*.so")} <= {it.name for it in files}
    assert [it for it in files if re.search("torch|c10|gomp|cudart|cublas", it.name)] == []
    too_new = []
    for file in files:
        text = output_of("objdump", "--private-headers", file)
        assert re.findall(r"R\w*PATH +(.*)", text) == ["$ORIGIN:$ORIGIN/../_libraries"]
        for library, versions in re.findall(r"required from (\S+):\n((?: {4}.*\n)+)", text):
            for kind, number in re.findall(r"(GLIBC|GLIBCXX|CXXABI|GCC)_([\d.]+)", versions):
                is_newer = tuple(map(int, number.split("."))) > OLDEST_SYSTEM[kind]
                if is_newer and not library.startswith("libcairn"):
                    too_new.append(f"{file.name} needs {kind}_{number}")
    assert too_new == []
    for file in user.site.glob("cairn/ops/libcairn_ops*.so"):  # They throw into PyTorch.
        assert "[libstdc++.so.6]" in output_of("readelf", "--dynamic", file)


def test_it_has_the_licences_of_its_libraries(user):
    folder = user.site / "cairn/_libraries/licenses"
    named = set(re.findall(r"^(\S+) \S+: ", (folder / "README.txt").read_text(), re.MULTILINE))
    assert {"libprotobuf", "libonnx", "libabseil", "libhwy", "libstdcxx"} <= named
    assert "libiconv" not in named  # It is under the LGPL, and the wheel renames symbols.
    # The terms of libstdcxx are those of libgcc too.
    assert [name for name in named if not list(folder.glob(f"{name}/*"))] == ["libgcc"]


COMPILE_OPS = """
import torch
from cairn import ops
code = '''
std::ostringstream text;
text << Ndarray_SIZE(inputs[0]);
Ndarray_DEV_DATA(*outputs[0])[0] = std::stof(text.str().replace(0, 0, "1"));
'''
vector = [{"name": "x", "shape": [None]}]
headers = {"headers": "#include <iostream>\\n#include <sstream>"}
own = ops.OpDescription(vector, [{"name": "y", "shape": [1]}], code, c_extra_support_code=headers)
print(ops.make_op(own)(torch.ones(3)))
built_in = ops.make_op("EditDistanceOp")
a, b, lengths = torch.tensor([[1, 2, 3]]), torch.tensor([[1, 4, 5]]), torch.tensor([3])
print(built_in(a.int(), lengths.int(), b.int(), lengths.int()))
"""


@pytest.mark.parametrize("compiler", ["/usr/bin/c++", ""], ids=["the machine's", "the default"])
def test_ops_compile_and_load(user, compiler, tmp_path):
    if compiler and not Path(compiler).exists():
        pytest.skip("this machine has no /usr/bin/c++ of its own")
    said = user("-c", COMPILE_OPS, PATH="/usr/bin", CXX=compiler, CAIRN_OP_CACHE=tmp_path)
    assert "[13.]" in said and "[2]" in said


def test_the_pure_package_finds_an_installation_or_says_what_is_missing(user, tmp_path):
    shutil.copytree(ROOT / "client/python", tmp_path / "clone/client/python")
    shutil.copy(ROOT / "pyproject.toml", tmp_path / "clone")
    pure = User(sys.executable, tmp_path / "clone", tmp_path)
    prefix = tmp_path / "prefix"
    (prefix / "bin").mkdir(parents=True)
    shutil.copy("/bin/true", prefix / "bin/cairn")
    (prefix / "python").symlink_to(user.site)
    missing = f"""
import importlib, os
for name in ("cairn.ops", "cairn.export._native"):
    try:
        importlib.import_module(name)
    except ImportError as error:
        print(error)
os.environ["PATH"] = "{prefix}/bin"
"""
    said = pure("-c", missing + BAD_INPUT + EXPORT + "print(cairn.__file__)\n" + SHOW_LIBRARIES)
    assert f"{pure.site}/cairn/__init__.py" in said
    for name in ("ops/libcairn_ops.so", "export/_cairn_export.abi3.so"):
        assert f"needs the compiled library {Path(name).name}" in said
        assert f"{user.site}/cairn/{name}" in said
