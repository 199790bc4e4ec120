"""The CPU back end: a vector layer, kernels written over it, and planners that turn nodes into steps."""
