"""Operators that copy elements to places that the parameters decide."""
