"""Putting a model to work: single rows, reasons for its scores, and ONNX."""
