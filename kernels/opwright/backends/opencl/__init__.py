"""GPU kernels in OpenCL C, and their launches. Only `device` imports pyopencl."""
