"""OpenVINO, which starts from the export to ONNX."""
