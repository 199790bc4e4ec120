"""From a file's tensor to a TensorInfo and, for a constant, its values."""

from functools import partial

import numpy as np

from opwright.core.dtypes import WIDE_TYPES, Array, DType
from opwright.core.status import parse, refusal
from opwright.core.tensor import TensorInfo
from opwright.files.npy import native
from opwright.graph.builder import Builder
from opwright.graph.form import Constant, Tensor
from opwright.importers.tflite.reading import refusing_damage, unsupported
from opwright.importers.tflite.records import FileTensor
from opwright.importers.tflite.sparsity import densified

NEGLIGIBLE_SCALE = float(np.finfo(np.float32).tiny)
"""Stands for a scale of 0, which a pruned channel has. Every multiplier made from it is 0, as LiteRT's is."""
COMPLEX = "complex64"
"""Such a tensor is float32 here, with a last axis for its two parts."""
PACKED_BITS = {"int4": 4, "int2": 2}
"""Constants of these types stay packed in the graph, and builtins see them as int8."""


def tensor_info(tensor: FileTensor, field: str) -> TensorInfo:
    if tensor.unread:
        raise unsupported(f"its field {', '.join(tensor.unread)} is not supported", field)
    if tensor.type == COMPLEX:
        return parse(TensorInfo, {"shape": (*tensor.shape, 2), "dtype": DType.FLOAT32}, field)
    is_packed = tensor.type in PACKED_BITS and tensor.data is not None and not tensor.sparsity
    if not (is_packed or tensor.type in WIDE_TYPES):
        raise unsupported(f"it is {tensor.type}, which is not supported", field)
    dtype = DType.INT8 if is_packed else DType(tensor.type)
    fields: dict[str, object] = {"shape": tensor.shape, "dtype": dtype}
    # Converters write a single scale of 0 for a tensor that is not quantised.
    if dtype.is_integer and tensor.scales not in ((), (0,)):
        points = tensor.zero_points if len(set(tensor.zero_points)) > 1 else tensor.zero_points[:1] or (0,)
        # Older converters give a depthwise bias the axis of its weights.
        axis = None if len(tensor.scales) == 1 else tensor.axis if len(tensor.shape) > 1 else 0
        scales = [scale or NEGLIGIBLE_SCALE for scale in tensor.scales]
        fields["quantization"] = {"scale": scales, "zero_point": points, "axis": axis}
    return parse(TensorInfo, fields, field)


def constant_of(tensor: FileTensor, info: TensorInfo, field: str) -> Constant:
    data = np.empty(0, np.uint8) if tensor.data is None else tensor.data
    if tensor.sparsity:
        with refusing_damage("its sparse form", field):
            data = densified(data.view(info.dtype.numpy), tensor.sparsity, info.shape).reshape(-1).view(np.uint8)
    bits = PACKED_BITS.get(tensor.type)
    if data.size != (nbytes := -(-info.size * bits // 8) if bits else info.nbytes):
        message = f"it has {data.size} bytes, but {tensor.type} {list(tensor.shape)} takes {nbytes}"
        raise refusal("weight_shape", field, message, nbytes, data.size)
    if bits:
        return Constant.of(data)
    return Constant(info, _without_pruned_channels(native(data.view(info.dtype.numpy)).reshape(info.shape), info))


def _without_pruned_channels(values: Array, info: TensorInfo) -> Array:
    if not info.quantization or NEGLIGIBLE_SCALE not in info.quantization.scale:
        return values
    scales, zero_points = info.quantization.along(values.ndim)
    return np.where(scales == NEGLIGIBLE_SCALE, zero_points.astype(values.dtype), values)


def signed_fields(data: Array, bits: int, shape: tuple[int, ...]) -> Array:
    """Bytes as int8 values of this shape, from the lowest field of each byte up."""
    fields = (data.view(np.int8)[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.int8)) >> (8 - bits)
    return np.asarray(fields.ravel()[: int(np.prod(shape))].reshape(shape))


def _unpack(bits: int, info: TensorInfo, data: Array) -> Array:
    return _without_pruned_channels(signed_fields(data, bits, info.shape), info)


def unpacked(builder: Builder, packed: Tensor, bits: int, info: TensorInfo) -> Tensor:
    """It takes no memory unless something reads it."""
    return builder.derived("unpacked", info, partial(_unpack, bits, info), packed)
