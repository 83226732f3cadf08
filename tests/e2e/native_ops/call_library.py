"""Calls the compiled op named on the command line, with tensors as JSON on standard input."""

import ctypes
import json
import math
import sys


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("ndim", ctypes.c_int32),
    )


def tensors(shapes, arrays):
    items = [
        Tensor(ctypes.addressof(array), (ctypes.c_int64 * len(shape))(*shape), len(shape))
        for shape, array in zip(shapes, arrays, strict=True)
    ]
    return (Tensor * len(items))(*items), len(items)


request = json.load(sys.stdin)
inputs = [
    ((ctypes.c_float if real else ctypes.c_int32) * len(data))(*data)
    for _, data, real in request["inputs"]
]
outputs = [(ctypes.c_float * math.prod(shape))() for shape in request["outputs"]]
run = ctypes.CDLL(sys.argv[1]).cairn_op_run
run.restype = ctypes.c_char_p
shapes = [shape for shape, _, _ in request["inputs"]]
if error := run(*tensors(shapes, inputs), *tensors(request["outputs"], outputs), None):
    sys.exit(error.decode())
json.dump([list(output) for output in outputs], sys.stdout)
