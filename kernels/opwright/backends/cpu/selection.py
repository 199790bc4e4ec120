"""Every CPU kernel, in order of preference: the first that supports a node runs it."""

from opwright.backends.cpu.planners import (
    attention,
    convolution,
    elementwise,
    gated,
    gather,
    lookup_tables,
    matmul,
    matmul_nbits,
    movement,
    normalization,
    permutation,
    pooling,
    quantization,
    recurrent,
    reductions,
    softmax,
)

KERNELS = [
    *attention.KERNELS,
    *convolution.KERNELS,
    *elementwise.KERNELS,
    *gated.KERNELS,
    *gather.KERNELS,
    *movement.KERNELS,
    *normalization.KERNELS,
    *pooling.KERNELS,
    *matmul.KERNELS,
    *matmul_nbits.KERNELS,
    *quantization.KERNELS,
    *recurrent.KERNELS,
    *reductions.KERNELS,
    *softmax.KERNELS,
    *permutation.KERNELS,
    *lookup_tables.KERNELS,
]
