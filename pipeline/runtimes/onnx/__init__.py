"""The export to ONNX, and the runtimes that ONNX Runtime provides."""
