"""Every operator of Arm Compute Library has a name here, and the page that maps them is right."""

import re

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
