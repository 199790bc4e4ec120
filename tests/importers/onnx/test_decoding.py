"""A decoder's cache, updated where it lies."""

import numpy as np
import pytest

import opwright
from tests.importers.onnx.building import model_over, normal, session_of

ATTENTION = """
    y, y1, y2 = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2>
        (x, x, x, keys, values, last, total)
"""


def step_inputs(step):
    return {"x": normal(1, 1, 16, seed=step), "last": np.int32([step]), "total": np.array(6, np.int32)}


def empty_cache():
    return {name: np.zeros((1, 2, 6, 8), np.float32) for name in ("keys", "values")}


def test_a_cache_is_updated_in_place_and_only_its_new_token_is_written():
    cache, copied = empty_cache(), empty_cache()
    proto = model_over(ATTENTION, step_inputs(0) | cache, 21, {})
    model, session = opwright.load_model(proto.SerializeToString()), session_of(proto, False)
    cache["keys"][:, :, 5] = np.nan
    for step in range(5):
        wanted, copied["keys"], copied["values"] = session.run(None, step_inputs(step) | copied)
        results = model.run(step_inputs(step) | cache, out={"y1": cache["keys"], "y2": cache["values"]})
        np.testing.assert_allclose(results["y"], wanted, 1e-5, 1e-6)
    np.testing.assert_array_equal(cache["values"], copied["values"])
    assert np.isnan(cache["keys"][:, :, 5]).all()


@pytest.mark.parametrize(("more", "out"), [("", {"y1": "values"}), ("  y3 = Neg(keys)", {"y1": "keys"})])
def test_an_input_that_is_still_needed_is_not_overwritten(more, out):
    inputs = step_inputs(1) | empty_cache()
    model = opwright.load_model(model_over(ATTENTION + more, inputs, 21, {}).SerializeToString())
    with pytest.raises(opwright.OpwrightError, match="shares memory"):
        model.run(inputs, out={name: inputs[given] for name, given in out.items()})
