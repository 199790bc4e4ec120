"""Kernels: serial functions of (argument block, begin, end), written over the vector layer."""
