"""From a file's tensor to a TensorInfo and, for a constant, its values."""

import numpy as np

from opwright.core.dtypes import WIDE_TYPES, Array, DType
from opwright.core.status import parse, refusal
from opwright.core.tensor import Quantization, TensorInfo
from opwright.files.npy import native
from opwright.graph.form import Constant
from opwright.importers.tflite.reading import unsupported
from opwright.importers.tflite.records import FileTensor

NEGLIGIBLE_SCALE = float(np.finfo(np.float32).tiny)
"""Stands for a scale of 0, which a pruned channel has. Every multiplier made from it is 0, as LiteRT's is."""


def tensor_info(tensor: FileTensor, field: str) -> TensorInfo:
    if tensor.unread:
        raise unsupported(f"its field {', '.join(tensor.unread)} is not supported", field)
    if tensor.sparsity or tensor.type not in WIDE_TYPES:
        raise unsupported(f"it is {'sparse' if tensor.sparsity else tensor.type}, which is not supported", field)
    fields: dict[str, object] = {"shape": tensor.shape, "dtype": tensor.type}
    # Converters write a single scale of 0 for a tensor that is not quantised.
    if DType(tensor.type).is_integer and tensor.scales not in ((), (0,)):
        points = tensor.zero_points if len(set(tensor.zero_points)) > 1 else tensor.zero_points[:1] or (0,)
        # Older converters give a depthwise bias the axis of its weights.
        axis = None if len(tensor.scales) == 1 else tensor.axis if len(tensor.shape) > 1 else 0
        scales = [scale or NEGLIGIBLE_SCALE for scale in tensor.scales]
        fields["quantization"] = {"scale": scales, "zero_point": points, "axis": axis}
    return parse(TensorInfo, fields, field)


def constant_of(tensor: FileTensor, info: TensorInfo, field: str) -> Constant:
    data = np.empty(0, np.uint8) if tensor.data is None else tensor.data
    if data.size != info.nbytes:
        message = f"it has {data.size} bytes, but {info.dtype} {list(info.shape)} takes {info.nbytes}"
        raise refusal("weight_shape", field, message, info.nbytes, data.size)
    values = native(data.view(info.dtype.numpy)).reshape(info.shape)
    if info.quantization and 0 in tensor.scales:
        values = _without_pruned_channels(values, info.quantization)
    return Constant(info, values)


def _without_pruned_channels(values: Array, quantization: Quantization) -> Array:
    scales, zero_points = quantization.along(values.ndim)
    return np.where(scales == NEGLIGIBLE_SCALE, zero_points.astype(values.dtype), values)
