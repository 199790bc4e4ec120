"""Reductions, softmax, normalisations and data movement against the reference."""

import numpy as np
import pytest

from opwright import OpwrightError
from tests.cpu.comparison import check, quantized, values
from tests.cpu.harness import run_guarded

SHAPES = [(3, 1, 1), (2, 31, 1), (5, 33, 1), (2, 1000, 1), (2, 5, 3), (1, 9, 17), (2, 3, 1100), (1, 1100, 70)]


def tensors(dtype="float32"):
    rng = np.random.default_rng(3)
    return [values(rng, shape, dtype, special) for shape in SHAPES for special in (0, 0.02)]


def onnx(**params):
    return {"params": params, "convention": "onnx"}


@pytest.mark.parametrize(("kind", "dtype"), [("mean", "float32"), ("l2", "float32"), ("max", "float16")])
def test_reduce(kind, dtype):
    for x in tensors(dtype):
        for axes in ([1], [0, 2], [0, 1, 2]):
            check("reduce", onnx(kind=kind, axes=axes), "reduce_lines", input=x)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(name):
    for x in tensors():
        check(name, onnx(axis=1, beta=0.5), "softmax_lines", absolute=1e-12, input=x)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_fixed_point_softmax(dtype):
    rng = np.random.default_rng(5)
    for length in (1, 2, 33, 1001, 9000):
        for scale in (1e-4, 0.02, 0.17, 3.0):
            x = values(rng, (9, length), dtype)
            call = {"convention": "tflite", "inputs": {"input": quantized(x, scale, 3)}}
            check("softmax", call, "softmax_fixed_point", input=x)
            check("softmax", call | {"outputs": {"output": {"dtype": "int16"}}}, "softmax_fixed_point", input=x)


@pytest.mark.parametrize(("name", "dtype"), [("softmax", "uint8"), ("softmax", "int16"), ("log_softmax", "int8")])
def test_quantized_softmax_is_rounded_once(name, dtype):
    rng = np.random.default_rng(5)
    for shape in [*SHAPES, (1, 512, 1)]:
        for scale, beta in ((1e-4, 1), (0.02, 0.7), (0.17, -1), (3.0, 1), (0.5, 0)):
            x = values(rng, shape, dtype)
            call = {"params": {"axis": 1, "beta": beta}, "inputs": {"input": quantized(x, scale, 0)}}
            check(name, call, "softmax_quantized", input=x)


@pytest.mark.parametrize("size", [1e30, 1e-30])
def test_norms_neither_overflow_nor_underflow(size):
    x = np.float32([[1, -2, 2]] * 2) * np.float32(size)
    for operator, params, wanted in [
        ("l2_normalize", {"axis": 1, "epsilon": 0}, np.divide([1, -2, 2], 3)),
        ("rms_norm", {"axes": [1], "epsilon": 0}, np.divide([1, -2, 2], 3**0.5)),
        ("layer_norm", {"axes": [1], "epsilon": 0}, np.divide([2, -7, 5], 26**0.5)),
        ("instance_norm", {"axis": 0, "epsilon": 0}, np.divide([2, -7, 5], 26**0.5)),
        ("reduce", {"kind": "l2", "axes": [1]}, [3 * size]),
    ]:
        np.testing.assert_allclose(run_guarded(operator, onnx(**params), input=x)[0], wanted, rtol=1e-6)


def test_normalizations():
    for x in tensors():
        vector = np.linspace(0.5, 2, x.shape[1], dtype="f4")
        check("layer_norm", onnx(axes=[1]), "normalize_lines", input=x + 1000, gamma=vector, beta=-vector)
        check("rms_norm", onnx(axes=[1, 2]), "normalize_lines", input=x)
        check("l2_normalize", onnx(axis=1), "normalize_lines", input=x)
        check("batch_norm", onnx(axis=1, activation="relu"), "map_batch_norm", input=x, mean=-vector, variance=vector)


@pytest.mark.parametrize(
    ("name", "params", "kernel"),
    [
        ("split", {"axis": 1, "sizes": [1, 5]}, "part_copy"),
        ("unstack", {"axis": 0}, "part_copy"),
        ("slice", {"starts": [1, 5, 30], "ends": [3, 0, 2], "steps": [1, -2, -1]}, "slice_copy"),
        ("reverse", {"axes": [0, 1]}, "slice_copy"),
        ("tile", {"multiples": [2, 1, 3, 2]}, "repeat_copy"),
        ("expand", {"shape": [2, 1, 1, 1, 1]}, "repeat_copy"),
        ("channel_shuffle", {"groups": 2}, "shuffle_copy"),
        ("pad", {"padding": [[0, 0], [1, 0], [-2, 1], [3, -1]], "value": 7}, "pad_copy"),
    ],
)
def test_moving(name, params, kernel):
    check(name, onnx(**params), kernel, exact=True, input=values(np.random.default_rng(1), (3, 6, 35, 17)))


@pytest.mark.parametrize("name", ["concat", "stack"])
def test_joining(name):
    x = values(np.random.default_rng(1), (3, 6, 35))
    for axis in range(3):
        check(name, onnx(axis=axis), "join_copy", exact=True, input_0=x, input_1=-x)


@pytest.mark.parametrize("axis", [1, 2])
def test_groups(axis):
    for x in tensors():
        gamma, groups = np.linspace(0.5, 2, x.shape[axis], dtype="f4"), 5 if x.shape[axis] % 5 == 0 else 1
        check("group_norm", onnx(axis=axis, groups=groups), "normalize_groups", input=x, gamma=gamma, beta=-gamma)
        check("instance_norm", onnx(axis=axis, gamma=2, beta=1), "normalize_groups", input=x + 100)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize(mode):
    for x in tensors():
        for axes, sizes in (([1, 2], [7, 37]), ([0, 1], [4, 2])):
            check("resize", onnx(mode=mode, axes=axes, sizes=sizes), f"resize_{mode}", absolute=1e-6, input=abs(x))


def test_gather_with_indices_out_of_range():
    indices = np.array([[0, -1, 2], [4, 2**40, -9]])
    for x in tensors():
        for way in ("skip", "clamp"):
            check("gather", onnx(axis=1, out_of_range=way), "take_rows", exact=True, input=x, indices=indices)
    with pytest.raises(OpwrightError, match=r"indices\[0, 2\] is 2"):
        run_guarded("gather", onnx(axis=0), "take_rows", input=np.zeros((2, 5), "f4"), indices=indices)


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_extremes_among_equals(name):
    for x in tensors():
        for last in (False, True):
            for rounded in (np.rint(x), np.rint(x / 9)):
                check(name, onnx(axis=1, last_index=last), "find_extremes", input=rounded)
