"""A planned call, with all of its answer that does not depend on the values."""

import math
from time import perf_counter
from typing import Any

import numpy as np

from opwright.backends.interface import EMPTY, REFERENCE, VIEW
from opwright.core.tensor import Encoding
from opwright.files import storage
from opwright.files.documents import Document
from opwright.files.outputs import Outputs
from opwright.ops.contract.operator import Arrays, Operator
from opwright.runtime.api import plan_call
from opwright_service.web.buffers import SMALLEST_POOLED, BufferPool
from opwright_service.web.exchange import Headers
from opwright_service.web.headers import compute_headers
from opwright_service.web.workroom import UNCOUNTED_BYTES, Workroom

# Handing a job to a thread and back costs about as much as this, so a quicker one runs on the event loop.
_MOST_INLINE_SECONDS = 3e-4
_MOST_INLINE_WORK = 1 << 20
# A reference widens to 64 bits, and holds a few such arrays at once.
_REFERENCE_BYTES_A_VALUE = 24


class Job:
    def __init__(self, operator: Operator[Any], call: Document, payloads: Arrays, call_bytes: int = 0) -> None:
        self.planned, merged = plan_call(operator.name, call, payloads, call_bytes)
        self._carried = {name: array for name, array in merged.items() if name not in payloads}
        self._bounded = operator.bounded_outputs
        self._headers = compute_headers(self.planned.kernel, self.planned.outputs, self.planned.warnings)
        fills_out = self.planned.kernel not in (EMPTY, REFERENCE, VIEW) and not (self._bounded or operator.is_view)
        self._pooled = {
            name: info
            for name, info in self.planned.outputs.items()
            if fills_out and info.total_size >= SMALLEST_POOLED and info.encoding is not Encoding.HEX
        }
        self._best_seconds = math.inf
        tensors = [*self.planned.resolution.inputs.values(), *self.planned.outputs.values()]
        self._working_bytes = sum(info.total_size for info in tensors)
        """The outputs, and a packed or converted copy of each input."""
        if self.planned.kernel == REFERENCE:
            self._working_bytes += _REFERENCE_BYTES_A_VALUE * sum(info.size for info in tensors)

    @property
    def is_tiny(self) -> bool:
        """Whether it is known to compile nothing and to end at once. On a device it may have to wait its turn."""
        quick = self._best_seconds < _MOST_INLINE_SECONDS and self.planned.work <= _MOST_INLINE_WORK
        return quick and self._working_bytes < UNCOUNTED_BYTES and not self.planned.kernel.startswith("opencl")

    def run(self, payloads: Arrays, pool: BufferPool, workroom: Workroom) -> tuple[Outputs, Headers]:
        return workroom.run(self._working_bytes, lambda: self._run(payloads, pool))

    def _run(self, payloads: Arrays, pool: BufferPool) -> tuple[Outputs, Headers]:
        started = perf_counter()
        out: Arrays = {
            name: np.ndarray(storage.payload_shape(info), info.dtype.numpy, pool.lend(info.total_size))
            for name, info in self._pooled.items()
        }
        arrays = self.planned.run(self._carried | payloads, out)
        if not self._bounded:
            self._best_seconds = min(self._best_seconds, perf_counter() - started)
            return Outputs(arrays, self.planned.outputs), self._headers
        infos = {name: self.planned.outputs[name].replace(shape=array.shape) for name, array in arrays.items()}
        return Outputs(arrays, infos), compute_headers(self.planned.kernel, infos, self.planned.warnings)
