"""Matches the arrays that a caller brings to a graph's inputs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from opwright.core.dtypes import Array, DType
from opwright.core.schema import quote, suggest
from opwright.core.status import OpwrightError, parse, refusal
from opwright.core.tensor import TensorInfo
from opwright.files import storage
from opwright.graph.form import Graph, GraphInput
from opwright.graph.trace import Problems
from opwright.numerics.rounding import round_to_float
from opwright.runtime.copying import contiguous


class MatchedInput(NamedTuple):
    info: TensorInfo
    convert: Callable[[Array], Array]
    """Makes any array of the same shape, type and memory order into the tensor that kernels read."""


def match_inputs(graph: Graph, arrays: Mapping[str, Array]) -> dict[str, MatchedInput]:
    problems, feeds = Problems(), {}
    for name, array in arrays.items():
        try:
            if name not in graph.inputs:
                message = f"there is no input {quote(name)}{suggest(str(name), graph.inputs)}"
                raise refusal("unknown_input", f"inputs.{str(name)[:200]}", message)
            feeds[name] = _feed(name, graph.inputs[name], array)
        except OpwrightError as error:
            problems.add(error)
    for name in graph.inputs:
        if name not in arrays and name not in graph.constants:
            problems.add(refusal("missing_input", f"inputs.{name}", f"the input {quote(name)} is missing"))
    problems.raise_if_any()
    return feeds


def _fitted(declared: GraphInput, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape with outer 1s added or removed, if it is one that the input takes."""
    if declared.any_rank:
        return shape
    extra = len(shape) - declared.info.rank
    if any(size != 1 for size in shape[: max(extra, 0)]):
        return None
    shape = (1,) * -extra + shape[max(extra, 0) :]
    fits = all(axis in declared.free or size == declared.info.shape[axis] for axis, size in enumerate(shape))
    return shape if fits else None


def _feed(name: str, declared: GraphInput, array: Array) -> MatchedInput:
    field, wanted = f"inputs.{name}", declared.info
    bits = storage.holds_bits(array.dtype, wanted.dtype)
    dtype = storage.payload_dtype(array.dtype, wanted.dtype if bits else None, field)
    if dtype is not wanted.dtype and dtype not in declared.rounds:
        message = f"{quote(name)} must be {wanted.dtype}, but its data is {dtype}"
        raise refusal("dtype_matches", f"{field}.dtype", message, wanted.dtype, dtype)
    shape = _fitted(declared, array.shape)
    # ACL's loader reads a Fortran-ordered file as its bytes lie, with the shape reversed.
    reverse = shape is None and array.flags.fnc and wanted.layout is not None
    if reverse:
        shape = _fitted(declared, array.shape[::-1])
    if shape is None:
        raise _wrong_shape(name, declared, array.shape)
    info = parse(TensorInfo, {**wanted.stated(), "shape": shape}, field)
    if shape == array.shape and array.dtype == info.dtype.numpy and not reverse:
        return MatchedInput(info, contiguous)
    return MatchedInput(info, partial(_converted, TensorInfo(shape=shape, dtype=dtype), info.dtype, reverse, field))


def _converted(stored: TensorInfo, dtype: DType, reverse: bool, field: str, array: Array) -> Array:
    tensor = storage.tensor_in(array.T if reverse else array, stored, field)
    return contiguous(tensor if dtype is stored.dtype else round_to_float(tensor, dtype))


def _wrong_shape(name: str, declared: GraphInput, shape: tuple[int, ...]) -> OpwrightError:
    info = declared.info
    wanted = f"[{', '.join(declared.free.get(axis, str(size)) for axis, size in enumerate(info.shape))}]"
    message = f"{quote(name)} must have shape {wanted}{f' ({info.layout})' if info.layout else ''}, not {list(shape)}"
    if len(shape) >= 3:
        *outer, first, second, third = shape
        if _fitted(declared, (*outer, third, first, second)):
            message += ", which has its channels last"
        elif _fitted(declared, (*outer, second, third, first)):
            message += ", which has its channels first"
    return refusal("shape_matches", f"inputs.{name}.shape", message, wanted, list(shape))
