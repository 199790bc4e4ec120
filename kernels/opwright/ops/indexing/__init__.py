"""Operators that read or write at places that a tensor of indices decides."""
