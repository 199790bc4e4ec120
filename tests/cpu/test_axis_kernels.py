"""Kernels that work along one axis: integer reductions, running sums, top-k, local response and Fourier transforms."""

import itertools

import numpy as np
import pytest

from tests.cpu.comparison import check, quantized, values

rng = np.random.default_rng(0)
SHAPES = [(1, 1, 1), (2, 70, 1), (3, 5, 33), (1, 2, 64)]


@pytest.mark.parametrize(
    ("dtype", "kinds"), [("int32", ("sum", "mean", "prod")), ("int64", ("min", "max")), ("bool", ("any", "all"))]
)
def test_reductions_of_plain_integers(dtype, kinds):
    for shape, kind, axes in itertools.product(SHAPES, kinds, ([1], [0, 2])):
        check(
            "reduce", {"params": {"kind": kind, "axes": axes}}, "reduce_integer_lines", input=values(rng, shape, dtype)
        )


@pytest.mark.parametrize("convention", ["acl", "tflite"])
def test_quantised_sums_and_means_are_exact(convention):
    for shape, kind, scale in itertools.product(SHAPES, ("sum", "mean", "max"), (0.1, 0.037, 3.0, 1e-7)):
        x, output = values(rng, shape, "int8"), {"quantization": {"scale": scale, "zero_point": 5}}
        call = {
            "convention": convention,
            "params": {"kind": kind, "axes": [1]},
            "inputs": {"input": quantized(x, 0.1, -7)},
        }
        check(
            "reduce", call | ({} if kind == "max" else {"outputs": {"output": output}}), "reduce_integer_lines", input=x
        )


def test_the_extremes_of_bytes():
    for shape, name, last in itertools.product(SHAPES, ("argmax", "argmin"), (False, True)):
        call = {"params": {"axis": 1, "last_index": last}}
        check(name, call, "find_extremes", input=values(rng, shape, "int8") // 32)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_running_sums(dtype):
    for shape, exclusive, reverse in itertools.product(SHAPES, (False, True), (False, True)):
        call = {"params": {"axis": 1, "exclusive": exclusive, "reverse": reverse}}
        check("cumsum", call, "running_sums", exact=True, input=values(rng, shape, dtype))


@pytest.mark.parametrize(("dtype", "convention"), [("float32", "onnx"), ("float16", "acl"), ("uint8", "acl")])
def test_top_k_breaks_ties_by_index_and_ranks_nan_highest(dtype, convention):
    for shape, largest in itertools.product([*SHAPES, (2, 1000, 1)], (False, True)):
        for k in {1, shape[1] // 9 + 1, shape[1]}:
            call = {"convention": convention, "params": {"k": k, "axis": 1, "largest": largest}}
            check("top_k", call, "top_k_lines", exact=True, input=values(rng, shape, dtype))


def test_local_response():
    for shape, size, beta in itertools.product(SHAPES, (1, 4, 5, 99), (0.5, 0.75, 1.3)):
        call = {"params": {"axis": 1, "size": size, "alpha": 0.3, "beta": beta, "kappa": size % 2}}
        check("local_response_norm", call, "local_response", input=values(rng, shape, special=0.05))
    check("local_response_norm", {"params": {"axis": 0}}, "local_response", input=np.float32([1e20, -2e20, 3e20]))


@pytest.mark.parametrize("length", [1, 2, 3, 8, 20, 61, 64, 105, 400])
def test_fourier_transforms(length):
    lines = [(1, length, 1), (3, length + 2, 3), (17, length // 2 + 1, 1)]
    for shape, inverse, onesided in itertools.product(lines, (False, True), (False, True)):
        params = {"axis": 1, "length": length, "inverse": inverse, "onesided": onesided, "last_axis_holds_parts": True}
        x = values(rng, (*shape, 1 if onesided and not inverse else 2), special=0)
        check("fft", {"params": params}, "fourier_lines", absolute=1e-12, input=x)


def test_fourier_transforms_along_two_axes():
    for inverse, onesided, lengths in itertools.product((False, True), (False, True), ([6, 10], [8, 7])):
        params = {"inverse": inverse, "onesided": onesided, "lengths": lengths}
        x = values(rng, (2, 6, 9, 2) if inverse else (2, 6, 9), special=0)
        check("fft2d", {"params": params}, "fourier_lines", absolute=1e-12, input=x)


@pytest.mark.parametrize(
    ("dtype", "convention"), [("uint8", "tflite"), ("int8", "tflite"), ("int16", "tflite"), ("uint8", "onnx")]
)
def test_quantised_bilinear_resize_is_exact(dtype, convention):
    shapes, ways = [(1, 2, 2, 1), (2, 5, 6, 19), (1, 9, 3, 32)], ("half_pixel", "asymmetric", "align_corners")
    for shape, sizes, coordinates in itertools.product(shapes, ([1, 1], [10, 12], [13, 4]), ways):
        x = values(rng, shape, dtype)
        params = {"mode": "linear", "axes": [1, 2], "sizes": sizes, "coordinates": coordinates}
        call = {
            "convention": convention,
            "params": params,
            "inputs": {"input": quantized(x, 0.1, 3 * (dtype != "int16"))},
        }
        check("resize", call, "resize_quantized", input=x)
