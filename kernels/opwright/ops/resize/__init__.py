"""Resampling a tensor to other sizes."""
