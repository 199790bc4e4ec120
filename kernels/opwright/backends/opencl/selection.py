"""Every OpenCL kernel, in order of preference: the first that supports a node runs it."""

from opwright.backends.opencl.planners import attention, elementwise, moving, pooling, products, resizing, rows

_PLANNERS = (moving, pooling, products, attention, elementwise, rows, resizing)
KERNELS = [kernel for module in _PLANNERS for kernel in module.KERNELS]
