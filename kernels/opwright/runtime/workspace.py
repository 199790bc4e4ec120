"""The memory of one run, reused by the next so that a run allocates nothing but its outputs."""

from opwright.core.memory import address_of, aligned_bytes

# Beyond this, the page faults of a fresh block are small beside the work, and keeping it would hoard memory.
_MOST_KEPT_BYTES = 256 << 20


class Workspace:
    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.array = aligned_bytes(nbytes)
        self.address = address_of(self.array)


_spare: list[Workspace] = []
"""As many as there have been runs at once. Popping and appending are atomic."""


def borrow(nbytes: int) -> Workspace:
    try:
        workspace = _spare.pop()
    except IndexError:
        return Workspace(nbytes)
    return workspace if workspace.nbytes >= nbytes else Workspace(nbytes)


def give_back(workspace: Workspace) -> None:
    if workspace.nbytes <= _MOST_KEPT_BYTES:
        _spare.append(workspace)
