"""Kernel choice, prepared operators, memory and threads."""
