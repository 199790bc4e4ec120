"""Operators that fold or rank whole axes."""
