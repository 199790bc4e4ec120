"""Operators on boxes and regions of interest."""
