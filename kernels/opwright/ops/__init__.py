"""Operator contracts: parameters, shape rules, conventions and plain NumPy references."""
