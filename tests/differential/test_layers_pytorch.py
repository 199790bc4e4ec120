"""The convention pytorch against PyTorch."""

import numpy as np
import pytest

from support.prerequisites import oracle
from tests.differential.draws import Draw, assert_agree, ours, seeded

torch = oracle("torch")
functional = torch.nn.functional
every_rank = pytest.mark.parametrize("rank", [2, 3])


def theirs(function, *arguments, **keywords):
    def converted(value):
        return torch.from_numpy(value) if isinstance(value, np.ndarray) else value

    return function(*map(converted, arguments), **{name: converted(value) for name, value in keywords.items()})


@seeded(6)
@every_rank
@pytest.mark.parametrize("transposed", [False, True])
def test_convolution(seed, rank, transposed):
    draw = Draw(seed)
    (groups, inputs, outputs), window = draw.ints(1, 3, 3), draw.ints(1, 3, rank)
    x, bias = draw.array([*[2] * draw.flag(), groups * inputs, *draw.ints(5, 8, rank)]), draw.array([groups * outputs])
    weights = draw.array([groups * inputs, outputs, *window] if transposed else [groups * outputs, inputs, *window])
    strides, dilations = draw.ints(1, 3, rank), draw.ints(1, 2, rank)
    shared = {"groups": groups, "padding": draw.ints(0, 2, rank)}
    if transposed:
        shared["output_padding"] = [draw.int(0, stride - 1) for stride in strides]
    operator = f"conv{'_transpose' * transposed}{rank}d"
    expected = theirs(getattr(functional, operator), x, weights, bias, stride=strides, dilation=dilations, **shared)
    params = shared | {"strides": strides, "dilations": dilations}
    assert_agree(ours("pytorch", operator, params, input=x, weights=weights, bias=bias), expected)


def test_depthwise_convolution_and_linear():
    draw = Draw(0)
    x, weights = draw.array([2, 3, 6, 5]), draw.array([6, 1, 3, 2])
    expected = theirs(functional.conv2d, x, weights, groups=3)
    assert_agree(ours("pytorch", "depthwise_conv2d", {}, input=x, weights=weights), expected)
    weights, bias = draw.array([4, 5]), draw.array([4])
    expected = theirs(functional.linear, x, weights, bias)
    assert_agree(ours("pytorch", "fully_connected", {}, input=x, weights=weights, bias=bias), expected)


@pytest.mark.parametrize("name", ["relu6", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish", "tanh"])
def test_activation(name):
    x = Draw(0).array([500]) * 4
    assert_agree(ours("pytorch", "activation", {"function": name}, input=x), theirs(getattr(functional, name), x))


@seeded(6)
def test_quantize(seed):
    quantization = Draw(seed).quantization("uint8")
    (scale,), (point,) = quantization.values()
    x = (np.arange(-512, 512) / 2 * scale).astype(np.float32)
    rounded = theirs(torch.fake_quantize_per_tensor_affine, x, scale, point, 0, 255).numpy()
    expected = (np.rint(rounded / scale) + point).astype(np.uint8)
    assert_agree(ours("pytorch", "quantize", {}, {"quantization": quantization}, input=x), expected)


@seeded(6)
def test_normalizations(seed):
    draw = Draw(seed)
    x, gamma, beta = draw.array([2, 6, *draw.ints(3, 5, draw.int(1, 3))]), draw.array([6]), draw.array([6])
    mean, variance, size, inner = draw.array([6]), np.abs(draw.array([6])), draw.int(1, 5), draw.array(x.shape[-2:])
    affine = {"gamma": gamma, "beta": beta}
    for operator, params, given, expected in (
        (
            "batch_norm",
            {},
            affine | {"mean": mean, "variance": variance},
            theirs(functional.batch_norm, x, mean, variance, gamma, beta),
        ),
        ("instance_norm", {}, affine, theirs(functional.instance_norm, x, weight=gamma, bias=beta)),
        ("group_norm", {"groups": 3}, affine, theirs(functional.group_norm, x, 3, gamma, beta)),
        ("layer_norm", {}, {"gamma": inner}, theirs(functional.layer_norm, x, inner.shape, inner)),
        ("rms_norm", {"epsilon": 0.1}, {"gamma": inner}, theirs(functional.rms_norm, x, inner.shape, inner, 0.1)),
        ("l2_normalize", {"p": size}, {}, theirs(functional.normalize, x, size)),
        ("local_response_norm", {"size": size, "alpha": 0.5}, {}, theirs(functional.local_response_norm, x, size, 0.5)),
    ):
        assert_agree(ours("pytorch", operator, params, input=x, **given), expected)


@seeded(15)
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
def test_resize(seed, mode):
    draw = Draw(seed)
    x, smooth = draw.array([2, 2, *draw.ints(3, 14, 2)]), mode.startswith("bi")
    aligned, antialias = smooth and draw.flag(), smooth and draw.flag()
    sizes, scales = draw.pick((draw.ints(2, 25, 2), None), (None, [draw.pick(0.7, 1.7), draw.pick(0.75, 2.5)]))
    keywords = {"align_corners": aligned, "antialias": antialias and not aligned} if smooth else {}
    coordinates = "align_corners" if aligned else "half_pixel" if mode == "nearest-exact" else None
    params = {"mode": mode.removesuffix("-exact"), "sizes": sizes, "scales": scales, "coordinates": coordinates}
    expected = theirs(functional.interpolate, x, sizes, scales, mode, **keywords)
    assert_agree(ours("pytorch", "resize", params | {"antialias": keywords.get("antialias")}, input=x), expected)


@seeded(20)
@every_rank
def test_pooling(seed, rank):
    draw = Draw(seed)
    x, window, ceil = draw.array([2, 3, *draw.ints(7, 10, rank)]), draw.ints(1, 4, rank), draw.flag()
    strides, padding = draw.pick(None, draw.ints(1, 3, rank)), [draw.int(0, size // 2) for size in window]
    params = {"window": window, "strides": strides, "rounding": "ceil" if ceil else "floor", "padding": padding}
    operator, counted, dilations = f"pool{rank}d", draw.flag(), draw.ints(1, 2, rank)
    expected = theirs(getattr(functional, f"avg_{operator}"), x, window, strides, padding, ceil, counted)
    assert_agree(ours("pytorch", operator, params | {"kind": "avg", "exclude_padding": not counted}, input=x), expected)
    expected = theirs(getattr(functional, f"max_{operator}"), x, window, strides, padding, dilations, ceil, True)
    params |= {"kind": "max", "dilations": dilations, "indices": True}
    assert_agree(ours("pytorch", operator, params, input=x), expected)


@seeded(4)
def test_unpooling(seed):
    draw = Draw(seed)
    window = draw.ints(1, 3, 2)
    pooled = theirs(functional.max_pool2d, draw.array([2, 3, 6, 12]), window, return_indices=True)
    results = ours("pytorch", "max_unpool2d", {"window": window}, input=pooled[0].numpy(), indices=pooled[1].numpy())
    assert_agree(results, functional.max_unpool2d(*pooled, window))


@pytest.mark.parametrize("size", [2, 3])
def test_pixel_shuffle(size):
    x, params = Draw(size).array([2, 2 * size * size, size, 2 * size]), {"block_size": size}
    assert_agree(ours("pytorch", "depth_to_space", params, input=x), theirs(functional.pixel_shuffle, x, size))
    assert_agree(ours("pytorch", "space_to_depth", params, input=x), theirs(functional.pixel_unshuffle, x, size))


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_sequences(name):
    torch.manual_seed(0)
    module, x = getattr(torch.nn, name)(5, 3, bidirectional=True).requires_grad_(False), Draw(0).array([4, 2, 5])
    ports = ("weights", "recurrent_weights", "bias", "recurrent_bias")
    given = {port: np.stack(pair) for port, pair in zip(ports, zip(*module.all_weights))}
    output, states = theirs(module, x)
    expected = [output.reshape(4, 2, 2, 3).transpose(1, 2), *(states if name == "LSTM" else [states])]
    assert_agree(
        ours("pytorch", f"{name.lower()}_sequence", {"direction": "bidirectional"}, input=x, **given), expected
    )
