"""The block and reshaping operators: what they refuse, and blocks given as tensors."""

import numpy as np
import pytest

import opwright
from tests.support import assert_refused


def validate(operator, shape, output=None, /, **params):
    call = {"params": params, "inputs": {"input": {"shape": shape, "dtype": "float32", "layout": "NHWC"}}}
    return opwright.validate(operator, call | {"outputs": {"output": {"shape": output}}})


def test_a_stated_output_is_checked_against_each_axis_own_block_size():
    assert validate("batch_to_space", [6, 2, 2, 1], [1, 4, 6, 1], block_shape=[2, 3]).ok
    status = validate("batch_to_space", [6, 2, 2, 1], [2, 6, 4, 1], block_shape=[2, 3])
    assert [(it.field[-3:], it.expected, it.actual) for it in status.violations] == [
        ("[0]", 1, 2),
        ("[1]", 4, 6),
        ("[2]", 6, 4),
    ]


@pytest.mark.parametrize(
    ("operator", "shape", "params", "rule", "says"),
    [
        ("batch_to_space", [5, 2, 2, 1], {"block_shape": [2, 3]}, "batch_divisible", "(2 x 3 = 6)"),
        ("batch_to_space", [4, 2, 2, 1], {"block_shape": 2, "crops": 2}, "crops_fit", "height (4)"),
        ("space_to_batch", [1, 4, 4, 1], {"block_shape": [2, 3]}, "width_divisible", "0 + 4 + 0 = 4"),
        ("depth_to_space", [1, 2, 2, 6], {"block_size": 2}, "channels_divisible", "(6)"),
        ("space_to_depth", [1, 3, 2, 1], {"block_size": 2}, "height_divisible", "(3)"),
        ("reshape", [2, 3], {"shape": [4, -1]}, "element_count", "multiples of 4"),
        ("reshape", [2, 3], {"shape": [-1, -1]}, "one_free_size", "not 2"),
        ("permute", [2, 3], {"order": [0, 0]}, "permutation", "[0, 0]"),
    ],
)
def test_refusals(operator, shape, params, rule, says):
    assert_refused(validate(operator, shape, **params), rule, says=says)


def test_a_block_given_as_a_tensor_is_part_of_the_plans_key():
    x, call = np.arange(6.0).reshape(6, 1, 1, 1), {"convention": "tflite"}
    for block in ([2, 3], [3, 2]):
        result = opwright.compute("batch_to_space", call, input=x, block_shape=np.int32(block))
        np.testing.assert_array_equal(result, x.reshape(1, *block, 1))


def test_validate_needs_the_value_of_a_block_tensor():
    inputs = {"input": {"shape": [6, 1, 1, 1], "dtype": "int8"}, "block_shape": {"shape": [2], "dtype": "int32"}}
    assert_refused(opwright.validate("batch_to_space", {"inputs": inputs}), "value_needed")
    inputs["block_shape"]["data"] = [2, 3]
    assert opwright.validate("batch_to_space", {"inputs": inputs}).outputs["output"].shape == (1, 1, 2, 3)
    conflicting = {"inputs": inputs, "params": {"block_shape": [3, 2]}}
    assert_refused(opwright.validate("batch_to_space", conflicting), "value_conflict")


def test_a_dense_reshape_is_a_view_and_one_with_holes_is_not():
    x = np.arange(24, dtype=np.float32)
    assert np.shares_memory(opwright.compute("reshape", {"params": {"shape": [4, 6]}}, input=x), x)
    info = {"shape": [2, 2], "dtype": "float32", "padding": {"top": 1, "right": 2, "bottom": 1, "left": 2}}
    assert opwright.compute("reshape", {"params": {"shape": 4}, "inputs": {"input": info}}, input=x).tolist() == [
        8,
        9,
        14,
        15,
    ]


def test_scales_follow_their_axis():
    info = {"shape": [1, 2, 3, 4], "dtype": "int8", "quantization": {"scale": [1, 2], "axis": 1}}
    for operator, params, axis in [("convert_layout", {"layout": "NHWC"}, 3), ("reshape", {"shape": [2, 12]}, 0)]:
        status = opwright.validate(operator, {"params": params, "inputs": {"input": info}})
        assert status.outputs["output"].quantization.axis == axis
