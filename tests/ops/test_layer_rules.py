"""What the layers' shape rules refuse, and that whatever they accept runs and resolves to itself."""

import json
import math

import numpy as np
import pytest

import opwright
from opwright.core.call import Call, Convention
from opwright.ops.registry import find_operator
from opwright.runtime.checked_call import CheckedCall
from tests.support import assert_refused, random_array, reference


def floats(*shape, **fields):
    return {"shape": list(shape), "dtype": "float32", **fields}


def stored(*shape, dtype="int8", scale=(0.5,), **fields):
    return {"shape": list(shape), "dtype": dtype, "quantization": {"scale": list(scale), **fields}}


def changed(operator, params=None, output=None, **inputs):
    """The operator's example with some changes; None removes."""
    example = find_operator(operator).example.call()
    given = {name: info for name, info in (example["inputs"] | inputs).items() if info}
    outputs = example.get("outputs", {}) if output is None else {"output": output}
    return operator, {"params": example["params"] | (params or {}), "inputs": given, "outputs": outputs}


INT8 = {"a": stored(2, 8), "b": stored(8, 4)}
INT32_OUT = {"dtype": "int32"}
PLAIN_INT8 = {"shape": [2, 8], "dtype": "int8"}
REFUSALS = [
    (changed("conv2d", {"groups": 2}), "groups_divide", "groups=2 does not divide the 3 channels of input"),
    (changed("conv2d", {"groups": 0}), "at_least", "groups must be at least 1, not 0"),
    (
        changed("conv2d", weights=floats(4, 3, 3, 2)),
        "weights_channels",
        "read as OHWI, have 2 input channels, but need 3",
    ),
    (changed("conv2d", weights=floats(4, 0, 3, 3)), "window_empty", "[0, 3]"),
    (changed("conv2d", {"dilations": 6}), "window_fits", "height (13, dilated)"),
    (changed("conv2d", {"weights_layout": "OHHI"}), "weights_layout", "not 'OHHI'"),
    (changed("conv2d", weights=floats(4, 27)), "rank", "must have rank 4"),
    (changed("conv2d", bias=floats(5)), "bias_shape", "must have shape [4]"),
    (changed("conv2d", weights=stored(4, 3, 3, 3)), "same_dtype", "weights is int8, but input is float32"),
    (changed("conv2d", {"activation": "rleu"}), "enum", "did you mean 'relu'?"),
    (changed("conv2d", {"multiplier": 5, "shift": 0}), "multiplier_unused", "not float32"),
    (changed("depthwise_conv2d", {"depth_multiplier": None}), "weights_channels", "depth_multiplier is 1"),
    (changed("conv_transpose2d", {"padding": 5}), "output_empty", "-1 cells along H"),
    (changed("conv_transpose2d", {"output_size": 8}), "output_size", "less than the 9"),
    (changed("fully_connected", weights=floats(4, 7)), "inner_size", "take 7 values, but input gives 8"),
    (changed("fully_connected", {"flattened_axes": 3}), "flattened_axes", "not 3"),
    (changed("matmul", b=floats(7, 4)), "inner_size", "the columns of b have 7"),
    (changed("matmul", b=floats(3, 8, 4)), "broadcast", "batch axes"),
    (changed("matmul", **INT8, bias=floats(4)), "operand_dtype", "must be int32"),
    (
        changed("matmul", a=stored(2, 8), b=stored(8, 4, scale=[1] * 8, axis=0)),
        "per_channel_axis",
        "axis 1, not axis 0",
    ),
    (changed("matmul", {"activation": "relu"}, INT32_OUT, **INT8), "raw_sums_activation", "raw sums"),
    (changed("matmul", {"multiplier": 5}, **INT8), "multiplier_and_shift", "give shift"),
    (changed("matmul", {"multiplier": [1, 2], "shift": 0}, **INT8), "multiplier_count", "each of 4"),
    (changed("matmul", {"multiplier": 2**31, "shift": 0}, **INT8), "multiplier_range", "not 2147483648"),
    (changed("matmul", {"multiplier": 1, "shift": 32}, **INT8), "shift_range", "from -31 to 31"),
    (changed("matmul", {}, INT32_OUT, **INT8, a_zero_point=PLAIN_INT8), "zero_point_input", "without quantization"),
    (changed("matmul", {}, stored(2, 4, dtype="uint8"), **INT8), "output_dtype", "stated as uint8, but it is int8"),
    (changed("gemm", c=floats(3)), "broadcast", "c, [3], does not broadcast"),
    (changed("softmax", {"axis": 2}), "axis_in_rank", "axis is 2"),
    (changed("softmax", {}, stored(2, 4), input=stored(2, 4)), "output_quantization", "0.00390625"),
    (changed("activation", {"function": "tanh"}, stored(4), input=stored(4)), "output_quantization", "0.0078125"),
    (changed("activation", {"a": "NaN"}), "not_nan", "NaN"),
    (changed("batch_norm", mean=floats(3)), "channel_count", "mean must have shape [4]"),
    (changed("group_norm", {"groups": 3}), "groups_divide", "the 4 channels"),
    (changed("layer_norm", gamma=floats(7)), "broadcast", "must have shape [8]"),
    (changed("layer_norm", {"axes": [1, -1]}), "axes_distinct", "twice"),
    (changed("quantize", {}, {}), "quantization_needed", "state the output's quantization"),
    (changed("quantize", {}, {}, scale=floats(3)), "scale_count", "3 scales for the 8 indices"),
    (changed("quantize", {"block_size": 3}, {}, scale=floats(2, 2)), "scale_count", "shape [2, 3]"),
    (changed("dequantize", scale=floats()), "two_scales", "not both"),
    (changed("resize", {"sizes": None}), "size_needed", "give sizes"),
    (changed("resize", {"sizes": None, "scales": [0, 1]}), "scale_positive", "not 0.0"),
    (changed("resize", {"coordinates": "tf_crop_and_resize", "roi": [0, 1]}), "roi_count", "4 fractions"),
    (changed("resize", input=floats(1, 3, 0, 2)), "input_empty", "[1, 3, 0, 2]"),
    (changed("max_unpool2d", indices={"shape": [1, 2, 2, 2], "dtype": "int64"}), "same_shape", "[1, 2, 2, 2]"),
    (changed("lstm", input_gate_bias=None), "missing_input", "input_gate_bias is needed for the input gate"),
    (changed("lstm", cell_to_forget_weights=floats(3)), "missing_input", "needed for peepholes"),
    (changed("lstm", cell_state_in=floats(2, 4)), "recurrent_shape", "[batch, units] = [2, 3], not [2, 4]"),
    (changed("qlstm", cell_state_in=stored(2, 3, dtype="int16")), "cell_scale", "not 0.5"),
    (changed("lstm_quantized", input=stored(2, 5, dtype="uint8")), "fixed_quantization", "must be 128, not 0"),
    (changed("gru_sequence", {"gate_order": "zzn"}), "gate_order", "not 'zzn'"),
    (changed("lstm_sequence", {"activations": ["relu"]}), "activation_count", "has 3"),
]


@pytest.mark.parametrize("call, rule, says", REFUSALS, ids=[f"{call[0]}-{rule}" for call, rule, _ in REFUSALS])
def test_a_refusal_names_the_rule_and_the_numbers(call, rule, says):
    assert_refused(opwright.validate(*call), rule, says=says)


@pytest.mark.parametrize(
    "call",
    [
        changed("conv2d", {"padding": 2**30}),
        changed("conv_transpose2d", {"strides": 2**40}),
        changed("resize", {"sizes": 2**40}),
        changed("resize", {"sizes": 1, "scales": 1e-11, "antialias": True}),
        changed("reorder_weights", {"block": 2**40}),
        changed("max_unpool2d", {"strides": 2**24}),
    ],
    ids=lambda call: call[0],
)
def test_a_small_call_cannot_ask_for_unbounded_work(call):
    assert opwright.validate(*call).code == "LIMIT_EXCEEDED"


LAYERS = (
    *("conv2d", "conv3d", "depthwise_conv2d", "conv_transpose2d", "conv_transpose3d", "reorder_weights"),
    *("fully_connected", "matmul", "gemm", "softmax", "log_softmax", "activation", "resize", "max_unpool2d"),
    *("quantize", "dequantize", "dynamic_quantize", "batch_norm", "fuse_batch_norm", "normalize_planar_yuv"),
    *("instance_norm", "group_norm", "layer_norm", "rms_norm", "mean_stddev_norm", "l2_normalize"),
    *("local_response_norm", "rnn", "lstm", "lstm_quantized", "qlstm", "rnn_sequence", "gru_sequence", "lstm_sequence"),
)
ODD_VALUES = (
    0,
    1,
    2,
    3,
    -1,
    True,
    False,
    0.5,
    2**31 - 1,
    2**62,
    1e300,
    [],
    [1, 2],
    [0, 1],
    [2, 0, 1],
    "same_lower",
    "gelu",
)
MUTATIONS = 100


def odd_call(rng, operator):
    """The example, with one size changed throughout, axes added or dropped, another type, and odd parameters."""

    def pick(options):
        return options[rng.integers(len(options))]

    example, sizes = operator.example.call(), {int(rng.integers(1, 9)): pick([0, 0, 1, 2])}
    dtype, inputs = pick(["float32", "float16", "bfloat16", "float64", "int8", "uint8", "int16", "int32"]), {}
    for name, info in example["inputs"].items():
        shape = [sizes.get(size, size) for size in info["shape"]]
        inputs[name] = {
            **info,
            "shape": pick([shape] * 6 * len(example["inputs"]) + [shape[1:], [1, *shape], shape[-1:], []]),
        }
        if info["dtype"] == "float32":
            inputs[name]["dtype"] = "int32" if name == "bias" and "int" in dtype else dtype
            if dtype in ("int8", "uint8", "int16") and name != "bias":
                inputs[name]["quantization"] = {"scale": [pick([0.1, 0.1, 1e-40, 1e38])], "zero_point": [3]}
        if rng.random() < 0.2:
            inputs[name]["layout"] = pick([None, "NCHW", "NHWC", "NDHWC"])
    if unused := [port.name for port in operator.inputs if port.name not in inputs and not port.binds]:
        like = pick(list(inputs.values()))
        inputs |= pick([{}, {}, {pick(unused): {**like, "shape": like["shape"][rng.integers(5) :]}}])
    params, fields = dict(example["params"]), operator.params.model_fields
    for name in (pick(list(fields)) for _ in range(rng.integers(3) if fields else 0)):
        kinds = getattr(fields[name].annotation, "__args__", [fields[name].annotation])
        members = [member.value for kind in kinds for member in getattr(kind, "__members__", {}).values()]
        params[name] = pick(members or ODD_VALUES)
    return {**example, "params": params, "inputs": inputs, "convention": pick([None, *Convention])}


@pytest.mark.parametrize("name", LAYERS)
def test_what_validate_accepts_runs_and_resolves_to_itself(name):
    operator, rng, accepted = find_operator(name), np.random.default_rng(0), 0
    for _ in range(MUTATIONS):
        call = odd_call(rng, operator)
        status = opwright.validate(name, call)
        if not status.ok or any(math.prod(info.shape) > 10**6 for info in status.outputs.values()):
            continue
        accepted += 1
        arrays = {port: random_array(rng, info["shape"], info["dtype"]) for port, info in call["inputs"].items()}
        results = reference(name, call, **arrays)
        for result, info in zip(results.values() if isinstance(results, dict) else [results], status.outputs.values()):
            assert (result.shape, result.dtype) == (info.shape, info.dtype.numpy), call
        node = CheckedCall(operator, Call(**call), {}).resolution.node
        params = json.loads(node.params.model_dump_json(exclude_none=True))
        for convention in Convention:
            again = Call(convention=convention, params=params, inputs=node.inputs, outputs=node.outputs)
            repeated = CheckedCall(operator, again, {}).resolution.node
            assert (repeated.params.model_dump_json(), repeated.outputs) == (
                node.params.model_dump_json(),
                node.outputs,
            ), call
    assert accepted
