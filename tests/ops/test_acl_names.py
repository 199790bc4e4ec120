"""Every operator of Arm Compute Library has a name here, and the page that maps them is right."""

import re

import pytest

import opwright
from opwright.ops.registry import operators
from support.prerequisites import ROOT

NAMES = """
abs activation add add_mul_add argmax argmin batch_norm batch_to_space bitwise_and bitwise_not bitwise_or
bitwise_xor bounding_box_transform cast channel_shuffle concat conv2d conv3d conv_transpose2d copy crop crop_resize
depth_to_space depthwise_conv2d dequantize detection_post_process div equal exp fft fft2d fill flatten floor
fully_connected fuse_batch_norm gather gemm generate_proposals greater greater_equal in_top_k instance_norm
l2_normalize less less_equal local_response_norm log log_softmax logical_and logical_not logical_or lstm
lstm_quantized matmul max_unpool2d maximum mean_stddev_norm minimum mul neg normalize_planar_yuv not_equal pad
permute pool2d pool3d pow prelu prior_box qlstm quantize range reduce reorder_weights reshape resize reverse rnn
roi_align roi_pool round rsqrt scatter select sin slice softmax space_to_batch space_to_depth split
squared_difference stack strided_slice sub tile unstack
"""


def test_every_acl_operator_is_in_the_registry():
    assert set(NAMES.split()) - set(operators()) == set()


def test_the_page_maps_all_97_functions_onto_those_names():
    rows = re.findall(r"^\| (\w+) \| (`[^|]+)\|", (ROOT / "docs" / "acl-names.md").read_text(), re.MULTILINE)
    assert len(dict(rows)) == 97
    assert {name for _, ours in rows for name in re.findall(r"`(\w+)`", ours)} == set(NAMES.split())


def test_each_of_acls_names_leads_to_its_operator():
    for theirs, ours in re.findall(r"^\| (\w+) \| (`[^|]+)\|", (ROOT / "docs" / "acl-names.md").read_text(), re.M):
        hinted = set(re.findall(r"'(\w+)'", opwright.validate(f"NE{theirs}", {}).description)[1:])
        assert hinted and hinted <= set(re.findall(r"`(\w+)`", ours)), theirs


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("arm_compute::CLPoolingLayer", "'pool2d'"),
        ("MaxPool", "'pool2d' or 'pool3d'"),
        ("torch.nn.functional.avg_pool2d", "'pool2d'"),
        ("DEPTHWISE_CONV_2D", "'depthwise_conv2d'"),
        ("NEG", "'neg'"),
        ("aten::linear", "'fully_connected'"),
        ("LayerNormalisation", "'layer_norm'"),
    ],
)
def test_other_frameworks_names_get_a_hint(name, hint):
    assert opwright.validate(name, {}).description.endswith(f"did you mean {hint}?")


def tensor(*shape, dtype="float32", **fields):
    return {"shape": shape, "dtype": dtype, **fields}


NHWC, NCHW = tensor(1, 6, 6, 4, layout="NHWC"), tensor(1, 4, 6, 6)
BYTES = NHWC | {"dtype": "uint8", "quantization": {"scale": 0.5}}


@pytest.mark.parametrize(
    ("operator", "params", "inputs", "says"),
    [
        ("conv2d", {"groups": 2}, {"input": NHWC, "weights": tensor(4, 3, 3, 2)}, "grouped convolution in NHWC"),
        ("conv2d", {"groups": 2}, {"input": NCHW, "weights": tensor(4, 2, 3, 3)}, None),
        ("conv3d", {}, {"input": tensor(1, 2, 3, 3, 3), "weights": tensor(1, 2, 1, 1, 1)}, "NDHWC"),
        ("conv_transpose2d", {"dilations": 2}, {"input": NCHW, "weights": tensor(4, 4, 3, 3)}, "dilations"),
        ("pool2d", {"kind": "max", "window": 2, "dilations": 2}, {"input": NCHW}, "dilated"),
        ("pool2d", {"kind": "max", "window": 2}, {"input": NCHW | {"dtype": "float64"}}, "float64"),
        ("pool2d", {"kind": "avg", "window": 3, "padding": 1}, {"input": BYTES}, "counts its padding"),
        ("pool2d", {"kind": "max", "window": 3, "indices": True}, {"input": NCHW}, "indices"),
        ("softmax", {}, {"input": tensor(2, 2, 2, 2, 2)}, "more than 4 axes"),
        ("softmax", {}, {"input": tensor(1, 2, 2, 2, 2)}, None),
        ("matmul", {}, {"a": tensor(3, 4), "b": tensor(2, 4, 5)}, "broadcast"),
        ("fft", {}, {"input": tensor(22)}, "prime factor"),
        ("fft", {}, {"input": tensor(7 * 64)}, None),
    ],
)
def test_acl_warns_of_what_the_library_itself_refuses(operator, params, inputs, says):
    status = opwright.validate(operator, {"convention": "acl", "params": params, "inputs": inputs})
    assert status.ok
    assert [says in warning for warning in status.warnings] == ([True] if says else [])
