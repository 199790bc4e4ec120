"""The Fourier transform, and the parts of its complex numbers."""

from functools import partial

from opwright.graph.form import Tensor
from opwright.importers.tflite.context import NodeContext
from opwright.importers.tflite.reading import unsupported
from opwright.importers.tflite.registry import builtin
from opwright.importers.tflite.tensors import COMPLEX


@builtin("RFFT2D", takes=(COMPLEX,))
def _rfft2d(node: NodeContext) -> Tensor:
    params, (height, width) = {"onesided": True, "last_axis_holds_parts": False}, node.ints(1, 2)
    # Converters write a transform along one axis as one of a single row.
    if height == 1 and node[0].shape[-2:-1] == (1,):
        return node.inner("fft", {**params, "length": width}, input=node[0])
    return node.inner("fft2d", {**params, "lengths": (height, width)}, input=node[0])


def _parts(node: NodeContext) -> Tensor:
    if not node.is_complex(0):
        raise unsupported(f"its input must be {COMPLEX}", "inputs[0]")
    return node[0]


def _part(index: int, node: NodeContext) -> Tensor:
    return node.several("unstack", {"axis": -1}, input=_parts(node))[index]


builtin("REAL", takes=(COMPLEX,))(partial(_part, 0))
builtin("IMAG", takes=(COMPLEX,))(partial(_part, 1))


@builtin("COMPLEX_ABS", takes=(COMPLEX,))
def _complex_abs(node: NodeContext) -> Tensor:
    return node.inner("reduce", {"kind": "l2", "axes": [-1], "keep_dims": False}, input=_parts(node))
