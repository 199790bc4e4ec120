"""Named numbers that one process writes and its fellow workers can read.

A worker keeps `PID.values`, mapped into memory, and `PID.names`, with a line for each value. Counting is then one
store, and whichever worker is scraped sees all that the others have counted.
"""

import mmap
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CAPACITY = 1 << 15


class Counters:
    def __init__(self, folder: Path | None) -> None:
        """Without a folder there are no other workers, and nothing is written to disk."""
        self._folder = folder
        self._names: list[str] = []
        if folder is None:
            memory = mmap.mmap(-1, 8 * CAPACITY)
        else:
            # A later worker may get the same process id.
            self._stem = f"{os.getpid()}-{os.urandom(4).hex()}"
            with (folder / f"{self._stem}.values").open("w+b") as file:
                file.write(bytes(8 * CAPACITY))  # Not sparse: a store into a hole on a full disk would be fatal.
                file.flush()
                memory = mmap.mmap(file.fileno(), 0)
        self.values: Any = memoryview(memory).cast("d")

    def add(self, *names: str) -> int:
        """The index in `values` of the first name. The others follow it."""
        if self._folder:
            with (self._folder / f"{self._stem}.names").open("a") as file:
                file.write("".join(f"{name}\n" for name in names))
        self._names += names
        return len(self._names) - len(names)

    def _workers(self) -> Iterator[tuple[bool, list[str], Any]]:
        if self._folder is None:
            yield True, self._names, self.values
            return
        for path in sorted(self._folder.glob("*.names")):
            names, values = path.read_text().split("\n")[:-1], path.with_suffix(".values").read_bytes()
            yield _is_alive(int(path.stem.partition("-")[0])), names, memoryview(values).cast("d")

    def totals(self, gauges: set[str]) -> dict[str, float]:
        """Sums over all workers. One that has died keeps its counts, but not its gauges."""
        totals: dict[str, float] = defaultdict(float)
        for alive, names, values in self._workers():
            for name, value in zip(names, values):
                if alive or name not in gauges:
                    totals[name] += value
        return totals


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
