"""Products of narrow types that need a particular instruction to be fast, each with a portable form beside it."""

from functools import reduce

from opwright.backends.cpu import target
from opwright.backends.cpu.vector.arithmetic import F32, bitcast, convert, fma
from opwright.backends.cpu.vector.lanes import join, pick, split
from opwright.backends.cpu.vector.values import Value, call_llvm, cast, constant, element_type, shuffled
from opwright.core.dtypes import DType

I32, I64 = DType.INT32, DType.INT64

QUAD_INPUT = DType.INT8 if target.ARM else DType.UINT8
"""The type of `dot_quads`' first factor: SDOT takes signed bytes, and VNNI unsigned ones."""


def _portable(sums: Value, a: Value, b: Value) -> Value:
    assert a.lanes and sums.lanes
    products, ways = cast(a, I32) * cast(b, I32), a.lanes // sums.lanes
    for way in range(ways):
        sums += pick(products, range(way, a.lanes, ways))
    return sums


def _by_register(sums: Value, a: Value, b: Value) -> list[tuple[Value, ...]]:
    return list(zip(*(split(value, target.LANES) for value in (sums, a, b))))


def dot_pairs(sums: Value, a: Value, b: Value) -> Value:
    """To each int32 of `sums`, adds the products of the two int16 in the same word of `a` and `b`."""
    if not target.X86:
        return _portable(sums, bitcast(a, DType.INT16), bitcast(b, DType.INT16))
    name = {16: "avx512.pmaddw.d.512", 8: "avx2.pmadd.wd", 4: "sse2.pmadd.wd"}[target.LANES]
    parts = []
    for total, x, y in _by_register(sums, a, b):
        factors = (bitcast(value, DType.INT16).ir for value in (x, y))
        parts.append(total + total.holding(call_llvm(f"llvm.x86.{name}", element_type(I32, target.LANES), *factors)))
    return join(parts)


def dot_quads(sums: Value, a: Value, b: Value) -> Value:
    """The same for four bytes in a word: QUAD_INPUT in `a`, and int8 in `b`. Nothing saturates."""
    if not (target.VNNI or target.SDOT):
        return _portable(sums, bitcast(a, QUAD_INPUT), bitcast(b, DType.INT8))
    name = "aarch64.neon.sdot.v4i32.v16i8" if target.SDOT else f"x86.avx512.vpdpbusd.{32 * target.LANES}"
    parts = []
    for total, x, y in _by_register(sums, a, b):
        factors = (bitcast(value, DType.INT8).ir for value in (x, y))
        parts.append(total.holding(call_llvm(f"llvm.{name}", total.ir.type, total.ir, *factors)))
    return join(parts)


def dot_nibbles(sums: Value, packed: Value, lows: Value, highs: Value) -> Value:
    """To each int32 of `sums`, adds the eight unsigned fields in that word of one register of bytes, times int8.

    `lows` has the factor of each byte's low field, and `highs` that of its high one.
    """
    pairs = [(packed & 15, lows), (packed >> 4, highs)]
    if target.VNNI or not target.AVX2:
        return reduce(lambda total, pair: dot_quads(total, bitcast(pair[0], I32), bitcast(pair[1], I32)), pairs, sums)
    # Four such products are far from saturating an int16.
    name = "llvm.x86.avx512.pmaddubs.w.512" if target.AVX512 else "llvm.x86.avx2.pmadd.ub.sw"
    kind = element_type(DType.INT16, 2 * target.LANES)
    low, high = (Value(DType.INT16, 2 * target.LANES, call_llvm(name, kind, a.ir, b.ir)) for a, b in pairs)
    return dot_pairs(sums, bitcast(low + high, I32), constant(I32, 0x10001, target.LANES))


def dot_bfloat16(sums: Value, a: Value, b: Value) -> Value:
    """The same for float32 sums and two bfloat16 in a word. The instructions take subnormal numbers as zero,
    and Arm's rounds its sums to odd."""
    x, y = bitcast(a, I32), bitcast(b, I32)
    if not target.BFLOAT16_DOT:
        sums = fma(bitcast(x << 16, F32), bitcast(y << 16, F32), sums)
        return fma(bitcast(x & -0x10000, F32), bitcast(y & -0x10000, F32), sums)
    # llvmlite has no bfloat16, but LLVM still takes the older forms on integers.
    if target.ARM:
        factors = (bitcast(value, DType.INT8).ir for value in (x, y))
        return sums.holding(call_llvm("llvm.aarch64.neon.bfdot.v4f32.v16i8", sums.ir.type, sums.ir, *factors))
    return sums.holding(call_llvm("llvm.x86.avx512bf16.dpbf16ps.512", sums.ir.type, sums.ir, x.ir, y.ir))


def as_bfloat16_factors(x: Value) -> Value:
    """Two registers of floats, rounded for `dot_bfloat16`. A subnormal number may become zero."""
    if not (target.BFLOAT16_DOT and target.X86) or x.dtype is DType.BFLOAT16:
        return convert(x, DType.BFLOAT16)
    low, high = split(convert(x, F32), target.LANES)
    kind = element_type(DType.BFLOAT16, x.lanes)
    return Value(DType.BFLOAT16, x.lanes, call_llvm("llvm.x86.avx512bf16.cvtne2ps2bf16.512", kind, high.ir, low.ir))


def high_half(a: Value, b: Value, addend: Value) -> Value:
    """The top 32 bits of a * b + addend, for int32 factors and an int64 addend."""
    assert a.lanes
    if not target.X86:
        return cast((cast(a, I64) * cast(b, I64) + addend) >> 32, I32)
    # x86 multiplies the even lanes in place, which is cheaper than widening them.
    x, y, lanes = bitcast(a, I64), bitcast(b, I64), a.lanes
    even = ((x << 32) >> 32) * ((y << 32) >> 32) + pick(addend, range(0, lanes, 2))
    odd = (x >> 32) * (y >> 32) + pick(addend, range(1, lanes, 2))
    return shuffled(bitcast(even, I32), bitcast(odd, I32), [lane + (lanes if lane % 2 else 1) for lane in range(lanes)])
