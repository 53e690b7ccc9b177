"""A fitted model as a file, and as an ONNX graph."""
