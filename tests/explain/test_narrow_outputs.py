"""Outputs that were rounded to a narrower type than the call's, or packed in another order."""

import ml_dtypes
import numpy as np
import pytest

import opwright

rng = np.random.default_rng(0)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_an_output_in_sixteen_bits_is_named_as_rounded_only_if_it_is_right(half):
    a, b = rng.normal(size=(2, 16, 16)).astype(ml_dtypes.float8_e4m3fn)
    product = a.astype(np.float32) @ b.astype(np.float32)
    [cause] = opwright.explain("matmul", a=a, b=b, actual=product.astype(half)).causes
    assert (cause.kinds, cause.description) == (["dtype"], f"the result was rounded to {half.__name__}, not float32")
    product[3, 4] += 1
    assert opwright.explain("matmul", a=a, b=b, actual=product.astype(half), budget=0.5).verdict == "unexplained"


@pytest.mark.parametrize("length", [16, 17])
def test_another_packing_order_is_found_though_the_last_word_is_not_full(length):
    values = rng.integers(0, 16, (9, length)).astype(ml_dtypes.uint4)

    def packed(order):
        return {"backend": "reference", "outputs": {"output": {"packing": {"order": order, "word_dtype": "int32"}}}}

    words = opwright.compute("copy", packed("high_first"), input=values)
    cause = opwright.explain("copy", packed("low_first"), input=values, actual=words).causes[0]
    assert cause.changes == ["packing_order"]
    np.testing.assert_array_equal(opwright.compute("copy", cause.call, input=values), words)
