"""Running sums along the middle axis of a tensor [outer, length, inner]. Floats are summed in float64."""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.loops import WIDENED, divided, for_range, inline_kernel
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType

SCANNED = (*WIDENED, DType.FLOAT64, DType.INT32, DType.INT64)
SCAN_LANES = 2 * LANES


class ScanArgs(NamedTuple):
    """An item is one vector of the inner axis, at one outer index."""

    source: Address
    target: Address
    length: int
    inner: int
    vectors: int
    reverse: bool
    exclusive: bool


@family(SCANNED, EITHER)
def running_sums(dtype: DType, contiguous: bool) -> KernelFunction:
    wide, lanes = DType.FLOAT64 if dtype.is_float else dtype, 1 if contiguous else SCAN_LANES

    def body(args: ScanArgs, begin: Any, end: Any) -> None:
        stride = vec.where(args.reverse, -args.inner, args.inner)

        def scan(item: Any) -> None:
            outer, vector = divided(item, args.vectors)
            start = (outer * args.length + vec.where(args.reverse, args.length - 1, 0)) * args.inner + vector * lanes
            part = None if contiguous else args.inner - vector * lanes

            def add(position: Any, before: Any) -> Any:
                at = start + position * stride
                after = before + vec.convert(vec.load(args.source + at, lanes, part), wide)
                vec.store(args.target + at, vec.convert(vec.where(args.exclusive, before, after), dtype), part)
                return after

            vec.fold(args.length, vec.constant(wide, 0, lanes), add)

        for_range(begin, end, scan)

    return inline_kernel(unpacker(ScanArgs, source=dtype, target=dtype), body)
