"""Has the C++ converter make an ONNX model of a captured graph, and checks that model."""
