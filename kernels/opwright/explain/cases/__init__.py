"""Test cases for somebody else's kernel: drawn or taken from a model, written as folders, and checked."""
