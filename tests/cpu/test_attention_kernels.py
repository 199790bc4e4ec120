"""Attention, rotary embedding and the gated activations against their references, within the derived bounds."""

import itertools
import random
import tracemalloc

import numpy as np
import pytest

import opwright
from opwright.backends.cpu.kernels.attention.tiles import BLOCK_KEYS, TILE_QUERIES
from opwright.runtime.api import plan_call
from tests.cpu.harness import run_guarded
from tests.support import random_array, reference

KERNELS = {"attention_rows": (1, 2, 3), "attention_tiles": (TILE_QUERIES - 1, TILE_QUERIES, 2 * TILE_QUERIES + 1)}
every_kernel = pytest.mark.parametrize("kernel", KERNELS)
# What one rounding of the result leaves. The derived bound is far wider, since it holds for any order of summation.
RELATIVE = {"float32": 2e-5, "float16": 2**-10, "bfloat16": 2**-7}


def check(operator, call, kernel, **arrays):
    actual, wanted = run_guarded(operator, call, kernel, **arrays), reference(operator, call, **arrays)
    pairs = [(actual[name], wanted[name]) for name in wanted] if isinstance(wanted, dict) else [(actual, wanted)]
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours.astype("f8"), theirs.astype("f8"), RELATIVE.get(ours.dtype.name, 0), 1e-5)
    diagnosis = opwright.explain(operator, call, actual=actual, **arrays)
    assert diagnosis.verdict == "match", diagnosis.summary


def operands(numbers, queries, keys, dtype="float32", batch=1, heads=2, key_heads=1, depth=8, value_depth=8):
    return {
        "query": random_array(numbers, (batch, heads, queries, depth), dtype),
        "key": random_array(numbers, (batch, key_heads, keys, depth), dtype),
        "value": random_array(numbers, (batch, key_heads, keys, value_depth), dtype),
    }


def random_call(rng, queries, dtype, mask_dtype):
    numbers, batch, key_heads = np.random.default_rng(rng.getrandbits(32)), rng.choice([1, 2]), rng.choice([1, 2])
    heads, keys = key_heads * rng.choice([1, 3]), rng.choice([1, 5, 64, 65, BLOCK_KEYS, 2 * BLOCK_KEYS + 1])
    depths = {"depth": rng.choice([1, 7, 16, 33, 64]), "value_depth": rng.choice([1, 5, 16, 64, 83])}
    arrays = operands(numbers, queries, keys, dtype, batch, heads, key_heads, **depths)
    if rng.random() < 0.3:
        past = rng.randrange(min(keys, 9))
        for port in ("key", "value"):
            arrays[f"past_{port}"], arrays[port] = np.split(arrays[port], [past], 2)
    if rng.random() < 0.3:
        arrays["key_lengths"] = numbers.integers(0, keys + 1, batch, np.int32)
    if rng.random() < 0.2:
        arrays["sinks"] = random_array(numbers, [heads], dtype)
    if mask_dtype:
        shape = [rng.choice([1, size, size]) for size in (batch, heads, queries, keys)][rng.randrange(3) :]
        keeps = numbers.random(shape) < rng.choice([0.02, 0.7])
        added = np.where(keeps, numbers.standard_normal(shape), -np.inf)
        arrays["mask"] = keeps if mask_dtype == "bool" else added.astype(mask_dtype)
    params = {
        "causal": rng.random() < 0.5,
        "alignment": rng.choice(["top_left", "bottom_right"]),
        "diagonal": rng.choice([0, 0, -1, 70]),
        "window_left": rng.choice([None, None, 0, 17, 100]),
        "window_right": rng.choice([None, None, 0, 40]),
        "scale": rng.choice([None, None, -0.3]),
        "softcap": rng.choice([0, 0, 1.5]),
        "masked_rows": rng.choice(["zero", "nan", "uniform"]),
        "log_sum_exp": rng.random() < 0.5,
        "present": rng.random() < 0.2,
    }
    return {"params": params}, arrays


@every_kernel
@pytest.mark.parametrize(
    ("dtype", "mask"), [("float32", None), ("float32", "bool"), ("float16", "float16"), ("bfloat16", None)]
)
def test_every_option_over_odd_sizes(kernel, dtype, mask):
    rng = random.Random(f"{kernel} {dtype} {mask}")
    for queries in KERNELS[kernel] * 10:
        call, arrays = random_call(rng, queries, dtype, mask)
        check("attention", call, kernel, **arrays)


@every_kernel
def test_hidden_keys_may_hold_anything(kernel):
    queries = KERNELS[kernel][-1]
    arrays = operands(np.random.default_rng(0), queries, queries + 3) | {"mask": np.arange(queries + 3) != 1}
    call = {"params": {"causal": True}}
    clean = run_guarded("attention", call, kernel, **arrays)
    for port, (key, garbage) in itertools.product(("key", "value"), ((1, np.nan), (queries - 1, np.inf))):
        arrays[port][:, :, key] = garbage
    spoilt = run_guarded("attention", call, kernel, **arrays)
    np.testing.assert_allclose(spoilt[:, :, :-1], clean[:, :, :-1], atol=1e-6)
    assert np.isnan(spoilt[:, :, -1]).all()


@every_kernel
def test_scores_far_beyond_the_range_of_exp(kernel):
    arrays = operands(np.random.default_rng(1), KERNELS[kernel][-1], 300, depth=1)
    arrays["key"] = np.sort(np.rint(arrays["key"] * 1e4), 2)
    arrays["query"] = np.sign(arrays["query"])
    check("attention", {}, kernel, **arrays)


@pytest.mark.parametrize(("dtype", "value_dtype"), [("float8_e4m3fn", "float8_e5m2"), ("float16", "float32")])
def test_mixed_and_8_bit_types(dtype, value_dtype):
    numbers = np.random.default_rng(2)
    arrays = operands(numbers, 3, 20, dtype) | {"value": operands(numbers, 3, 20, value_dtype)["value"]}
    check("attention", {}, "attention_rows", **arrays)


def test_memory_does_not_grow_with_the_square_of_the_tokens():
    arrays = operands(np.random.default_rng(3), 4096, 4096, heads=1)
    planned, _ = plan_call("attention", {"params": {"causal": True}}, arrays)
    assert planned.kernel == "attention_tiles"
    opwright.compute("attention", {"params": {"causal": True}}, **operands(np.random.default_rng(3), 99, 99))
    tracemalloc.start()
    opwright.compute("attention", {"params": {"causal": True}}, **arrays)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4096**2 // 4


def test_lengths_and_positions_out_of_range_are_refused():
    arrays, table = operands(np.random.default_rng(4), 1, 5), np.ones((5, 4), np.float32)
    with pytest.raises(opwright.OpwrightError, match="key_lengths holds 6"):
        opwright.compute("attention", {}, **arrays, key_lengths=np.array([6]))
    with pytest.raises(opwright.OpwrightError, match="position_ids holds -1"):
        opwright.compute(
            "rotary_embedding", {}, input=arrays["query"], cos=table, sin=table, position_ids=np.array([-1])
        )


@pytest.mark.parametrize(("dtype", "start_type"), [("float32", "int64"), ("uint8", "int32")])
def test_update_cache(dtype, start_type):
    rng, limits = np.random.default_rng(0), np.iinfo(start_type)
    starts = np.array([limits.min, -1, 0, 2, 4, 6, limits.max], start_type)
    for cached, tokens, length, depth in itertools.product((0, 4), (1, 3), (2, 4, 7), (1, 37)):
        cache, update = (random_array(rng, (len(starts), 2, count, depth), dtype) for count in (cached, tokens))
        check("update_cache", {"params": {"length": length}}, "cache_rows", cache=cache, update=update, starts=starts)


@pytest.mark.parametrize(("dtype", "angles"), [("float32", "float32"), ("bfloat16", "float32"), ("float16", "float16")])
@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding(dtype, angles, interleaved):
    numbers = np.random.default_rng(5)
    depths = [(2, 1), (7, 2), (32, 16), (34, 17), (101, 33)]
    for (depth, pairs), axis, rows in itertools.product(depths, (1, 2), ([3], [1, 3], [2, 3])):
        arrays = {"input": random_array(numbers, (2, 3, 4, depth) if axis == 1 else (2, 4, 3, depth), dtype)}
        if numbers.random() < 0.5:
            arrays["position_ids"], rows = numbers.integers(0, 9, rows), [9]
        arrays |= {port: random_array(numbers, (*rows, pairs + depth % 2), angles) for port in ("cos", "sin")}
        params = {"interleaved": interleaved, "token_axis": axis, "rotary_depth": 2 * pairs}
        check("rotary_embedding", {"params": params}, "rotate_pairs", **arrays)


@pytest.mark.parametrize(
    ("operator", "params", "dtype"),
    [("swiglu", {"alpha": 1.702}, "float32"), ("geglu", {}, "float16"), ("geglu", {"approximate": "tanh"}, "bfloat16")],
)
def test_gated_activations(operator, params, dtype):
    numbers = np.random.default_rng(6)
    for shape in [(2, 2), (4, 62), (2, 66), (2, 4100)]:
        x = random_array(numbers, shape, dtype)
        check(operator, {"params": params}, "gate_rows", input=x, up=x[::-1].copy())
        for axis, gate_first in ((0, True), (1, False)):
            check(operator, {"params": params | {"axis": axis, "gate_first": gate_first}}, "gate_rows", input=x)
