"""Python's collector of reference cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from opwright.core.forking import delay_fork


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects which all stay alive. The collector would scan them again and again."""
    with delay_fork():
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()
