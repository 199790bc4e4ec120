"""Quantised forms of ONNX models, made by ONNX Runtime's quantiser, and ways to spoil them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from support.prerequisites import oracle


def quantized(source: Path, target: Path, samples: Sequence[dict[str, Any]], form: str = "QDQ", **options: Any) -> Path:
    """`form` is QDQ, QOperator or dynamic."""
    quantization = oracle("onnxruntime.quantization")
    logging.disable(logging.WARNING)
    try:
        if form == "dynamic":
            quantization.quantize_dynamic(source, target, **options)
            return target
        remaining = iter(samples)
        reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(remaining, None)})
        quantization.quantize_static(source, target, reader(), quantization.QuantFormat[form], **options)
        return target
    finally:
        logging.disable(logging.NOTSET)


def with_spoiled_scale(path: Path, scale: str, factor: float) -> bytes:
    model = onnx.load(path)
    [tensor] = [it for it in model.graph.initializer if it.name == scale]
    values = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array((values * factor).astype(values.dtype), scale))
    return bytes(model.SerializeToString())
