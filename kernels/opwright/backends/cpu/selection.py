"""Every CPU kernel, in order of preference: the first that supports a node runs it."""

from opwright.backends.cpu.planners import (
    convolution,
    elementwise,
    gathering,
    matmul,
    moving,
    normalizing,
    pooling,
    quantizing,
    rearranging,
    tabulating,
)

KERNELS = [
    *convolution.KERNELS,
    *elementwise.KERNELS,
    *gathering.KERNELS,
    *moving.KERNELS,
    *normalizing.KERNELS,
    *pooling.KERNELS,
    *matmul.KERNELS,
    *quantizing.KERNELS,
    *rearranging.KERNELS,
    *tabulating.KERNELS,
]
