"""Stockham's fast Fourier transform in float64, along the middle axis of a tensor [outer, length, inner, parts].

A batch of lines lies in scratch as [length, lines], with the real and the imaginary parts apart. Each stage goes from
one such buffer to the other, and all its butterflies with one twiddle factor are neighbours, so they fill vectors.
"""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.loops import WIDENED, divided, for_range, for_vectors, inline_kernel, when
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType

F64 = DType.FLOAT64
FOURIER_LANES = LANES // 2
Complex = tuple[Any, Any]


class Signal(NamedTuple):
    """The lines on one side of the transform."""

    length: int
    parts: int


class FourierArgs(NamedTuple):
    """An item is a batch of lines."""

    source: Address
    target: Address
    scratch: Address
    roots: Address
    """[length, 2]: exp(-2 pi i k / length)."""
    radices: Address
    stages: int
    given: Signal
    wanted: Signal
    length: int
    inner: int
    lines: int
    batch: int
    mirrors: bool
    """Whether only the first half of a real signal's spectrum is given."""
    sign: float
    """-1 for the inverse, which is the forward transform between two conjugations."""
    factor: float


def _times(a: Complex, b: Complex) -> Complex:
    return vec.fma(a[0], b[0], -(a[1] * b[1])), vec.fma(a[0], b[1], a[1] * b[0])


def _butterfly(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


def _stage(args: FourierArgs, source: vec.Pointer, target: vec.Pointer, radix: Any, done: Any) -> None:
    """`done` is the product of the radices before this one."""
    plane, run, groups = args.length * args.batch, done * args.batch, args.length / (done * radix)

    def root(index: Any) -> Complex:
        return args.roots[2 * index], args.roots[2 * index + 1]

    def transform(group: Any, at: Any, part: Any) -> None:
        def read(term: Any) -> Complex:
            place = source + (group + term * groups) * run + at
            return vec.load(place, FOURIER_LANES, part), vec.load(place + plane, FOURIER_LANES, part)

        def write(term: Any, value: Complex) -> None:
            place = target + (group * radix + term) * run + at
            for offset, number in zip((0, plane), _times(value, root(group * term * done))):
                vec.store(place + offset, number, part)

        def of_four() -> None:
            (even, even_rest), (odd, odd_rest) = _butterfly(read(0), read(2)), _butterfly(read(1), read(3))
            (first, third), (second, fourth) = _butterfly(even, odd), _butterfly(even_rest, (odd_rest[1], -odd_rest[0]))
            for term, value in enumerate((first, second, third, fourth)):
                write(term, value)

        def by_definition(term: Any) -> None:
            def add(index: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
                real, imaginary, angle = state
                angle += term * groups * done
                angle = vec.where(angle >= args.length, angle - args.length, angle)
                product = _times(read(index + 1), root(angle))
                return real + product[0], imaginary + product[1], angle

            write(term, vec.fold(radix - 1, (*read(0), vec.constant(DType.INT64, 0)), add)[:2])

        vec.choose(radix == 4, of_four, lambda: for_range(0, radix, by_definition))

    for_range(0, groups, lambda group: for_vectors(run, FOURIER_LANES, lambda at, part: transform(group, at, part)))


def _line_in(args: FourierArgs, tensor: vec.Pointer, signal: Signal, line: Any) -> tuple[vec.Pointer, Any]:
    """Its first element, and the distance to the next."""
    outer, column = divided(line, args.inner)
    return tensor + (outer * signal.length * args.inner + column) * signal.parts, args.inner * signal.parts


def _load(args: FourierArgs, line: Any, buffer: vec.Pointer) -> None:
    (source, stride), plane = _line_in(args, args.source, args.given, line), args.length * args.batch
    count = vec.at_most(args.given.length, vec.where(args.mirrors, (args.length >> 1) + 1, args.length))

    def real_part(at: Any) -> None:
        buffer[at * args.batch] = vec.convert(source[at * stride], F64)

    def imaginary_part(at: Any) -> None:
        buffer[plane + at * args.batch] = vec.convert(source[at * stride + 1], F64) * args.sign

    def mirror(at: Any) -> None:
        place, image = at * args.batch, (args.length - at) * args.batch
        buffer[image], buffer[plane + image] = buffer[place], -buffer[plane + place]

    for_range(0, count, real_part)
    when(args.given.parts == 2, lambda: for_range(0, count, imaginary_part))
    when(args.mirrors, lambda: for_range(1, (args.length + 1) >> 1, mirror))


def _store(args: FourierArgs, line: Any, buffer: vec.Pointer) -> None:
    target, stride = _line_in(args, args.target, args.wanted, line)

    def store_part(part: Any) -> None:
        values, factor = buffer + part * args.length * args.batch, vec.where(part == 0, 1.0, args.sign) * args.factor

        def store(at: Any) -> None:
            # Adding 0 keeps a zero positive, so that the phase of a real number does not jump.
            target[at * stride + part] = vec.convert(values[at * args.batch] * factor + 0.0, target.dtype)

        for_range(0, args.wanted.length, store)

    for_range(0, args.wanted.parts, store_part)


@family((*WIDENED, F64), (*WIDENED, F64), where=lambda source, target: source is target or F64 in (source, target))
def fourier_lines(source: DType, target: DType) -> KernelFunction:
    def transform(args: FourierArgs, item: Any) -> None:
        first, size, zeros = item * args.batch, 2 * args.length * args.batch, vec.constant(F64, 0, FOURIER_LANES)
        count = vec.at_most(args.lines - first, args.batch)

        def next_stage(stage: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
            current, other, done = state
            _stage(args, current, other, args.radices[stage], done)
            return other, current, done * args.radices[stage]

        for_vectors(size, FOURIER_LANES, lambda at, part: vec.store(args.scratch + at, zeros, part))
        for_range(0, count, lambda line: _load(args, first + line, args.scratch + line))
        start = (args.scratch, args.scratch + size, vec.constant(DType.INT64, 1))
        spectra = vec.fold(args.stages, start, next_stage)[0]
        for_range(0, count, lambda line: _store(args, first + line, spectra + line))

    wide = dict.fromkeys(("scratch", "roots", "sign", "factor"), F64)
    unpack = unpacker(FourierArgs, source=source, target=target, radices=DType.INT64, **wide)
    return inline_kernel(unpack, lambda args, begin, end: for_range(begin, end, lambda item: transform(args, item)))
