"""A decoder's cache, updated where it lies."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

import opwright
from opwright.graph import decoding
from tests.importers.onnx.building import model_of, model_over, normal, session_of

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


DECODER = """(float[b, n, 16] x, int64[b, t] mask, float[b, 2, p, 8] keys, float[b, 2, p, 8] values)
    => (float[b, n, 16] y, float[b, 2, t, 8] new_keys, float[b, 2, t, 8] new_values {outputs}) {{
    one = Constant <value_ints = [1]> ()  count = ReduceSum(mask, one)  less = Sub(count, one)
    last = Cast <to = 6> (less)  size = Shape <start = 1> (mask)  total = Cast <to = 6> (size)  v = Neg(x)
    y, new_keys, new_values = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2 {attributes}>
        (x, x, v, keys, values, last, total {more_inputs})
    {nodes}
}}"""


def decoder(outputs="", attributes="", more_inputs="", nodes=""):
    text = DECODER.format(outputs=outputs, attributes=attributes, more_inputs=more_inputs, nodes=nodes)
    angles = normal(400, 4)
    proto = model_of(text, 21, cos=np.cos(angles), sin=np.sin(angles))
    return opwright.load_model(proto.SerializeToString())


def step(model, before=None, tokens=1, seed=0, batch=1, mask=None):
    """The model's results, after checking them against a run that copies its caches."""
    empty = np.zeros((batch, 2, 0, 8), np.float32)
    past = {name: before[f"new_{name}"] if before else empty for name in ("keys", "values")}
    length = past["keys"].shape[2] + tokens
    mask = np.ones((batch, length), np.int64) if mask is None else np.array(mask)
    inputs = {"x": normal(batch, tokens, 16, seed=seed + length), "mask": mask} | past
    copies = {name: it.copy() for name, it in inputs.items()}
    results, expected = model.run(inputs), model.compute(copies).arrays
    assert results.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(results[name], array, 1e-5, 1e-6, strict=True)
    for name, array in copies.items():
        np.testing.assert_array_equal(inputs[name], array)
    return results


def is_shared(first, second):
    return all(np.shares_memory(first[name], second[name]) for name in ("new_keys", "new_values"))


@pytest.mark.parametrize(
    ("attributes", "more_inputs", "batch"),
    [("", "", 1), (", local_window_size = 5", "", 3), (", do_rotary = 1", ", cos, sin", 2)],
)
def test_a_cache_that_is_fed_back_grows_where_it_lies(attributes, more_inputs, batch, monkeypatch):
    monkeypatch.setattr(decoding, "aligned_empty", lambda shape, dtype: np.full(shape, np.nan, dtype))
    model = decoder(attributes=attributes, more_inputs=more_inputs)
    steps = [step(model, tokens=3, batch=batch)]
    for tokens in [1, 1, 2, 1, 40, 1, 78, 1, 1, 1, 17]:
        steps.append(step(model, steps[-1], tokens, batch=batch))
    # The prompt's cache is copied into a buffer, and that into a longer one after 128 tokens.
    moves = [after["new_keys"].shape[2] for before, after in pairwise(steps) if not is_shared(before, after)]
    assert moves == [4, 129]


def test_going_back_to_an_earlier_cache_leaves_the_later_ones_alone():
    model = decoder()
    common = step(model, step(model, tokens=3))
    first = step(model, common, seed=1)
    kept = first["new_keys"].copy()
    second = step(model, step(model, common, seed=2))
    np.testing.assert_array_equal(first["new_keys"], kept)
    assert is_shared(first, step(model, first)) and not is_shared(first, second)
    with pytest.raises(ValueError, match="read-only"):
        first["new_keys"][...] = 0


def test_threads_that_continue_one_cache_do_not_write_over_each_other():
    model = decoder()
    common = step(model, step(model, tokens=3))
    with ThreadPoolExecutor(4) as pool:
        branches = list(pool.map(lambda seed: step(model, common, seed=seed), range(8)))
    assert len({it["new_keys"][0, 0, -1, 0] for it in branches}) == 8


@pytest.mark.parametrize("mask", [[[1] * 6, [1, 1, 1, 0, 0, 0]], [[1] * 5] * 2, [[1] * 4] * 2])
def test_tokens_that_replace_cached_ones_are_not_written_into_the_callers_cache(mask):
    model = decoder()
    before = step(model, step(model, tokens=3, batch=2), batch=2)
    assert not is_shared(before, step(model, before, tokens=2, batch=2, mask=mask))


@pytest.mark.parametrize("node", ["extra = Shape(keys)", "extra = Shape(new_values)"])
def test_a_graph_that_looks_at_its_cache_sees_the_real_length(node):
    model = decoder(outputs=", int64[4] extra", nodes=node)
    assert step(model, step(model, step(model, tokens=3)))["extra"][2] == (4 if "(keys)" in node else 5)


def test_a_wrong_step_is_refused_in_the_callers_terms_and_the_cache_goes_on():
    model = decoder()
    before = step(model, step(model, tokens=3))
    with pytest.raises(opwright.OpwrightError, match="is 7, for 1 new tokens and a cache of 4"):
        step(model, before, mask=[[1] * 7])
    step(model, step(model, before))


def test_a_cache_is_freed_with_its_last_view():
    model = decoder()
    results = step(model, step(model, step(model, tokens=3)))
    memory = weakref.ref(results["new_values"].base)
    del results
    gc.collect()
    assert memory() is None
