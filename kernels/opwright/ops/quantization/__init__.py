"""Operators between real values and quantised ones."""
