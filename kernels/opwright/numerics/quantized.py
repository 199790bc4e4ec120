"""What operators with quantised forms share: their arithmetic, and the rules for their inputs and outputs."""

from opwright.core.dtypes import FLOATS, DType
from opwright.core.rules import Rules
from opwright.core.schema import Choice
from opwright.core.tensor import Quantization, TensorInfo

QUANTIZED = (DType.UINT8, DType.INT8, DType.UINT16, DType.INT16)


class Arithmetic(Choice):
    """How a quantised result is reached: rounded once from the real answer, or by the steps of TFLite's reference
    kernels, which are mostly fixed point."""

    EXACT = "exact"
    TFLITE = "tflite"


def check_real(rules: Rules, port: str, plain: tuple[DType, ...] = FLOATS) -> bool:
    """An input is of one of the `plain` types, or has 8 or 16 bits and one scale."""
    quantization = rules.inputs[port].quantization
    one_scale = rules.whole_tensor_quantization(quantization, f"inputs.{port}")
    quantized = (*QUANTIZED, *(dtype for dtype in plain if dtype.is_narrow))
    return rules.dtype(port, quantized if quantization else plain) and one_scale


def requantized(rules: Rules, output: TensorInfo, port: str = "output") -> TensorInfo:
    """A quantised output with the scale and zero point that the caller stated, if any."""
    stated = rules.stated(port).quantization
    if output.quantization and stated and rules.whole_tensor_quantization(stated, f"outputs.{port}"):
        return output.replace(quantization=stated)
    return output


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
