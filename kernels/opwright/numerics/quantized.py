"""What operators with quantised forms share: their arithmetic, their tables and their outputs."""

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.rules import Rules
from opwright.core.schema import Choice
from opwright.core.tensor import Quantization, TensorInfo


class Arithmetic(Choice):
    """How a quantised result is reached: rounded once from the real answer, or by the steps of TFLite's reference
    kernels, which are mostly fixed point."""

    EXACT = "exact"
    TFLITE = "tflite"


def every_stored_value(dtype: DType) -> Array:
    """All values of an 8- or 16-bit type, ordered by their bits: the inputs of a lookup table."""
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype.numpy)


def quantized_output(
    rules: Rules, source: TensorInfo, usual: Quantization | None = None, *, fixed: bool = False
) -> TensorInfo:
    """An output like `source`. If that is an integer, its quantisation is the stated, the usual or the source's own."""
    if source.dtype.is_float:
        return source
    stated = rules.stated().quantization
    rules.whole_tensor_quantization(source.quantization, "inputs.input")
    rules.whole_tensor_quantization(stated, "outputs.output")
    return source.replace(quantization=usual if usual and fixed else stated or usual or source.quantization)
