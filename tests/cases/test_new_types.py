"""Cases for attention, narrow types, block scales and integer kernels."""

import json

import numpy as np
import pytest

import opwright
from opwright.testing.case import case_from_files

PACKED = {"dtype": "int4", "packing": {"axis": -1}}
POWERS = {"dtype": "float8_e8m0fnu"}
CALLS = [
    ("attention", {"inputs": {"past_key": {}, "key_lengths": {}, "sinks": {}}}),
    ("rotary_embedding", {"params": {"rotary_depth": 4}, "inputs": {"position_ids": {}}}),
    ("matmul", {"params": {"block_size": 32}, "inputs": {"a": {"dtype": "float4_e2m1fn"}, "a_scale": POWERS}}),
    ("fully_connected", {"params": {"block_size": 32}, "inputs": {"weights": PACKED, "weights_scale": {}}}),
    ("cast", {"outputs": {"output": PACKED}}),
    ("quantize", {"params": {"dtype": "float8_e4m3fn", "block_size": 32}}),
    ("dequantize", {"params": {"block_size": 16}, "inputs": {"input": PACKED, "zero_point": {}}}),
    ("permute", {"inputs": {"input": {"dtype": "int2"}}}),
]


@pytest.mark.parametrize(("operator", "call"), CALLS, ids=[operator for operator, _ in CALLS])
def test_a_case_survives_its_folder_and_computes_to_its_answer(operator, call):
    for drawn in opwright.cases(operator, call, 8):
        case = case_from_files(drawn.name, drawn.files("c,raw,hex"))
        assert {port: it.dtype for port, it in case.inputs.items()} == {p: it.dtype for p, it in drawn.inputs.items()}
        result = opwright.compute(operator, case.call | {"backend": "reference"}, **case.inputs)
        assert result.tobytes() == drawn.expected.tobytes()


def test_attention_aims_at_its_own_edges():
    cases = opwright.cases("attention", None, 200)
    shapes = [(case.info("query").shape, case.info("key").shape) for case in cases]
    assert {1, 15, 16, 17, 31, 32, 33, 63, 64, 65} <= {key[2] for _, key in shapes}
    assert any(query[2] == 1 < key[2] and query[1] > key[1] > 1 for query, key in shapes)
    assert {"a row is fully masked", "the logits are large"} <= {aim for case in cases for aim in case.notes["aims"]}


def test_a_block_tail_fault_shrinks_with_its_table_of_scales():
    def kernel(case):
        return case.expected + (case.info("weights").shape[1] > 32)

    operator, call = CALLS[3]
    [failure] = opwright.check(operator, kernel, call, count=60, budget=0).failures
    assert [failure.case.info(port).shape for port in ("weights", "weights_scale")] == [(1, 33), (1, 2)]


def test_each_input_has_its_own_range_and_sizes_reach_those_of_real_layers():
    limits = {"value_range": {"a": [10, 11], "b": [-1, 0]}, "max_channels": 5000, "max_size": 2}
    call = {"params": {"transpose_a": False}, "inputs": {"a": {"dtype": "float32"}, "b": {"shape": [4097, 3]}}}
    [case] = opwright.cases("matmul", call, 1, limits=limits)
    assert case.tensors["a"].min() >= 10 and -1 <= case.tensors["b"].min() <= case.tensors["b"].max() <= 0
    assert (
        max(
            case.info("input").shape[-1]
            for case in opwright.cases("abs", None, 130, limits={"max_channels": 5000, "max_size": 1})
        )
        > 4000
    )
    with pytest.raises(opwright.OpwrightError, match="did you mean 'bias'"):
        opwright.cases("matmul", None, 1, limits={"value_range": {"bais": [0, 1]}})


def test_the_fixed_point_constants_are_all_that_an_integer_kernel_needs():
    call = {"params": {"requantization": "single_rounding"}, "inputs": {"input": {"dtype": "int8"}, "bias": {}}}
    for case in opwright.cases("fully_connected", call, 20):
        files = case.files("c")
        given, (x, w, bias) = json.loads(files["case.json"])["fixed_point"], map(np.int64, case.tensors.values())
        sums = (x - given["input_zero_point"]) @ (w - given["weights_zero_point"]).T + bias
        right = 31 - np.int64(given["shift"])
        steps = (sums * given["multiplier"] + (1 << right >> 1)) >> right
        stored = np.clip(steps + given["output_zero_point"], given["output_min"], given["output_max"])
        np.testing.assert_array_equal(stored, case.expected)
        assert f"#define CASE_FIXED_POINT_OUTPUT_MIN {given['output_min']}" in files["case.h"].decode()
