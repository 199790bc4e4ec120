"""One module for each family of ONNX operators. A translator picks registry operators; it computes no values."""
