"""Planners: which kernel serves a node, and with which arguments. Each module lists its own in `KERNELS`."""
