"""Operators that work on each position alone."""
