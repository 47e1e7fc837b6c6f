"""ONNX files: float, QDQ and QLinear."""
