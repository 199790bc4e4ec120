"""Kernels of language models that share no code with Opwright, with faults that can be switched on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Json = dict[str, Any]


def matmul(params: Json, x: dict[str, Array], fault: str | None) -> Array:
    a, b = x["a"].astype(np.float32), x["b"].astype(np.float32)
    depth = a.shape[-1]
    if fault == "tail of K after 32 dropped" and depth > 32:
        a, b = a[..., : depth - depth % 32], b[..., : depth - depth % 32, :]
    if fault == "operands cut to bfloat16":
        a, b = ((it.view(np.uint32) & 0xFFFF0000).view(np.float32) for it in (a, b))
    y = a @ b + x.get("bias", np.float32(0))
    if fault == "columns beyond 41 never written":
        y[..., 41:] = 0
    return y


def attention(params: Json, x: dict[str, Array], fault: str | None) -> Array:
    query, key, value = (x[port].astype(np.float32) for port in ("query", "key", "value"))
    heads, key_heads, keys = query.shape[1], key.shape[1], key.shape[2]
    shared = (
        np.arange(heads) % key_heads if fault == "key heads dealt in turn" else np.arange(heads) * key_heads // heads
    )
    scores = query @ key[:, shared].swapaxes(2, 3) * np.float32(1 if fault == "no scale" else params["scale"])
    mask = x.get("mask", np.True_)
    scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(np.float32)
    if params["causal"]:
        scores = np.where(np.tri(*scores.shape[2:], int(fault == "one key after the diagonal"), bool), scores, -np.inf)
    if fault == "last partial tile of 16 keys dropped" and keys > 16:
        scores[..., keys - keys % 16 :] = -np.inf
    largest = 0 if fault == "softmax without its maximum" else np.nan_to_num(scores.max(3, keepdims=True), neginf=0)
    weights = np.exp(scores - largest)
    sums = weights.sum(3, keepdims=True)
    y = weights / sums @ value[:, shared]
    return y if fault == "a masked row gives NaN" else np.where(sums == 0, 0, y)


def norm(params: Json, x: dict[str, Array], fault: str | None) -> Array:
    """layer_norm, or rms_norm if there is no beta."""
    values, epsilon = x["input"].astype(np.float32), np.float32(params["epsilon"])
    mean = values.mean(-1, keepdims=True) if "beta" in x else 0
    squares = np.square((values - mean).astype(np.float16 if fault == "squares in float16" else np.float32))
    variance = squares.mean(-1, np.float32, keepdims=True)
    if fault == "variance from the mean square":
        variance = np.square(values).mean(-1, keepdims=True) - np.square(mean)
    deviation = np.sqrt(variance) + epsilon if fault == "epsilon outside the root" else np.sqrt(variance + epsilon)
    return (values - mean) / deviation * x["gamma"].astype(np.float32) + x.get("beta", np.float32(0))


def packed_matmul(params: Json, x: dict[str, Array], fault: str | None) -> Array:
    def nibbles(packed: Array) -> Array:
        return np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1).astype(np.float32)

    weights, scale, depth = nibbles(x["weights"]), x["scale"].astype(np.float32), x["input"].shape[-1]
    if fault == "high nibble first":
        weights = nibbles(x["weights"] << 4 | x["weights"] >> 4)
    if fault == "a short last block takes the scale before it" and depth % weights.shape[2] and scale.shape[1] > 1:
        scale[:, -1] = scale[:, -2]
    has_points = "zero_point" in x and fault != "zero points ignored"
    points = nibbles(x["zero_point"])[:, : scale.shape[1], None] if has_points else 8
    real = ((weights - points) * scale[..., None]).reshape(len(weights), -1)
    return x["input"].astype(np.float32) @ real[:, :depth].T + x.get("bias", np.float32(0))


class Subject(NamedTuple):
    compute: Callable[[Json, dict[str, Array], str | None], Array]
    call: Json
    faults: dict[str, int]
    """Each with the fewest input values that can show it."""

    def kernel(self, fault: str | None) -> Callable[[Any], Array]:
        def run(case: Any) -> Array:
            with np.errstate(all="ignore"):
                return self.compute(case.params, case.tensors, fault).astype(case.expected.dtype)

        return run


_PLAIN_PRODUCT = {"transpose_a": False, "transpose_b": False, "activation": "identity"}
SUBJECTS = {
    "matmul": Subject(
        matmul,
        {"params": _PLAIN_PRODUCT, "inputs": {"a": {"dtype": "float32"}}},
        {"tail of K after 32 dropped": 66, "operands cut to bfloat16": 2, "columns beyond 41 never written": 43},
    ),
    "attention": Subject(
        attention,
        {"convention": "pytorch"},
        {
            "key heads dealt in turn": 8,
            "no scale": 10,
            "one key after the diagonal": 5,
            "last partial tile of 16 keys dropped": 35,
            "softmax without its maximum": 3,
            "a masked row gives NaN": 4,
        },
    ),
    "layer_norm": Subject(norm, {}, {"variance from the mean square": 6, "epsilon outside the root": 6}),
    "rms_norm": Subject(norm, {}, {"squares in float16": 2}),
    "matmul_nbits": Subject(
        packed_matmul,
        {"params": {"bits": 4}},
        {"high nibble first": 10, "a short last block takes the scale before it": 35, "zero points ignored": 11},
    ),
}
