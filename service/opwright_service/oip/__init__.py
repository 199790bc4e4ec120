"""The Open Inference Protocol (KServe's v2), with Triton's extensions for binary tensors and classification."""
