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


@pytest.mark.parametrize(
    ("bits", "zero_points", "level"),
    [(4, None, 0), (4, "packed", 0), (4, "floats", 0), (8, "packed", 0), (2, None, 0), (4, None, 4), (4, "packed", 4)],
)
def test_the_reference_agrees_with_onnx_runtime(bits, zero_points, level):
    onnxruntime, helper = oracle("onnxruntime"), oracle("onnx.helper")
    arrays = operands(np.random.default_rng(0), (2, 3), 83, 5, bits, 32, zero_points)
    attributes = {"K": 83, "N": 5, "bits": bits, "block_size": 32, "accuracy_level": level}
    node = helper.make_node("MatMulNBits", list(arrays), ["y"], domain="com.microsoft", **attributes)
    constants = [oracle("onnx.numpy_helper").from_array(it, name) for name, it in arrays.items() if name != "input"]
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    graph = helper.make_graph([node], "nbits", ports[:1], [helper.make_empty_tensor_value_info("y")], constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    [wanted] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"input": arrays["input"]})
    ours = reference("matmul_nbits", {"params": {"bits": bits, "quantize_input": level == 4}}, **arrays)
    imported = opwright.load_model(model.SerializeToString()).run(arrays["input"])["y"]
    np.testing.assert_allclose(imported, wanted, atol=1e-5 * np.abs(wanted).max())
    np.testing.assert_allclose(ours, wanted, atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize(
    ("kernel", "bits", "block", "zero_points", "dtype"),
    [
        ("matmul_nbits", 4, 32, None, "float32"),
        ("matmul_nbits", 4, 128, "packed", "float16"),
        ("matmul_nbits", 4, 16, "floats", "bfloat16"),
        ("matmul_nbits", 2, 16, "packed", "float32"),
        ("matmul_nbits", 2, 64, None, "float32"),
        ("matmul_nbits", 8, 32, "packed", "float32"),
        ("matmul_nibbles", 4, 32, None, "float32"),
        ("matmul_nibbles", 4, 32, "packed", "float32"),
        ("matmul_nibbles", 4, 16, "floats", "bfloat16"),
        ("matmul_nibbles", 4, 256, "packed", "float16"),
    ],
)
def test_the_kernel_matches_the_reference(kernel, bits, block, zero_points, dtype):
    rng, call = np.random.default_rng(1), {"params": {"bits": bits, "quantize_input": kernel == "matmul_nibbles"}}
    sizes = itertools.product([(), (4,), (3, 3)], (1, block, 5 * block - 3), (1, 4, 7))
    for rows, depth, columns in [*sizes, ((70,), 2000, 9)]:
        arrays = operands(rng, rows, depth, columns, bits, block, zero_points, dtype)
        if rng.random() < 0.5:
            arrays["bias"] = random_array(rng, [columns], dtype)
        actual = run_guarded("matmul_nbits", call, kernel, **arrays)
        assert opwright.explain("matmul_nbits", call, actual=actual, **arrays).verdict == "match"


def test_a_quantised_input_of_zeros_tiny_numbers_or_no_numbers():
    arrays, call = operands(np.random.default_rng(3), (5,), 64, 3, 4, 32), {"params": {"quantize_input": True}}
    arrays["input"][0], arrays["input"][1, :32], arrays["input"][2:4, 40] = 0, 1e-44, (np.inf, np.nan)
    actual, wanted = run_guarded("matmul_nbits", call, **arrays), reference("matmul_nbits", call, **arrays)
    assert not actual[0].any()
    assert np.isnan(actual[2:4]).all()
    np.testing.assert_allclose(actual, wanted, atol=1e-5 * np.nanmax(np.abs(wanted)))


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
