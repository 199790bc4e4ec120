"""Convolution over two or three spatial axes: plain, grouped, depthwise and transposed."""
