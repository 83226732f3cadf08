"""Exports PyTorch modules to ONNX, and checks them at other sizes. See docs/export/export.md.

The modules at this level define the public names, and so cannot move (see cairn/__init__.py). The
packages do the work. From the lowest up, they are _pytorch, _calling, _module_state, _limits,
_symbolic, _tracing, _capturing, _converting, _streaming and _job. _to_onnx.py puts the steps
together, and is the place to start reading.
"""

from ._builder import GraphBuilder
from ._dispatcher import Dispatcher
from ._errors import CaptureError, ExportError, UnsupportedOperatorError, VerificationError
from ._model_options import FunctionOptions, OptimizationOptions
from ._options import ExportOptions
from ._parameters import match_input_parameters
from ._rewrite import apply_decompositions, insert_contiguous_between_transpose_and_view
from ._streaming import to_streaming_onnx
from ._to_onnx import supported_operators, to_onnx

__all__ = [
    "CaptureError",
    "Dispatcher",
    "ExportError",
    "ExportOptions",
    "FunctionOptions",
    "GraphBuilder",
    "OptimizationOptions",
    "UnsupportedOperatorError",
    "VerificationError",
    "apply_decompositions",
    "insert_contiguous_between_transpose_and_view",
    "match_input_parameters",
    "supported_operators",
    "to_onnx",
    "to_streaming_onnx",
]
