"""Compiles every CPU kernel ahead of its first use."""

import importlib
import multiprocessing
import pkgutil
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache
from pathlib import Path

import opwright.backends.cpu.kernels
from opwright.backends.cpu.compiler import Variant
from opwright.backends.cpu.families import FAMILIES

# Numba and LLVM keep something of every compilation, so a process is replaced after this many.
_KERNELS_PER_PROCESS = 200


@cache
def every_variant() -> dict[str, Variant]:
    modules = pkgutil.walk_packages(opwright.backends.cpu.kernels.__path__, "opwright.backends.cpu.kernels.")
    for name in ("opwright.runtime.dispatcher", *(module.name for module in modules)):
        importlib.import_module(name)
    return {variant.name: variant for family in FAMILIES.values() for variant in family.variants.values()}


def compile_into(folder: Path, variants: Sequence[Variant], processes: int) -> Iterator[Variant]:
    """Yields each variant once it is stored. Raises OSError if it cannot be."""
    # A pool for each batch, since `max_tasks_per_child` can hang once a process has had its share.
    batch = processes * _KERNELS_PER_PROCESS
    for start in range(0, len(variants), batch):
        yield from _compile_batch(folder, variants[start : start + batch], processes)


def _compile_batch(folder: Path, variants: Sequence[Variant], processes: int) -> Iterator[Variant]:
    # Processes, since Numba compiles one function at a time in each. Ctrl-C is for this one to handle.
    context, ignore_interrupts = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
    pool = ProcessPoolExecutor(processes, context, signal.signal, ignore_interrupts)
    try:
        jobs = {pool.submit(_compile, variant.name): variant for variant in variants}
        for job in as_completed(jobs):
            variant = jobs.pop(job)
            variant.store(job.result(), folder)
            yield variant
    finally:
        pool.shutdown(cancel_futures=True)


def _compile(name: str) -> bytes:
    return every_variant()[name].compile()
