"""`opwright warm`: which kernels to compile, and how far it has come."""

import json
import os
import tempfile
import time
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from opwright.backends.cpu import target
from opwright.backends.cpu.compiler import Variant
from opwright.core.quota import usable_cores
from opwright.core.settings import settings
from opwright.core.status import refusal
from opwright.runtime.precompile import compile_into, every_variant
from opwright_service.cli.reports import say

_PLAIN_LINES = 20
# What one compiling process may grow to.
_PROCESS_BYTES = 512 << 20


def _chosen(patterns: Sequence[str]) -> list[Variant]:
    variants = list(every_variant().values())
    families = sorted({variant.family for variant in variants})
    wanted = set() if patterns else set(families)
    for pattern in patterns:
        if not (matching := [name for name in families if fnmatchcase(name, pattern.lower())]):
            raise refusal("family_known", "family", f"no kernel is called {pattern!r}; there are {', '.join(families)}")
        wanted.update(matching)
    return [variant for variant in variants if variant.family in wanted]


def _follow(finished: Iterable[Variant], total: int) -> None:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal, speed_estimate_period=300) as bar:
        for count, _ in enumerate(bar.track(finished, total, description="Compiling"), 1):
            if not console.is_terminal and count * _PLAIN_LINES % total < _PLAIN_LINES:
                say(f"compiled {count} of {total}", err=True)


def warm_cache(patterns: Sequence[str], processes: int | None, as_json: bool) -> None:
    started, folder, variants = time.monotonic(), settings().cache_dir, _chosen(patterns)
    missing = [variant for variant in variants if not variant.stored(folder)]
    processes = processes or max(1, min(usable_cores(), settings().memory_bytes // _PROCESS_BYTES))
    try:
        if missing:
            os.makedirs(folder, 0o700, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            _follow(compile_into(folder, missing, processes), len(missing))
    except OSError as error:
        message = f"cannot write kernels to {folder}: {error.strerror}; name another folder in OPWRIGHT_CACHE_DIR"
        raise refusal("cache_writable", "cache_dir", message) from None
    seconds = round(time.monotonic() - started, 1)
    if as_json:
        report = {"cache_dir": str(folder), "cpu": target.CPU_NAME, "kernels": len(variants), "compiled": len(missing)}
        typer.echo(json.dumps(report | {"seconds": seconds}, indent=2))
    else:
        say(f"{len(variants)} kernels for {target.CPU_NAME} are in {folder}; {len(missing)} compiled in {seconds} s")
