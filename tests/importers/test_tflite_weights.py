"""Weights that are sparse, narrower than a byte, or quantised in a float model."""

import itertools

import numpy as np
import pytest

import opwright
from support.oracles.tflite_files import T, const, litert, model_of, packed, schema, single
from tests.graph.support import refused
from tests.support import assert_refused, random_array

RNG = np.random.default_rng(0)


def index_vector(kind, values):
    return getattr(schema.SparseIndexVector, kind), getattr(schema, f"{kind}T")(values)


def sparse_form(dense, order, block, sparse_levels, kind):
    """The stored values and the sparsity. `block` has a block's size for some axes."""
    blocked = dense.reshape(
        [it for axis, size in enumerate(dense.shape) for it in (-(-size // block.get(axis, 1)), block.get(axis, 1))]
    )
    kept = [*range(0, blocked.ndim, 2), *(2 * axis + 1 for axis in block)]
    tree = blocked.transpose([*kept, *sorted({*range(blocked.ndim)} - {*kept})]).reshape(
        [blocked.shape[it] for it in kept]
    )
    nodes, levels = [tree.transpose(order)], []
    for level in range(tree.ndim):
        levels.append(metadata := schema.DimensionMetadataT())
        children = [
            [at for at, child in enumerate(node) if level not in sparse_levels or child.any()] for node in nodes
        ]
        if level in sparse_levels:
            metadata.format, segments = schema.DimensionType.SPARSE_CSR, [0, *itertools.accumulate(map(len, children))]
            metadata.arraySegmentsType, metadata.arraySegments = index_vector(kind, segments)
            metadata.arrayIndicesType, metadata.arrayIndices = index_vector(kind, [*itertools.chain(*children)])
        else:
            metadata.denseSize = len(nodes[0])
        nodes = [node[at] for node, places in zip(nodes, children) for at in places]
    return np.array(nodes), schema.SparsityParametersT(list(order), list(block) or None, levels)


def densifying(dense, *form):
    values, sparsity = sparse_form(dense, *form)
    tensors = [T(dense.shape, dense.dtype.name, data=values), T(dense.shape, dense.dtype.name)]
    model = model_of((tensors, [("DENSIFY", [0], [1], None)], [1]))
    model.subgraphs[0].tensors[0].sparsity = sparsity
    return model


@pytest.mark.parametrize(
    ("dtype", "form"),
    [
        ("float32", ((0, 1), {}, {1}, "Int32Vector")),
        ("float16", ((1, 0), {}, {0, 1}, "Uint16Vector")),
        ("int8", ((0, 1, 2), {1: 4}, {1}, "Uint8Vector")),
        ("float32", ((0, 1, 2, 3), {0: 2, 1: 4}, {1}, "Uint8Vector")),
    ],
)
def test_densify(dtype, form):
    dense = random_array(RNG, (6, 12), dtype) * (RNG.random((6, 12)) < 0.2)
    data = packed(densifying(dense, *form))
    np.testing.assert_array_equal(litert(data, []).get_tensor(1), dense)
    np.testing.assert_array_equal(opwright.load_model(data).run({})["t1"], dense, strict=True)


def test_a_damaged_or_huge_sparse_tensor_is_refused():
    model = densifying(np.eye(3, dtype=np.float32), (0, 1), {}, {1}, "Int32Vector")
    tensor = model.subgraphs[0].tensors[0]
    tensor.sparsity.dimMetadata[1].arrayIndices.values[2] = 3
    assert_refused(refused(opwright.load_model, packed(model)), "tflite_format", says="outside an axis of 3")
    tensor.shape = [2**30, 2**30]
    assert_refused(refused(opwright.load_model, packed(model)), "max_inflated_bytes", code="LIMIT_EXCEEDED")


def narrow(shape, bits, **quantization):
    values = RNG.integers(-(1 << bits - 1), 1 << bits - 1, shape)
    fields = np.resize(values, -(-values.size * bits // 8) * 8 // bits).reshape(-1, 8 // bits) & (2**bits - 1)
    data = (fields << np.arange(0, 8, bits)).sum(1).astype(np.uint8)
    return values, T(shape, f"int{bits}", data=data, **quantization)


def scales(*shape):
    return RNG.uniform(0.01, 0.1, shape).astype(np.float16)


@pytest.mark.parametrize(
    ("name", "kind", "shape", "axis", "dtype"),
    [
        *(("FULLY_CONNECTED", "FullyConnected", (5, 3), 0, dtype) for dtype in ("int8", "int16")),
        *(("CONV_2D", "Conv2D", (5, 3, 1, 3), 0, dtype) for dtype in ("int8", "int16")),
        ("DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 3, 1, 3), 3, "int8"),
    ],
)
def test_int4_weights_in_a_quantised_layer(name, kind, shape, axis, dtype):
    x, channels = T((1, 4, 4, 3), dtype, 0.5), shape[axis]
    weights = narrow(shape, 4, scale=scales(channels), axis=axis)[1]
    bias = const(RNG.integers(-99, 99, channels), "int32" if dtype == "int8" else "int64", scale=weights.scale / 2)
    data = single(name, [x, weights, bias], [x], (kind, {} if len(shape) == 2 else {"strideH": 1, "strideW": 1}))
    values = random_array(RNG, x.shape, dtype)
    np.testing.assert_array_equal(opwright.load_model(data).run(values)["t3"], litert(data, [values]).get_tensor(3))


def exact_in_eight_bits(rows, depth):
    """LiteRT quantises the input of a hybrid layer, which loses nothing of these."""
    values = RNG.integers(-127, 128, (rows, depth))
    values[:, :2] = 127, -127
    return np.float32(values / 64)


@pytest.mark.parametrize("bits", [4, 2])
@pytest.mark.parametrize(("depth", "channels"), [(7, 1), (32, 5), (200, 5), (256, 1)])
def test_narrow_weights_of_a_float_layer_are_multiplied_as_they_are_packed(depth, channels, bits):
    (values, weights), bias = narrow((5, depth), bits, scale=scales(channels)), RNG.standard_normal(5)
    inputs = [T((3, depth)), weights, const(bias, "float32")]
    data = single("FULLY_CONNECTED", inputs, [T((3, 5))], ("FullyConnected", {"fusedActivationFunction": 1}))
    model, x = opwright.load_model(data), exact_in_eight_bits(3, depth)
    result = model.compute(x)
    assert "matmul_nbits" in result.kernels
    assert model.describe().weight_bytes == weights.data.size + 5 * 4
    wanted = np.maximum(x @ (values * weights.scale[:, None].astype(np.float32)).T + bias, 0)
    np.testing.assert_allclose(result.arrays["t3"], wanted, atol=1e-5)
    if bits == 4 and depth % 2 == 0:
        np.testing.assert_allclose(litert(data, [x]).get_tensor(3), wanted, atol=1e-4)


def in_blocks(name, source, output, options=None):
    (values, weights), table = narrow((8, 64), 4), scales(8, 2)
    model = model_of(([source, weights, const(table, "float16"), output], [(name, [0, 1], [3], options)], [3]))
    model.subgraphs[0].tensors[1].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=schema.BlockwiseQuantizationT(2, -1, 32)
    )
    return packed(model), values * table.repeat(32, 1).astype(np.float32)


def test_scales_in_blocks():
    data, real = in_blocks("FULLY_CONNECTED", T((3, 64)), T((3, 8)), ("FullyConnected", {}))
    x = exact_in_eight_bits(3, 64)
    np.testing.assert_allclose(opwright.load_model(data).run(x)["t3"], x @ real.T, atol=1e-5)
    np.testing.assert_allclose(
        litert(data, [x], "BUILTIN_WITHOUT_DEFAULT_DELEGATES").get_tensor(3), x @ real.T, atol=0.05
    )
    data, real = in_blocks("EMBEDDING_LOOKUP", T((3,), "int32"), T((3, 64)))
    rows = np.int32([7, 0, 7])
    np.testing.assert_array_equal(opwright.load_model(data).run(rows)["t3"], real[rows])
    np.testing.assert_array_equal(litert(data, [rows]).get_tensor(3), real[rows])
    status = refused(opwright.load_model, in_blocks("BATCH_MATMUL", T((3, 8)), T((3, 64)))[0])
    assert_refused(status, "tflite_supported", code="UNSUPPORTED", says="BlockwiseQuantization")


@pytest.mark.parametrize(("bits", "depth", "channels"), [(8, 5, 1), (8, 5, 6), (4, 6, 6), (4, 5, 1), (2, 8, 6)])
def test_a_quantised_embedding(bits, depth, channels):
    values, table = narrow((6, depth), bits, scale=scales(channels))
    data, rows = single("EMBEDDING_LOOKUP", [T((3,), "int32"), table], [T((3, depth))]), np.int32([5, 0, 3])
    wanted = (values * table.scale[:, None].astype(np.float32))[rows]
    np.testing.assert_allclose(opwright.load_model(data, backend="reference").run(rows)["t2"], wanted, rtol=1e-6)
    if depth * bits % 8 == 0:  # LiteRT misreads a row that starts within a byte.
        np.testing.assert_allclose(litert(data, [rows]).get_tensor(2), wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "kind", "shape", "axis"),
    [("CONV_2D", "Conv2D", (5, 2, 2, 8), 0), ("DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 2, 2, 8), 3)],
)
def test_dynamic_range_convolutions(name, kind, shape, axis):
    weights = const(RNG.integers(-127, 128, shape), "int8", scale=scales(shape[axis]), axis=axis)
    inputs = [T((1, 3, 3, 8)), weights, const(np.ones(shape[axis]), "float32")]
    data = single(name, inputs, [T((1,))], (kind, {"strideH": 1, "strideW": 1}))
    x = exact_in_eight_bits(1, 72).reshape(1, 3, 3, 8)
    x.flat[1] = -2  # These layers quantise their input with a zero point.
    ours = opwright.load_model(data, backend="reference").run(x)["t3"]
    np.testing.assert_allclose(ours, litert(data, [x]).get_tensor(3), atol=1e-4)
