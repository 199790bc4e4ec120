"""Matches the arrays that a caller brings to a graph's inputs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.schema import quote, suggest
from opwright.core.status import OpwrightError, parse, refusal
from opwright.core.tensor import TensorInfo
from opwright.files import storage
from opwright.files.element_types import holds_bits, payload_dtype
from opwright.graph.form import Graph, GraphInput
from opwright.graph.trace import Problems
from opwright.numerics.rounding import round_to_float
from opwright.runtime.copying import contiguous
from opwright.runtime.signatures import with_shape


class MatchedInput(NamedTuple):
    name: str
    """The graph's own, where the caller used a second name."""
    info: TensorInfo
    convert: Callable[[Array], Array]
    """Makes any array of the same shape, type and memory order into the tensor that kernels read."""


def input_name(graph: Graph, name: str) -> str:
    """The graph's own name for an input that may be called by its second name."""
    return name if name in graph.inputs else graph.input_aliases.get(name, name)


def match_inputs(graph: Graph, arrays: Mapping[str, Array]) -> dict[str, MatchedInput]:
    """By the caller's names."""
    problems, matched, given = Problems(), {}, dict[str, str]()
    for name, array in arrays.items():
        own, field = input_name(graph, name), f"inputs.{str(name)[:200]}"
        try:
            if own not in graph.inputs:
                hint = suggest(str(name), [*graph.inputs, *graph.input_aliases])
                raise refusal("unknown_input", field, f"there is no input {quote(name)}{hint}")
            if given.setdefault(own, name) != name:
                raise refusal("repeated_input", field, f"{quote(name)} and {quote(given[own])} name the same input")
            matched[name] = MatchedInput(own, *_match(name, graph.inputs[own], array))
        except OpwrightError as error:
            problems.add(error)
    for name in graph.inputs:
        if name not in given and name not in graph.constants:
            problems.add(refusal("missing_input", f"inputs.{name}", f"the input {quote(name)} is missing"))
    problems.raise_if_any()
    return matched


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


def _may_convert(given: DType, wanted: TensorInfo) -> bool:
    """Integers are then checked value by value. Floats only widen, so that no run depends on lucky digits."""
    if wanted.quantization:
        # Numbers of the same width, or floats, are more likely on another scale than the same stored values.
        return given.is_integer and given.itemsize > wanted.dtype.itemsize
    if given.is_float:
        return wanted.dtype in (DType.FLOAT32, DType.FLOAT64) and given.itemsize < wanted.dtype.itemsize
    return True


def _match(name: str, declared: GraphInput, array: Array) -> tuple[TensorInfo, Callable[[Array], Array]]:
    field, wanted = f"inputs.{name}", declared.info
    if array.dtype == wanted.dtype.numpy and not wanted.quantization and _fitted(declared, array.shape) == array.shape:
        return with_shape(wanted, array.shape), contiguous
    bits = holds_bits(array.dtype, wanted.dtype)
    dtype = payload_dtype(array.dtype, wanted.dtype if bits else None, field)
    if dtype is not wanted.dtype and dtype not in declared.rounds and not _may_convert(dtype, wanted):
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
        return info, contiguous
    return info, partial(_converted, name, TensorInfo(shape=shape, dtype=dtype), info.dtype, reverse)


def _converted(name: str, stored: TensorInfo, dtype: DType, reverse: bool, array: Array) -> Array:
    tensor = storage.tensor_in(array.T if reverse else array, stored, f"inputs.{name}")
    if dtype is stored.dtype:
        return contiguous(tensor)
    if stored.dtype.is_float:
        return contiguous(round_to_float(tensor, dtype))
    # ml_dtypes has no casts between some of its own types.
    tensor = tensor.astype(np.int8) if stored.dtype.is_narrow else tensor
    with np.errstate(all="ignore"):
        converted = tensor.astype(dtype.numpy)
        # Wrapping between signed and unsigned survives the way back, but not a look at the sign.
        lost = (converted.astype(tensor.dtype) != tensor) | ((converted < 0) != (tensor < 0))
        lost |= ~np.isfinite(converted)
    if lost.any():
        message = f"{quote(name)} must be {dtype}, but its data is {stored.dtype} and holds {tensor[lost].flat[0]}"
        raise refusal("dtype_matches", f"inputs.{name}.dtype", f"{message}, which {dtype} cannot", dtype, stored.dtype)
    return contiguous(converted)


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
