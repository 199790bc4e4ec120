"""Discrete Fourier transforms. A complex tensor has a last axis of 2: real, imaginary."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opwright.core.dtypes import FLOATS, Array, DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Ints, OneInt
from opwright.core.symbols import applied
from opwright.numerics.bounds import Bands
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import INPUT, Arrays, Example, Infos, Node, Operator, P, Part, Region, value_port
from opwright.ops.contract.parts import following
from opwright.ops.movement.base import check_length, check_rank, distinct_axes
from opwright.ops.registry import register


class FourierParams(Params):
    inverse: bool = False
    """The forward transform is unscaled; the inverse divides by the length."""
    onesided: bool = False
    """Forward: from a real signal to its first length // 2 + 1 frequencies. Inverse: back, with a last axis of 1."""
    last_axis_holds_parts: bool | None = None
    """Whether the input's last axis is (real) or (real, imaginary). Left out: whether its size is 1 or 2."""


class FftParams(FourierParams):
    axis: OneInt | None = None
    """An axis of the input as it is given. Left out, the last one of the signal."""
    length: OneInt | None = None
    """The signal is cut or padded with zeros to this. Left out, its own."""


class Fft2dParams(FourierParams):
    axes: Ints | None = None
    """Two axes of the input as it is given. Left out, the last two of the signal. onesided halves the second."""
    lengths: Ints | None = None
    """The signal is cut or padded with zeros to these. Left out, its own."""


def _resolve(
    rules: Rules, params: FourierParams, count: int, axes: Sequence[int] | None, lengths: Sequence[int] | None
) -> tuple[bool, tuple[int, ...], tuple[int, ...], Infos]:
    """Whether the input has an axis of parts, the axes and lengths, and the output."""
    source = rules.inputs["input"]
    axis_name, length_name = ("axis", "length") if count == 1 else ("axes", "lengths")
    rules.dtype("input", FLOATS)
    could = source.rank > count and source.shape[-1] in (1, 2)
    parted = could if params.last_axis_holds_parts is None else params.last_axis_holds_parts
    message = f"input {list(source.shape)} needs {count} signal axes" + " and a last axis of 1 or 2" * parted
    rules.require(could if parted else source.rank >= count, "signal_shape", "inputs.input.shape", message)
    for name, values in ((axis_name, axes), (length_name, lengths)):
        check_length(rules, name, range(count) if values is None else values, count, "transformed axes")
    rules.stop_if_broken()
    shape = list(source.shape[: source.rank - parted])
    check_rank(rules, len(shape) + 1, "inputs.input.shape")
    if axes and count == 1:
        rules.axis("axis", axes[0], source.rank)
    axes = distinct_axes(rules, axes or range(len(shape) - count, len(shape)), source.rank)
    message = f"axis {len(shape)} of input holds the real and imaginary parts; the signal's last axis is -2"
    rules.require(len(shape) not in axes, "signal_axis", f"params.{axis_name}", message)
    message = "a onesided forward transform needs a real input"
    halves_complex = params.onesided and not params.inverse and parted and source.shape[-1] == 2
    rules.require(not halves_complex, "onesided_real", "params.onesided", message)
    rules.stop_if_broken()

    to_real = params.onesided and params.inverse
    own = [2 * (shape[axis] - 1) if to_real and axis == axes[-1] else shape[axis] for axis in axes]
    lengths = tuple(lengths or own)
    for axis, length in zip(axes, lengths):
        rules.at_least(length_name, length, 1)
        shape[axis] = length
    if params.onesided and not params.inverse:
        shape[axes[-1]] = lengths[-1] // 2 + 1
    return parted, axes, lengths, {"output": source.replace(shape=(*shape, 1 if to_real else 2), layout=None)}


def _transform(node: Node[Any], inputs: Arrays, axes: Sequence[int], lengths: Sequence[int]) -> Arrays:
    params: FourierParams = node.params
    if not node.input.size:
        return {"output": np.zeros(node.output.shape, node.output.dtype.numpy)}
    signal: Array = inputs["input"].astype(np.float64, order="C")
    if params.last_axis_holds_parts:
        signal = (signal.view(np.complex128) if signal.shape[-1] == 2 else signal)[..., 0]
    # Cutting first keeps a long axis from being multiplied by another's padding.
    for axis, length in zip(axes, lengths):
        signal = signal[(slice(None),) * axis + (slice(length),)]
    if params.onesided and params.inverse:
        parts = np.fft.irfftn(signal, lengths, axes)[..., None]
    else:
        function = np.fft.rfftn if params.onesided else np.fft.ifftn if params.inverse else np.fft.fftn
        result = function(signal, lengths, axes)
        parts = np.stack([result.real, result.imag], -1)
    return {"output": round_to_float(parts, node.output.dtype)}


class _Fourier(Operator[P]):
    def work(self, node: Node[P]) -> int:
        return node.input.size + 4 * node.output.size * applied(int.bit_length, node.output.size)

    def error_bound(self, node: Node[P], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 64)

    def part(self, node: Node[P], region: Region) -> Part | None:
        params: Any = node.params
        whole = (params.axis,) if isinstance(params, FftParams) else params.axes
        return following(
            node, region, {axis: {"input": axis} for axis in range(node.output.rank - 1) if axis not in whole}
        )


class Fft(_Fourier[FftParams]):
    """The Fourier transform along one axis, of any length. The output's last axis is (real, imaginary)."""

    name = "fft"
    acl_dtypes = (DType.FLOAT32,)
    aliases = ("FFT1D", "DFT", "rfft")
    params = FftParams
    inputs = (INPUT, value_port("axis"), value_port("length"))
    example = Example({}, {"input": {"shape": [3, 8, 2], "dtype": "float32"}})

    def infer(self, rules: Rules, params: FftParams) -> tuple[FftParams, Infos]:
        given = [None if value is None else (value,) for value in (params.axis, params.length)]
        parted, axes, lengths, outputs = _resolve(rules, params, 1, given[0], given[1])
        return params.replace(last_axis_holds_parts=parted, axis=axes[0], length=lengths[0]), outputs

    def reference(self, node: Node[FftParams], inputs: Arrays) -> Arrays:
        assert node.params.axis is not None and node.params.length
        return _transform(node, inputs, [node.params.axis], [node.params.length])

    def acl_refusals(self, node: Node[FftParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        length = node.params.length or 1
        if pow(2 * 3 * 5 * 7, length.bit_length(), length):
            yield "an FFT whose length has a prime factor above 7"


class Fft2d(_Fourier[Fft2dParams]):
    """The Fourier transform along two axes, of any lengths. The output's last axis is (real, imaginary)."""

    name = "fft2d"
    acl_dtypes = (DType.FLOAT32,)
    aliases = ("RFFT2D", "fft2")
    params = Fft2dParams
    inputs = (INPUT, value_port("lengths"))
    example = Example({}, {"input": {"shape": [4, 6, 2], "dtype": "float32"}})

    def infer(self, rules: Rules, params: Fft2dParams) -> tuple[Fft2dParams, Infos]:
        parted, axes, lengths, outputs = _resolve(rules, params, 2, params.axes, params.lengths)
        return params.replace(last_axis_holds_parts=parted, axes=axes, lengths=lengths), outputs

    def reference(self, node: Node[Fft2dParams], inputs: Arrays) -> Arrays:
        assert node.params.axes and node.params.lengths
        return _transform(node, inputs, node.params.axes, node.params.lengths)


register("fourier", Fft(), Fft2d())
