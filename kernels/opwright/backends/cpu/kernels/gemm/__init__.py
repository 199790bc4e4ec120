"""The matrix product behind every convolution, fully connected layer and matmul, in four parts as in BLIS.

`blocking` cuts the work to fit the caches, `packing` copies a block of rows into lines, `microkernel` sums one tile in
registers, and `output` activates or requantises finished sums. The weights are packed ahead, by the planner.
"""
