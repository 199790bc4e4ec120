"""Kernels, Python functions of (argument block, begin, end), as native code that is compiled once and kept.

Numba's own cache goes stale when a helper in another file changes, misses on closures, and raises on a read-only
folder. So the machine code is kept here instead, under a hash of the target and of the whole library.
"""

import contextlib
import hashlib
import inspect
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite.binding as llvm
import numba
from numba.core import registry

from opwright.backends.cpu import target, translation
from opwright.backends.cpu.plan import Buffer
from opwright.backends.cpu.translation import subroutine as subroutine
from opwright.backends.cpu.vector.arithmetic import bitcast, convert
from opwright.backends.cpu.vector.bridge import inline
from opwright.backends.cpu.vector.system import pointer_at, words_at
from opwright.core.deadline import uncounted
from opwright.core.dtypes import DType
from opwright.core.forking import delay_fork
from opwright.core.settings import settings

Block = TypeVar("Block", bound=tuple[Any, ...])
KernelFunction = Callable[[int, int, int], None]

_PACKAGE = Path(__file__).parents[2]

compile_seconds: list[float] = []
"""One entry for each kernel that this process had to compile."""

Address = Any
"""In an argument block: a Buffer to the planner, and a Pointer to the kernel."""


def unpacker(block_type: type[Block], **pointers: DType) -> Callable[[int], Block]:
    """Gives a kernel its arguments as the NamedTuple that the planner filled.

    `pointers` gives each Address field's element type. An `int` is 64 bits wide, and a `float` arrives as float32
    unless `pointers` names it as float64.
    """

    def read(kind: Any, name: str, words: Iterator[Any]) -> Any:
        if inspect.isclass(kind) and issubclass(kind, tuple):
            return kind(*(read(part, field, words) for field, part in kind.__annotations__.items()))
        word = next(words)
        if kind in (Address, Buffer):
            return pointer_at(word, pointers[name])
        if kind is float:
            return convert(bitcast(word, DType.FLOAT64), pointers.get(name, DType.FLOAT32))
        return word != 0 if kind is bool else word

    @inline
    def unpack(block: int) -> Any:
        words = words_at(block)
        return read(block_type, "", (words[index] for index in range(1 << 16)))

    return unpack


class Variant:
    """One kernel for one choice of types and tile. It is compiled, or loaded from the cache, on first use."""

    def __init__(self, name: str, define: Callable[[], KernelFunction]) -> None:
        self.name, self._define = name, define
        self.family = name.partition("(")[0]
        self._lock = threading.Lock()
        self._address = 0

    @property
    def address(self) -> int:
        if not self._address:
            with delay_fork(), self._lock, uncounted():
                self._address = self._address or _link(self._machine_code())
        return self._address

    def assembly(self) -> str:
        return translation.assembly(self._define())

    def stored(self, folder: Path) -> bytes | None:
        """The machine code, if the folder holds it undamaged."""
        with contextlib.suppress(OSError):
            stored = (folder / self._file_name).read_bytes()
            if hashlib.sha256(stored[32:]).digest() == stored[:32]:
                return stored[32:]
        return None

    def store(self, code: bytes, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            staged = Path(staging, self._file_name)
            staged.write_bytes(hashlib.sha256(code).digest() + code)
            staged.chmod(0o644)
            staged.replace(folder / self._file_name)

    def compile(self) -> bytes:
        started = time.perf_counter()
        code = translation.machine_code(self._define())
        compile_seconds.append(time.perf_counter() - started)
        return code

    @property
    def _file_name(self) -> str:
        identity = (self.name, source_hash(), target.TRIPLE, target.CPU_NAME, target.FEATURE_LIST)
        key = hashlib.sha256(repr((*identity, numba.__version__)).encode()).hexdigest()
        return f"{self.family}-{key[:32]}.kernel"

    def _machine_code(self) -> bytes:
        for folder in (settings().cache_dir, settings().precompiled_dir):
            if folder and (code := self.stored(folder)):
                return code
        code = self.compile()
        with contextlib.suppress(OSError):
            self.store(code, settings().cache_dir)
        return code


def _link(code: bytes) -> int:
    # Error paths name Numba's helpers, and one unknown name leaves the whole object unlinked. Creating Numba's
    # context makes them known, even in a process that compiles nothing.
    _ = registry.cpu_target.target_context
    machine = llvm.Target.from_triple(target.TRIPLE).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address: int = engine.get_function_address(translation.ENTRY)
    assert address, "the machine code has no entry"
    # Never freed: a worker thread may still be inside the code while the interpreter shuts down.
    engine.detach()
    return address


@cache
def source_hash(package: Path = _PACKAGE) -> str:
    """Of the whole library, since a kernel may be shaped by any file that it imports, however indirectly."""
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.relative_to(package).as_posix().encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
