"""Each module lists its `KERNELS`: what they support, and how their launches are planned."""
