"""Convolutions and matrix products against the reference. Integer results are identical."""

import numpy as np
import pytest

import opwright
from opwright.backends.cpu.kernels.gemm.arguments import Word
from opwright.backends.cpu.planners.gemm import steps
from opwright.core.dtypes import DType
from opwright.runtime.api import shared_plans
from tests.cpu.harness import run_guarded
from tests.support import random_array, reference

CHANNELS = [1, 2, 3, 7, 8, 9, 16, 17, 24, 33, 48, 65, 80]
EPSILON = {"float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}
MODES = ["double_rounding"] * 3 + ["single_rounding", "truncate", "float32", "float64"]


@pytest.fixture(params=["float32", "float16", "bfloat16", "uint8-pairs", "int8-pairs", "uint8-quads", "int8-quads"])
def dtype(request, monkeypatch):
    """Both ways of packing integers run on every CPU, the one that it lacks through portable code."""
    name, _, word = request.param.partition("-")
    if word:
        monkeypatch.setattr(steps, "INTEGER_WORD", Word(word))
        shared_plans().clear()
    return name


def pick(rng, options):
    return options[rng.integers(len(options))]


def check(rng, operator, dtype, params, shapes, channels, channel_axis, depth, layout=None, kernel=None):
    """Draws types, scales, a bias and values for a call of these shapes. Returns whether it was valid."""
    first, second = shapes
    inputs = {port: {"shape": [int(size) for size in shape], "dtype": dtype} for port, shape in shapes.items()}
    inputs[first]["layout"] = layout
    call = {"params": {**params, "activation": pick(rng, ["none", "relu", "relu6"])}, "inputs": inputs}
    if operator != "gemm" and rng.random() < 0.7:
        inputs["bias"] = {"shape": [channels], "dtype": dtype if dtype in EPSILON else "int32"}
    if dtype in ("float32", "int8") and rng.random() < 0.2:
        call["params"]["activation"] = "hard_swish"
    if dtype not in EPSILON:
        inputs[second]["dtype"] = pick(rng, [dtype, "int8"])
        count = channels if channel_axis is not None and rng.random() < 0.5 else 1
        zeros = {port: rng.integers(*DType(inputs[port]["dtype"]).limits, count).tolist() for port in shapes}
        inputs[first]["quantization"] = {"scale": 0.5, "zero_point": zeros[first][0]}
        inputs[second]["quantization"] = {
            "scale": rng.choice([0.25, 0.3717], count).tolist(),
            "zero_point": pick(rng, [zeros[second], 0]),
            "axis": channel_axis if count > 1 else None,
        }
        scale = pick(rng, [0.1, 8.0, 16 * depth**0.5, 64 * depth**0.5])
        call["outputs"] = {"output": {"quantization": {"scale": scale, "zero_point": int(rng.integers(100))}}}
        call["params"]["requantization"] = pick(rng, MODES)
        if rng.random() < 0.15:
            call["outputs"], call["params"]["activation"] = {"output": {"dtype": "int32"}}, "none"
    if not opwright.validate(operator, call).ok:
        return False
    arrays = {port: random_array(rng, info["shape"], info["dtype"]) for port, info in inputs.items()}
    if "bias" in arrays and dtype not in EPSILON:
        arrays["bias"] >>= 18
    result, expected = run_guarded(operator, call, kernel, **arrays), reference(operator, call, **arrays)
    # One rounding of the result, and float32's rounding of partial sums that grow as the root of their length.
    tolerance = (EPSILON[dtype], 2**-23 * (depth + 16)) if dtype in EPSILON else (0, 0)
    np.testing.assert_allclose(result.astype(float), expected.astype(float), *tolerance, err_msg=str(call))
    return True


def repeat(count, trial):
    rng = np.random.default_rng(0)
    assert sum(trial(rng) for _ in range(count)) > count // 2


def geometry(rng, spatial):
    return {
        "strides": rng.choice([1, 1, 2, 2, 3], spatial).tolist(),
        "dilations": rng.choice([1, 1, 1, 2], spatial).tolist(),
        "padding": rng.choice([0, 0, 1, 1, 3], (spatial, 2)).tolist(),
    }


def image(rng, channels, spatial):
    letters = "DHW"[-spatial:]
    layout = pick(rng, [f"N{letters}C", f"NC{letters}"])
    sizes = dict(
        zip(f"NC{letters}", [rng.integers(1, 3), channels, *rng.integers(1, 12 if spatial == 2 else 6, spatial)])
    )
    return layout, [sizes[letter] for letter in layout]


def test_convolution(dtype):
    def trial(rng):
        spatial, groups = pick(rng, [2, 2, 2, 3]), pick(rng, [1, 1, 1, 2, 3])
        inner, outer = pick(rng, CHANNELS[1:]), pick(rng, CHANNELS) * groups
        layout, shape = image(rng, inner * groups, spatial)
        pointwise = rng.random() < 0.25
        sizes = {"O": outer, "I": inner, **dict(zip("DHW"[-spatial:], rng.integers(1, 2 if pointwise else 4, spatial)))}
        order = "".join(rng.permutation(list(sizes)))
        params = {"groups": groups, "weights_layout": order, **({} if pointwise else geometry(rng, spatial))}
        shapes = {"input": shape, "weights": [sizes[letter] for letter in order]}
        depth = np.prod(shapes["weights"]) // outer
        return check(rng, f"conv{spatial}d", dtype, params, shapes, outer, order.index("O"), depth, layout)

    repeat(50, trial)


@pytest.mark.parametrize("dtype", ["uint8-pairs", "int8-pairs", "uint8-quads"], indirect=True)
def test_thin_outputs_share_a_vector_between_pixels(dtype):
    def trial(rng):
        outer, inner, window = pick(rng, [1, 2, 4, 5, 8]), pick(rng, [2, 3, 8]), rng.integers(1, 4, 2).tolist()
        params = {"strides": pick(rng, [1, 2]), "padding": "same_upper", "weights_layout": "OHWI"}
        shapes = {"input": [2, 3, pick(rng, [8, 12, 32]), inner], "weights": [outer, *window, inner]}
        return check(rng, "conv2d", dtype, params, shapes, outer, 0, inner * np.prod(window), "NHWC")

    repeat(25, trial)


def test_transposed_convolution(dtype):
    def trial(rng):
        groups, window = pick(rng, [1, 1, 2]), rng.integers(1, 5, 2)
        inner, outer = pick(rng, CHANNELS[:8]) * groups, pick(rng, CHANNELS[:8])
        layout, shape = image(rng, inner, 2)
        params = {"groups": groups, "weights_layout": "OHWI", "output_padding": pick(rng, [0, 1]), **geometry(rng, 2)}
        shapes = {"input": shape, "weights": [outer, *window, inner]}
        axis = 0 if groups == 1 else None
        return check(
            rng, "conv_transpose2d", dtype, params, shapes, outer * groups, axis, inner * window.prod(), layout
        )

    repeat(20, trial)


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int8"])
@pytest.mark.parametrize("kernel", ["depthwise_3x3", "depthwise_5x5", None])
def test_depthwise(dtype, kernel):
    def trial(rng):
        channels, multiplier = (
            pick(rng, CHANNELS[{"depthwise_3x3": 4, "depthwise_5x5": 6}.get(kernel, 0) :]),
            pick(rng, [1, 1, 1, 2, 3]),
        )
        layout, shape = image(rng, channels, 2)
        window = [int(kernel[-1])] * 2 if kernel else rng.integers(1, 6, 2).tolist()
        params = {"depth_multiplier": multiplier, "weights_layout": "HWO", **geometry(rng, 2)}
        if kernel:
            params["strides"][1], params["dilations"][1] = pick(rng, [1, 2]), 1
            params["padding"] = (np.array(params["padding"]) + (window[0] - 3) // 2).tolist()
        shapes = {"input": shape, "weights": [*window, channels * multiplier]}
        return check(
            rng, "depthwise_conv2d", dtype, params, shapes, channels * multiplier, 2, np.prod(window), layout, kernel
        )

    repeat(40, trial)


def test_matmul(dtype):
    def trial(rng):
        rows, depth, columns = (pick(rng, CHANNELS) for _ in range(3))
        params = {"transpose_a": pick(rng, [False, True]), "transpose_b": pick(rng, [False, True])}
        a, b = (
            [rows, depth][:: -1 if params["transpose_a"] else 1],
            [depth, columns][:: -1 if params["transpose_b"] else 1],
        )
        a, b = [*pick(rng, [[], [2, 1], [2, 3]]), *a], [*pick(rng, [[], [], [3], [2, 1]]), *b]
        return check(rng, "matmul", dtype, params, {"a": a, "b": b}, columns, len(b) - 1 - params["transpose_b"], depth)

    repeat(30, trial)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 5003, 70), (215, 3301, 601), (1000, 5, 3)])
def test_products_that_are_cut_into_blocks(dtype, rows, depth, columns):
    shapes = {"input": [rows, depth], "weights": [columns, depth]}
    assert check(np.random.default_rng(1), "fully_connected", dtype, {}, shapes, columns, 0, depth)


def test_a_deep_convolution_is_cut_inside_its_taps(dtype):
    shapes = {"input": [1, 5, 6, 701], "weights": [20, 3, 3, 701]}
    assert check(np.random.default_rng(2), "conv2d", dtype, {"padding": 1}, shapes, 20, 0, 6309, "NHWC")


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("trained", ["NCHW", "NHWC"])
def test_fully_connected_reorders_an_image(dtype, layout, trained):
    shapes, params = {"input": [2, 3, 4, 5], "weights": [17, 60]}, {"weights_trained_layout": trained}
    assert check(np.random.default_rng(3), "fully_connected", dtype, params, shapes, 17, 0, 60, layout)


@pytest.mark.parametrize("shape", [[], [19], [13, 1], [13, 19], [2, 1, 19], [2, 13, 19]])
@pytest.mark.parametrize("beta", [-2, 1])
def test_gemm_broadcasts_its_addend(shape, beta):
    rng = np.random.default_rng(4)
    arrays = {
        name: random_array(rng, size, "float32") for name, size in {"a": [2, 13, 9], "b": [9, 19], "c": shape}.items()
    }
    result = run_guarded("gemm", {"params": {"alpha": 0.5, "beta": beta}}, **arrays)
    np.testing.assert_allclose(result, 0.5 * arrays["a"] @ arrays["b"] + beta * arrays["c"], atol=1e-5)


@pytest.mark.parametrize("dtype", ["uint8-pairs", "uint8-quads", "int8-quads"], indirect=True)
def test_zero_points_that_only_the_run_knows(dtype):
    rng = np.random.default_rng(5)
    shapes = {"a": [7, 37], "b": [37, 19], "a_zero_point": [], "b_zero_point": [19]}
    for _ in range(2):
        arrays = {name: random_array(rng, shape, dtype) for name, shape in shapes.items()}
        a, b = (arrays[name].astype(int) - arrays[f"{name}_zero_point"] for name in "ab")
        np.testing.assert_array_equal(
            run_guarded("matmul", {"outputs": {"output": {"dtype": "int32"}}}, **arrays), a @ b
        )


@pytest.mark.parametrize("mode", ["double_rounding", "single_rounding", "truncate"])
@pytest.mark.parametrize("shifts", [range(-31, 0), range(-31, 32)])
def test_every_shift_on_ties_and_extreme_sums(mode, shifts):
    rng = np.random.default_rng(6)
    shift = np.repeat(shifts, 40)
    # A sum of an odd multiple of this is a tie for the multiplier 2^30.
    ties = rng.integers(-99, 99, len(shift)) << np.maximum(-shift, 0)
    bias = np.where(rng.random(len(shift)) < 0.2, rng.choice([-(2**31), 2**31 - 1], len(shift)), ties).astype(np.int32)
    multiplier = rng.choice([2**30, 2**30, 2**31 - 1, 1518500250, 0], len(shift))
    call = {"params": {"requantization": mode, "multiplier": multiplier.tolist(), "shift": shift.tolist()}}
    arrays = {"input": np.int8([[-1], [0], [1]]), "weights": np.ones((len(shift), 1), np.int8), "bias": bias}
    np.testing.assert_array_equal(
        run_guarded("fully_connected", call, **arrays), reference("fully_connected", call, **arrays)
    )


def test_one_call_with_other_weights_gives_another_answer():
    x = np.ones((1, 8), np.float32)
    for value in (1, 2):
        assert opwright.compute("fully_connected", {}, input=x, weights=np.full((1, 8), value, np.float32)) == 8 * value


@pytest.mark.parametrize("source", ["int8", "uint8"])
def test_a_single_row_of_bytes(source, monkeypatch):
    monkeypatch.setattr(steps, "INTEGER_WORD", Word.QUADS)
    rng = np.random.default_rng(0)
    for depth, columns in ((4, 1), (12, 63), (128, 64), (20, 65), (2052, 200)):
        inputs = {
            "input": random_array(rng, (1, depth), source),
            "weights": random_array(rng, (columns, depth), "int8"),
        }
        inputs["bias"] = rng.integers(-9999, 9999, columns, np.int32)
        scales = {
            "input": {"scale": 0.1, "zero_point": 9},
            "weights": {"scale": [*rng.uniform(0.01, 0.02, columns)], "axis": 0},
        }
        call = {
            "inputs": {port: {"quantization": it} for port, it in scales.items()},
            "outputs": {"output": {"quantization": {"scale": 0.2 * depth**0.5, "zero_point": 30}}},
        }
        np.testing.assert_array_equal(
            run_guarded("fully_connected", call, **inputs), reference("fully_connected", call, **inputs)
        )
