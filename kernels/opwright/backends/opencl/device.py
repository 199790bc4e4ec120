"""Finds OpenCL devices, builds programs, and moves bytes. pyopencl is imported on first use."""

import importlib
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from opwright.backends.opencl.plan import SMALL_GROUP, Launch, Traits
from opwright.backends.opencl.source import offsets_of, sizes_of, source_of
from opwright.backends.opencl.transfers import HostCopy, Transfers
from opwright.core.deadline import uncounted
from opwright.core.dtypes import Array
from opwright.core.forking import cached_property, delay_fork
from opwright.core.lru import Lru
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, refusal

STREAMS = 4
"""Queues whose work may overlap. Each runs its own in order."""
_MOST_PROGRAMS = 1024
_LEAST_FIXED_WORK = 1 << 18
_OUT_OF_MEMORY = ("MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_HOST_MEMORY", "INVALID_BUFFER_SIZE")
# NVIDIA's OpenCL compiler targets sm_90, which lacks wgmma. Such lines pass it as comments, and its PTX is retargeted.
_HOPPER_MARK = "//sm_90a "


@dataclass(frozen=True, eq=False)
class Memory:
    """A buffer on the device, from an offset on. NVIDIA's driver crashes on releasing sub-buffers, so none are made."""

    buffer: Any
    nbytes: int
    offset: int = 0

    def after(self, offset: int) -> "Memory":
        return Memory(self.buffer, self.nbytes - offset, self.offset + offset)


Bound = tuple[Any, tuple[int], tuple[int]]
"""A kernel with its arguments set, and its global and local size."""


class Device:
    def __init__(self, cl: Any, handle: Any) -> None:
        self._cl, self._handle = cl, handle
        self.name: str = handle.name.strip()
        self.platform: str = handle.platform.name.strip()
        self.driver: str = handle.driver_version
        self.memory_bytes: int = handle.global_mem_size
        self.most_buffer_bytes: int = handle.max_mem_alloc_size
        self.alignment: int = handle.mem_base_addr_align // 8
        is_gpu = bool(handle.type & cl.device_type.GPU) and self.platform != "Portable Computing Language"
        self.traits = Traits(
            is_gpu,
            handle.max_compute_units,
            "cl_khr_fp64" in handle.extensions,
            bool(handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
            handle.compute_capability_major_nv if self.platform == "NVIDIA CUDA" else 0,
            _LEAST_FIXED_WORK if is_gpu else float("inf"),
        )
        self._programs: Lru[Any] = Lru(_MOST_PROGRAMS)
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._busy: dict[int, Any] = {}
        """The queues that have been given work since the last `finish`."""
        self._arena: Memory | None = None
        self.arena_number = 0
        """Grows whenever the arena moves, which voids all launches bound to it."""

    @cached_property
    def _context(self) -> Any:
        return self._cl.Context([self._handle])

    @cached_property
    def _queues(self) -> list[Any]:
        return [self._cl.CommandQueue(self._context) for _ in range(STREAMS)]

    @cached_property
    def _transfers(self) -> Transfers:
        return Transfers(self._cl, self._context)

    def _queue(self, stream: int) -> Any:
        return self._busy.setdefault(stream, self._queues[stream])

    def check_process(self) -> None:
        """A driver's threads do not survive a fork, and a child would wait for them for ever."""
        if self._process != os.getpid():
            raise _unavailable("this process was forked from one that had loaded the driver; start it with spawn")

    @contextmanager
    def held(self) -> Iterator[None]:
        """All work starts and ends inside this: one thread at a time, with the driver's errors turned into a Status."""
        self.check_process()
        with delay_fork(), self._lock:
            try:
                try:
                    yield
                except BaseException:
                    self._transfers.abandon()
                    raise
                finally:
                    self.finish()
            except self._cl.Error as error:
                self._drop_arena()
                said = " ".join(str(error).split())[:600]
                if any(name in said for name in _OUT_OF_MEMORY):
                    message = f"{self.name} has too little free memory for this call ({said})"
                    raise refusal("device_memory", "backend", message, code=Code.LIMIT_EXCEEDED) from error
                rule = "device_build" if "BUILD_PROGRAM" in said else "device_failed"
                raise refusal(rule, "backend", f"{self.name} failed: {said}", code=Code.RUNTIME_ERROR) from error

    def allocate(self, nbytes: int) -> Memory:
        if nbytes > (limit := self.most_buffer_bytes):
            message = f"this needs a buffer of {nbytes} bytes, but the largest that {self.name} gives has {limit}"
            raise refusal("device_memory", "backend", message, f"at most {limit}", nbytes, code=Code.LIMIT_EXCEEDED)
        return Memory(self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, max(nbytes, 1)), nbytes)

    def arena(self, nbytes: int) -> Memory:
        """The one block in which every program keeps its tensors while it holds the device."""
        if self._arena is None or self._arena.nbytes < nbytes:
            # Doubling keeps a series of growing calls from moving it every time.
            room = max(nbytes, min(1 << nbytes.bit_length(), self.most_buffer_bytes, nbytes + (64 << 20)))
            self._drop_arena()
            self._arena = self.allocate(room)
        return self._arena

    def _drop_arena(self) -> None:
        self._arena, self.arena_number = None, self.arena_number + 1

    def holding(self, array: Array) -> Memory:
        memory = self.allocate(array.nbytes)
        self.upload(memory, array)
        self.finish()
        return memory

    def upload(self, memory: Memory, array: Array, stream: int = 0, copy: HostCopy = np.copyto) -> None:
        """The stream's later work sees the bytes."""
        self._transfers.upload(self._queue(stream), memory.buffer, memory.offset, array, copy)

    def download(self, array: Array, memory: Memory, stream: int = 0, copy: HostCopy = np.copyto) -> None:
        """Fills a C-contiguous array, by the next `finish`."""
        self._transfers.download(self._queue(stream), memory.buffer, memory.offset, array, copy)

    def _build(self, source: str) -> Any:
        options = ["-w"] + ["-cl-fp32-correctly-rounded-divide-sqrt"] * self.traits.divides_exactly
        with uncounted(), warnings.catch_warnings():
            warnings.simplefilter("ignore", self._cl.CompilerWarning)
            program = self._cl.Program(self._context, source).build(options)
            if _HOPPER_MARK in source:
                text = program.binaries[0].replace(b".target sm_90", b".target sm_90a")
                text = text.replace(_HOPPER_MARK.encode(), b"")
                program = self._cl.Program(self._context, [self._handle], [text]).build()
        return program

    def _largest_group(self, kernel: Any) -> int:
        """CL_KERNEL_WORK_GROUP_SIZE, which is below the device's own limit for a kernel that needs many registers."""
        return int(kernel.get_work_group_info(self._cl.kernel_work_group_info.WORK_GROUP_SIZE, self._handle))

    def _runnable(self, launch: Launch) -> tuple[Any, Launch]:
        """The kernel, and the launch in groups that the device can run it in."""
        limit = self._handle.max_work_group_size
        if launch.group <= limit:
            source = source_of(launch, self.traits)
            kernel = self._cl.Kernel(self._programs.get(source, lambda: self._build(source)), launch.name)
            if launch.group <= (limit := self._largest_group(kernel)):
                return kernel, launch
        if smaller := launch.in_small_groups():
            return self._runnable(smaller)
        message = f"the kernel {launch.name} needs work groups of {launch.group}, but {self.name} allows it {limit}"
        expected = f"at least {launch.group}"
        raise refusal("device_work_group", "backend", message, expected, limit, code=Code.UNSUPPORTED)

    def bind(self, launch: Launch, memories: Sequence[Memory | None]) -> Bound:
        """The caller keeps the memories alive."""
        kernel, launch = self._runnable(launch)
        for index, memory in enumerate(memories):
            kernel.set_arg(index, memory and memory.buffer)
        kernel.set_arg(len(memories), sizes_of(launch))
        kernel.set_arg(len(memories) + 1, offsets_of([it.offset if it else 0 for it in memories]))
        return kernel, (launch.groups * launch.group,), (launch.group,)

    def enqueue(self, launches: Sequence[Bound], stream: int = 0) -> None:
        enqueue, queue = self._cl.enqueue_nd_range_kernel, self._queue(stream)
        for kernel, items, group in launches:
            enqueue(queue, kernel, items, group)

    def finish(self) -> None:
        """Waits for all that has been started."""
        self._transfers.wait()
        while self._busy:
            self._busy.popitem()[1].finish()


def _unavailable(reason: str) -> OpwrightError:
    message = f"the opencl back end is unavailable: {reason}"
    return refusal("backend_available", "backend", message, actual="opencl", code=Code.UNAVAILABLE)


_finding = threading.Lock()


@cache
def _found() -> list[Device] | str:
    """The devices, or why there are none."""
    try:
        cl = importlib.import_module("pyopencl")
    except ImportError as error:
        return f"pyopencl cannot be imported ({error}); install opwright[opencl]"
    found = []
    try:
        for platform in cl.get_platforms():
            found += [Device(cl, it) for it in platform.get_devices() if it.max_work_group_size >= SMALL_GROUP]
    except cl.Error as error:
        return found or f"no OpenCL driver answers ({error}); install the GPU's, or pocl-opencl-icd"
    return found or f"the OpenCL drivers list no device that runs work groups of {SMALL_GROUP}"


def devices() -> list[Device]:
    """GPUs first. Raises OpwrightError if there is none at all."""
    with delay_fork(), _finding:
        found = _found()
    if isinstance(found, str):
        raise _unavailable(found)
    found[0].check_process()
    return sorted(found, key=lambda device: not device.traits.is_gpu)


def chosen_device() -> Device:
    wanted, found = settings().opencl_device, devices()
    for device in found:
        if wanted.lower() in f"{device.platform} {device.name}".lower():
            return device
    names = ", ".join(device.name for device in found)
    raise _unavailable(f"OPWRIGHT_OPENCL_DEVICE is {wanted!r}, but the devices are {names}")
