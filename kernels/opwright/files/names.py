"""Which tensor each member of a file is, when a folder or a file system may have changed its name."""

import os
from collections.abc import Callable, Sequence

Knows = Callable[[str], bool]
"""Whether the caller has a tensor of this name."""
_DEEPEST_FOLDER = 32


def match_names(names: Sequence[str], knows: Knows | None) -> list[str]:
    """For each name, the known one that it stands for, or else itself.

    A name stands for another if it only has an enclosing folder before it, has backslashes for slashes, or lacks the
    leading slash, which a folder cannot hold. The same folder comes off every name: the one that gives most matches.
    """
    if knows is None or all(map(knows, names)):
        return list(names)
    paths = [name.replace("\\", "/") for name in names]
    shared = os.path.commonprefix(paths)  # noqa: RUF071 (cut at the slashes below)
    starts = [0, *(index + 1 for index, letter in enumerate(shared) if letter == "/")][:_DEEPEST_FOLDER]

    def without_folder(start: int) -> list[str]:
        taken, matched = set(names), []
        for name, path in zip(names, paths):
            spellings = () if knows(name) else (name[start:], path[start:], f"/{path[start:]}")
            matched.append(next((it for it in spellings if it not in taken and knows(it)), name))
            taken.add(matched[-1])
        return matched

    return max(map(without_folder, starts), key=lambda matched: sum(map(knows, matched)))
