"""Exports PyTorch modules to ONNX, and checks them at other sizes. See docs/export/export.md."""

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
