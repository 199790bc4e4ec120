"""ONNX's node tests: which of them count, and how one is judged."""

import functools
import warnings
from collections import namedtuple

import numpy as np
from onnx import TensorProto, numpy_helper

import opwright

Outcome = namedtuple("Outcome", "name counted verdict detail")

_LEFT_OUT = ("training", "bernoulli", "image_decoder", "tfidf", "_sce_", "_nllloss_")
_NOISY_ZEROS = (
    "Where the exact answer is 0, it expects float32 noise of about 2e-7, and allows 1e-7. ONNX Runtime misses it too."
)
MISSES = {
    "test_dft_inverse": _NOISY_ZEROS,
    "test_dft_inverse_opset19": _NOISY_ZEROS,
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "It counts the cells that `ceil_mode` adds beyond the declared padding in the divisor. We do not, "
        "and neither does ONNX Runtime."
    ),
    "test_attention_4d_causal_fp16_expanded": (
        "2 of 192 values are two float16 steps off: its Softmax and ours round 14 values differently."
    ),
}


@functools.cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        # Bernoulli's tests expect one particular draw of NumPy's generator.
        return [case for case in collect_testcases() if "bernoulli" not in case.name]


def _holds_real_numbers(value):
    excluded = (TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128)
    return value.type.HasField("tensor_type") and value.type.tensor_type.elem_type not in excluded


def is_counted(case):
    graph = case.model.graph
    return (
        not any(word in case.name for word in _LEFT_OUT)
        and all(node.domain in ("", "ai.onnx") for node in graph.node)
        and all(map(_holds_real_numbers, (*graph.input, *graph.output)))
    )


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def run(case):
    """Returns None if the answers are right, or the description of an UNSUPPORTED Status. Anything else raises."""
    try:
        prepared = opwright.onnx_backend.prepare(case.model)
        for inputs, outputs in case.data_sets:
            results = prepared.run([_array(value) for value in inputs])
            for actual, expected in zip(results, map(_array, outputs), strict=True):
                _compare(actual, expected, case)
    except opwright.OpwrightError as error:
        if error.status.code != "UNSUPPORTED":
            raise
        return error.status.description
    return None


def _compare(actual, expected, case):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    # The tolerances of ONNX's own runner, which allows bfloat16 two units in the last place.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, case.atol)


def outcome(case):
    try:
        refusal = run(case)
    except (AssertionError, opwright.OpwrightError) as error:
        return Outcome(case.name, is_counted(case), "wrong", str(error)[:500])
    return Outcome(case.name, is_counted(case), "unsupported" if refusal else "right", refusal)


def outcomes():
    return [outcome(case) for case in cases()]
