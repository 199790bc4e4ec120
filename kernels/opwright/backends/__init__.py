"""What runs a node: the CPU's kernels, an OpenCL device's, or the NumPy reference."""
