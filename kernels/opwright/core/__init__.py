"""Tensor descriptions, calls, statuses and tensor files."""
