"""The cores and the memory that this process may use. In a container these are less than the machine has."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's folders, under cgroup v1 or v2, and their parents, whose limits hold for it too."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount, group = root / "sys/fs/cgroup" / (controllers and controller), Path(path.lstrip("/"))
                yield from (mount / folder for folder in (group, *group.parents))


def _limit(folder: Path, *files: str) -> list[int]:
    """Empty if the files are missing or say that there is no limit."""
    try:
        numbers = [int(word) for name in files for word in (folder / name).read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if all(number > 0 for number in numbers) else []


def usable_cores(root: Path = Path("/")) -> int:
    """A part of a core does not count: threads that wait for each other suffer badly from being throttled."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _control_groups(root, "cpu"):
        if quota := _limit(folder, "cpu.max") or _limit(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            cores = min(cores, math.floor(quota[0] / quota[1]))
    return max(cores, 1)


def usable_memory(root: Path = Path("/")) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _control_groups(root, "memory"):
        limits += _limit(folder, "memory.max") or _limit(folder, "memory.limit_in_bytes")
    return min(limits)
