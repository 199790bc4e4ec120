"""Shows how far a long command has come."""

import sys
from collections.abc import Iterable, Iterator
from time import monotonic
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from opwright_service.cli.reports import say

V = TypeVar("V")
_SECONDS_BETWEEN_LINES = 5


def progress(items: Iterable[V], total: int | None, doing: str) -> Iterator[V]:
    """A bar on a terminal, and in a log a line every few seconds."""
    if sys.stderr.isatty():
        yield from track(items, doing, total, console=Console(stderr=True), transient=True)
        return
    told = monotonic()
    for done, item in enumerate(items):
        if monotonic() - told > _SECONDS_BETWEEN_LINES:
            say(f"{doing}: {done}{f' of {total}' if total else ''}", err=True)
            told = monotonic()
        yield item
