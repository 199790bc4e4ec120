"""The operators that ONNX Runtime's quantisers, optimisers and model builder add."""
