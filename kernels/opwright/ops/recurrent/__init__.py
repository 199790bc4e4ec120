"""Recurrent layers: single steps as ACL has them, and whole sequences as ONNX has them."""
