"""attention, rotary_embedding and the gated activations against PyTorch and ONNX's reference."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import opwright
from support.oracles.onnx_node import onnx_model
from support.prerequisites import oracle
from tests.support import assert_refused, random_array

DTYPES = pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])


def to_torch(array, dtype="float64"):
    torch = oracle("torch")
    return torch.tensor(array) if array.dtype == bool else torch.tensor(array.astype(float)).to(getattr(torch, dtype))


def assert_within_bound(operator, call, inputs, exact):
    """Our answer and PyTorch's are judged against the exact one, and a slightly wrong one does not pass."""
    result = opwright.compute(operator, call, **inputs)
    rounded = opwright.compute("cast", {"params": {"dtype": result.dtype}, "backend": "reference"}, input=exact)
    reference = opwright.compute(operator, call | {"backend": "reference"}, **inputs)
    np.testing.assert_allclose(reference.astype(float), rounded.astype(float), rtol=1e-6, atol=1e-12)
    assert_matches(operator, call, inputs, result)
    wrong = (exact + (1e-3 if result.itemsize == 4 else 0.1) * (1 + np.abs(exact))).astype(result.dtype)
    assert opwright.explain(operator, call, actual=wrong, budget=0, **inputs).verdict != "match"


def assert_matches(operator, call, inputs, actual):
    assert opwright.explain(operator, call, actual=actual, **inputs).verdict == "match"


@DTYPES
@pytest.mark.parametrize("seed", range(8))
def test_attention_over_odd_sizes(dtype, seed):
    rng, attend = np.random.default_rng(seed), oracle("torch").nn.functional.scaled_dot_product_attention
    batch, key_heads, group = rng.integers(1, 4, 3)
    queries, keys, depth, value_depth = rng.choice([1, 3, 7, 17, 33, 65, 131], 4)
    shapes = {
        "query": (batch, key_heads * group, queries, depth),
        "key": (batch, key_heads, keys, depth),
        "value": (batch, key_heads, keys, value_depth),
    }
    inputs = {port: random_array(rng, shape, dtype) for port, shape in shapes.items()}
    if seed % 4 == 2:
        inputs["mask"] = rng.random((batch, 1, queries, keys)) < rng.random((queries, 1)) - 0.1
    elif seed % 4 == 3:
        inputs["mask"] = random_array(rng, (queries, keys), dtype)
    causal, scale = seed % 4 == 1, 1.5 if seed > 5 else None
    call = {"convention": "pytorch", "params": {"causal": causal, "scale": scale}}
    exact, theirs = (
        attend(*(to_torch(x, it) for x in inputs.values()), is_causal=causal, scale=scale, enable_gqa=True)
        .double()
        .numpy()
        for it in ("float64", dtype)
    )
    assert_within_bound("attention", call, inputs, exact)
    assert_matches("attention", call, inputs, theirs.astype(dtype))


@pytest.mark.parametrize("seed", range(24))
def test_caches_windows_and_scores_are_onnxs(seed):
    rng, stage = np.random.default_rng(seed), seed % 4
    queries, new, past = rng.integers(1, 7, 3)
    inputs = {"query": (2, 4, queries, 3), "key": (2, 2, new, 3), "value": (2, 2, new, 5)}
    inputs["mask"] = (4, queries, new + past * (seed % 3 == 0))
    if seed % 3 == 0:
        inputs |= {"past_key": (2, 2, past, 3), "past_value": (2, 2, past, 5)}
    inputs = {port: random_array(rng, shape, "float32") for port, shape in inputs.items()}
    if seed % 3 == 1:
        inputs["key_lengths"] = rng.integers(0, new + 1, 2)
    left, right, causal, softcap = map(int, (*rng.integers(-1, 3, 2), *rng.integers(0, 2, 2)))
    softcap *= stage > 0  # ONNX's reference caps what its specification calls the raw scores.
    ports = ("query", "key", "value", "mask", "past_key", "past_value", "key_lengths")
    attributes = {"left_window_size": left, "right_window_size": right, "is_causal": causal, "softcap": float(softcap)}
    model = onnx_model(
        "Attention", [*map(inputs.get, ports)], outputs=4, opset=25, qk_matmul_output_mode=stage, **attributes
    )
    wanted = ReferenceEvaluator(model).run(None, {f"input_{ports.index(port)}": x for port, x in inputs.items()})
    params = {"causal": causal, "softcap": softcap, "present": True}
    params |= {"scores": ("scaled", "capped", "masked", "probabilities")[stage]}
    params |= {name: size for name, size in (("window_left", left), ("window_right", right)) if size >= 0}
    results = opwright.compute("attention", {"convention": "onnx", "params": params}, **inputs)
    for result, expected in zip(results.values(), wanted, strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)


def attend_evenly(params, queries=2, **inputs):
    """Equal scores, so that each output is the mean of the values that it sees."""
    zeros, value = np.zeros((1, 1, 4, 1), np.float32), np.float32([1, 2, 4, 9]).reshape(1, 1, 4, 1)
    inputs = {"query": zeros[:, :, :queries], "key": zeros, "value": value} | inputs
    results = opwright.compute("attention", {"params": params | {"log_sum_exp": True}}, **inputs)
    return results["output"].ravel(), np.exp(results["log_sum_exp"].ravel())


@pytest.mark.parametrize(
    ("params", "inputs", "means", "counts"),
    [
        ({"causal": True}, {}, [1, 1.5], [1, 2]),
        ({"causal": True, "alignment": "bottom_right"}, {}, [7 / 3, 4], [3, 4]),
        ({"causal": True, "diagonal": -1}, {}, [0, 1], [0, 1]),
        ({"causal": True, "diagonal": -1, "masked_rows": "nan"}, {}, [np.nan, 1], [0, 1]),
        ({"causal": True, "diagonal": -1, "masked_rows": "uniform"}, {}, [4, 1], [0, 1]),
        ({"causal": True}, {"value": np.float32([1, np.inf, np.nan, 0]).reshape(1, 1, 4, 1)}, [1, np.inf], [1, 2]),
        ({}, {"sinks": np.float32([0])}, [3.2, 3.2], [5, 5]),
        ({}, {"key_lengths": [2], "value": np.float32([1, 2, np.nan, np.inf]).reshape(1, 1, 4, 1)}, [1.5, 1.5], [2, 2]),
    ],
)
def test_which_keys_a_query_sees(params, inputs, means, counts):
    np.testing.assert_allclose(attend_evenly(params, **inputs), [means, counts], rtol=1e-6)


@pytest.mark.parametrize(
    ("inputs", "rule"),
    [
        ({"key_lengths": [5]}, "index_in_range"),
        ({"mask": np.ones((2, 3), bool)}, "broadcast"),
        ({"past_key": np.zeros((1, 1, 1, 1), np.float32)}, "missing_input"),
        ({"key": np.zeros((1, 2, 4, 1), np.float32)}, "heads_divide"),
    ],
)
def test_attention_refuses(inputs, rule):
    with pytest.raises(opwright.OpwrightError) as caught:
        attend_evenly({}, **inputs)
    assert_refused(caught.value.status, rule)


@DTYPES
@pytest.mark.parametrize("seed", range(4))
def test_rotary_embedding_multiplies_complex_numbers(dtype, seed):
    torch, rng, interleaved = oracle("torch"), np.random.default_rng(seed), seed % 2
    batch, heads, tokens, pairs = rng.choice([1, 3, 5, 17], 4)
    angles, turned = rng.uniform(0, 7, (tokens + 9, pairs)), 2 * pairs
    inputs = {"input": random_array(rng, (batch, heads, tokens, turned + 3 * (seed > 1)), dtype)}
    inputs |= {"cos": np.cos(angles).astype(dtype), "sin": np.sin(angles).astype(dtype)}
    ids = rng.integers(0, tokens + 9, (batch, tokens))
    values, turns = to_torch(inputs["input"]), torch.complex(to_torch(inputs["cos"]), to_torch(inputs["sin"]))[ids, :]
    halves = (slice(0, turned, 2), slice(1, turned, 2)) if interleaved else (slice(pairs), slice(pairs, turned))
    product = torch.complex(*(values[..., half] for half in halves)) * turns[:, None]
    values[..., halves[0]], values[..., halves[1]] = product.real, product.imag
    call = {"params": {"interleaved": interleaved}}
    assert_within_bound("rotary_embedding", call, inputs | {"position_ids": ids}, values.numpy())
    inputs = {"input": inputs["input"].swapaxes(1, 2), "cos": inputs["cos"][ids], "sin": inputs["sin"][ids]}
    call["params"]["token_axis"] = 1
    assert_within_bound("rotary_embedding", call, inputs, values.numpy().swapaxes(1, 2))


@DTYPES
@pytest.mark.parametrize(("operator", "params"), [("swiglu", {}), ("geglu", {}), ("geglu", {"approximate": "tanh"})])
def test_gated_activations(dtype, operator, params):
    functional = oracle("torch").nn.functional
    gate, up = random_array(np.random.default_rng(0), (2, 3, 17), dtype)
    exact = (functional.silu if operator == "swiglu" else functional.gelu)(to_torch(gate), **params) * to_torch(up)
    assert_within_bound(operator, {"params": params}, {"input": gate, "up": up}, exact.numpy())
    call = {"params": params | {"gate_first": False}}
    assert_within_bound(operator, call, {"input": np.hstack([up, gate])}, exact.numpy())
