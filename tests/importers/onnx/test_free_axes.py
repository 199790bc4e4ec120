"""One loaded model at several sizes, for translators that work sizes out themselves."""

import numpy as np
import pytest

import opwright
from tests.importers.onnx.building import model_over, normal, session_of

CONSTANTS = {"two": np.array(2), "window": normal(4), "size": np.array([6, 3, 5])}
CACHED = """
    s = Shape <start = 1, end = 2> (x)  total = Cast <to = 6> (s)  one = Constant <value = int32[1] {1}> ()
    b = Shape <end = 1> (x)  l = Sub(total, one)  last = Expand(l, b)
    e = Constant <value_ints = [-1]> ()  z = Constant <value_ints = [0]> ()  t = Constant <value_ints = [1]> ()
    old = Slice(x, z, e, t)  past = Unsqueeze(old, t)  new = Slice(x, e, s, t)
    y, y1, y2 = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
        (new, new, new, past, past, last, total)
"""
NODES = [
    'y = Einsum <equation = "bid,bjd->bij"> (x, x)  y1 = Einsum <equation = "bii->b"> (y)',
    "e = Constant <value_ints = [2]> ()  a = ReduceSum(x, e)  y = STFT(a, two, window)",
    "y = Hardmax <axis = 1> (x)  a = Flatten <axis = 2> (x)  y1 = EyeLike <k = -1> (a)",
    "y = CenterCropPad(x, size)",
    "a = Transpose <perm = [0,2,1]> (x)  y = AveragePool <kernel_shape = [6], strides = [3]> (a)",
    "a = RandomUniformLike <seed = 1.0> (x)  y = Add(a, x)",
    "a = Relu(x)  b = NonZero(a)  c = Transpose(b)  y = GatherND(x, c)",
    "s = SplitToSequence <axis = 1> (x, two)  t = SequenceErase(s)  y = ConcatFromSequence <axis = 1> (t)",
    "y = Attention <q_num_heads = 2, kv_num_heads = 2, is_causal = 1> (x, x, x)",
    "y = com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, x)",
    CACHED,
]


@pytest.mark.parametrize("nodes", NODES)
def test_every_size_agrees_with_onnx_runtime(nodes):
    proto = model_over(nodes, {"x": normal(1, 1, 8)}, 21 if "Random" in nodes else 23, CONSTANTS)
    for dim, name in zip(proto.graph.input[0].type.tensor_type.shape.dim, ("batch", "length")):
        dim.dim_param = name
    model = opwright.load_model(proto.SerializeToString())
    for batch, length in ((2, 7), (3, 9), (2, 4), (1, 12)):
        inputs = {"x": normal(batch, length, 8)}
        for ours, theirs in zip(model.run(inputs).values(), session_of(proto, False).run(None, inputs), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5, strict=True)
