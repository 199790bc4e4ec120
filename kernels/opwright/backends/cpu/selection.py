"""Every CPU kernel, in order of preference: the first that supports a node runs it."""

from opwright.backends.cpu.planners import (
    convolution,
    elementwise,
    gathering,
    moving,
    normalizing,
    pooling,
    products,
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
    *products.KERNELS,
    *quantizing.KERNELS,
    *rearranging.KERNELS,
    *tabulating.KERNELS,
]
