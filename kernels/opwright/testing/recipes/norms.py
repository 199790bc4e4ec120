"""Cases for the normalisations of rows."""

from opwright.core.call import Convention
from opwright.core.dtypes import DType
from opwright.testing.recipes.draft import Draft, recipe
from opwright.testing.recipes.layers import free_shape
from opwright.testing.recipes.values import plain, put


@recipe("layer_norm", "rms_norm", "mean_stddev_norm")
def row_norm(draft: Draft) -> None:
    name, dtype = draft.operator.name, draft.dtype(options=(DType.FLOAT32, DType.FLOAT32, DType.FLOAT16))
    # ONNX's own axes for this one are those of a picture.
    shape = free_shape(
        draft, least_rank=4 if (name, draft.call.convention) == ("mean_stddev_norm", Convention.ONNX) else 2
    )
    draft.tensor("input", shape, dtype, quantization=draft.quantization(dtype))
    values, roll = plain(draft, "input"), draft.random.random() if dtype.is_float else 0
    if roll > 0.85:
        draft.aims.append("the mean is far from 0")
        values = values + (1000 if dtype is DType.FLOAT32 else 50)
    elif roll > 0.7:
        draft.aims.append("squares overflow float16")
        values = values * 400
    elif roll > 0.55:
        draft.aims.append("values are so small that epsilon counts")
        values = values * 2e-3
    put(draft, "input", values)
    ports = {"layer_norm": ("gamma", "beta"), "rms_norm": ("gamma",)}.get(name, ())
    first = min(axis % len(shape) for axis in draft.given.get("axes") or [-1])
    for port in ports:
        draft.tensor(port, shape[first:], dtype if dtype.is_float else DType.FLOAT32)
        put(draft, port, plain(draft, port, 0.5) + (port == "gamma"))
