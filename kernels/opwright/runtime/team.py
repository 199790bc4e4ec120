"""The threads that walk a table of steps."""

from typing import Any


def team() -> Any:
    raise NotImplementedError
