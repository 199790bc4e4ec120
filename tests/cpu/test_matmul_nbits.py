"""Products with packed weights: the reference against ONNX Runtime, and the kernel against the reference."""

import itertools

import numpy as np
import pytest

import opwright
from support.prerequisites import oracle
from tests.cpu.harness import run_guarded
from tests.support import assert_refused, random_array, reference


def operands(rng, rows, depth, columns, bits, block, zero_points=None, dtype="float32"):
    blocks = -(-depth // block)
    arrays = {
        "input": random_array(rng, (*rows, depth), dtype),
        "weights": random_array(rng, (columns, blocks, block * bits // 8), "uint8"),
        "scale": random_array(rng, (columns, blocks), dtype),
    }
    if zero_points == "packed":
        arrays["zero_point"] = random_array(rng, (columns, -(-blocks * bits // 8)), "uint8")
    elif zero_points:
        arrays["zero_point"] = random_array(rng, (columns, blocks), dtype)
    return arrays


@pytest.mark.parametrize(("bits", "zero_points"), [(4, None), (4, "packed"), (4, "floats"), (8, "packed"), (2, None)])
def test_the_reference_agrees_with_onnx_runtime(bits, zero_points):
    onnxruntime, helper = oracle("onnxruntime"), oracle("onnx.helper")
    arrays = operands(np.random.default_rng(0), (2, 3), 83, 5, bits, 32, zero_points)
    node = helper.make_node(
        "MatMulNBits", list(arrays), ["y"], domain="com.microsoft", K=83, N=5, bits=bits, block_size=32
    )
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    graph = helper.make_graph([node], "nbits", ports, [helper.make_empty_tensor_value_info("y")])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    [wanted] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, arrays)
    ours = reference("matmul_nbits", {"params": {"bits": bits}}, **arrays)
    np.testing.assert_allclose(ours, wanted, atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize(
    ("bits", "block", "zero_points", "dtype"),
    [
        (4, 32, None, "float32"),
        (4, 128, "packed", "float16"),
        (4, 16, "floats", "bfloat16"),
        (2, 16, "packed", "float32"),
        (2, 64, None, "float32"),
        (8, 32, "packed", "float32"),
    ],
)
def test_the_kernel_matches_the_reference(bits, block, zero_points, dtype):
    rng, call = np.random.default_rng(1), {"params": {"bits": bits}}
    sizes = itertools.product([(), (4,), (3, 3)], (1, block, 5 * block - 3), (1, 4, 7))
    for rows, depth, columns in [*sizes, ((70,), 2000, 9)]:
        arrays = operands(rng, rows, depth, columns, bits, block, zero_points, dtype)
        if rng.random() < 0.5:
            arrays["bias"] = random_array(rng, [columns], dtype)
        actual = run_guarded("matmul_nbits", call, "matmul_nbits", **arrays)
        assert opwright.explain("matmul_nbits", call, actual=actual, **arrays).verdict == "match"


def test_the_low_field_comes_first_and_the_middle_value_is_zero():
    x, weights = np.float32([1, 10] + [100] * 14), np.uint8([[[0xF9] + [0x88] * 7]])
    assert opwright.compute("matmul_nbits", {}, input=x, weights=weights, scale=np.float32([[0.5]])).tolist() == [35.5]


def test_explain_names_swapped_fields():
    arrays = operands(np.random.default_rng(2), (3,), 64, 5, 4, 32)
    actual = reference("matmul_nbits", {}, **arrays | {"weights": arrays["weights"] << 4 | arrays["weights"] >> 4})
    assert "highest first" in opwright.explain("matmul_nbits", {}, actual=actual, **arrays).causes[0].description


@pytest.mark.parametrize(
    ("port", "shape", "rule", "says"),
    [
        ("weights", [3, 3, 16], "inner_size", "have the shape [3, 2, 16], not [3, 3, 16]"),
        ("weights", [3, 2, 12], "block_size", "not 24"),
        ("scale", [2, 3], "block_table", "must have the shape [3, 2]"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(port, shape, rule, says):
    shapes = {"input": [2, 64], "weights": [3, 2, 16], "scale": [3, 2], port: shape}
    inputs = {name: {"shape": it, "dtype": "uint8" if name == "weights" else "float32"} for name, it in shapes.items()}
    assert_refused(opwright.validate("matmul_nbits", {"inputs": inputs}), rule, says=says)
