"""Every OpenCL kernel, in order of preference: the first that supports a node runs it."""

from opwright.backends.opencl.planners import elementwise, moving, pooling, products, resizing, rows

KERNELS = [kernel for module in (moving, pooling, products, elementwise, rows, resizing) for kernel in module.KERNELS]
