"""The Python side of the jobs `capture`, `onnx_export` and `forward`. It starts in __main__.py."""
