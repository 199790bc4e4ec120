"""Pooling, convolutions, products, activations, normalisations, resampling and quantisation."""

from tests.conformance.webnn.base import op, reshape

_EPSILON = 1e-5


def _pairs(padding):
    return [padding[:2], padding[2:]]


def _pool(kind):
    def run(
        input, layout="nchw", padding=(0,) * 4, windowDimensions=None, roundingType="floor", outputSizes=None, **rest
    ):
        spatial = slice(2, 4) if layout == "nchw" else slice(1, 3)
        params = {"kind": kind, "window": windowDimensions or input.shape[spatial], "padding": _pairs(padding), **rest}

        def pooled(rounding):
            return op("pool2d", {**params, "rounding": rounding, "keep_last_window": True}, layout=layout, input=input)

        if outputSizes is None:
            return pooled(roundingType)
        # outputSizes is one of the two roundings, and overrides the stated one.
        return next(result for result in map(pooled, ("floor", "ceil")) if list(result.shape[spatial]) == outputSizes)

    return run


def _conv(input, filter, bias=None, padding=(0,) * 4, inputLayout="nchw", filterLayout="oihw", **rest):
    params = {"padding": _pairs(padding), "weights_layout": filterLayout, **rest}
    return op("conv2d", params, layout=inputLayout, input=input, weights=filter, bias=bias)


def _conv_transpose(
    input,
    filter,
    bias=None,
    padding=(0,) * 4,
    inputLayout="nchw",
    filterLayout="iohw",
    outputPadding=None,
    outputSizes=None,
    **rest,
):
    params = {"padding": _pairs(padding), "weights_layout": filterLayout, **rest}
    params |= {"output_size": outputSizes} if outputSizes else {"output_padding": outputPadding}
    return op("conv_transpose2d", params, layout=inputLayout, input=input, weights=filter, bias=bias)


def _gemm(a, b, c=None, aTranspose=False, bTranspose=False, **factors):
    return op("gemm", {"transpose_a": aTranspose, "transpose_b": bTranspose, **factors}, a=a, b=b, c=c)


def _activation(function, alpha=None, beta=None):
    def run(input, alpha=alpha, beta=beta):
        return op("activation", {"function": function, "a": alpha, "b": beta}, input=input)

    return run


def _batch_norm(scale=None, bias=None, axis=1, epsilon=_EPSILON, **inputs):
    return op("batch_norm", {"axis": axis, "epsilon": epsilon}, gamma=scale, beta=bias, **inputs)


def _instance_norm(input, scale=None, bias=None, layout="nchw", epsilon=_EPSILON):
    return op("instance_norm", {"epsilon": epsilon}, layout=layout, input=input, gamma=scale, beta=bias)


def _layer_norm(input, scale=None, bias=None, axes=None, epsilon=_EPSILON):
    axes = list(range(1, input.ndim)) if axes is None else axes
    return op("layer_norm", {"axes": axes, "epsilon": epsilon}, input=input, gamma=scale, beta=bias)


def _resample(input, mode="nearest-neighbor", axes=(2, 3), scales=(1, 1), sizes=None):
    params = {"mode": mode.removesuffix("-neighbor"), "axes": axes}
    return op("resize", params | ({"sizes": sizes} if sizes else {"scales": scales}), input=input)


def _by_scales(name):
    def run(input, scale, zeroPoint):
        shape = (1,) * (input.ndim - scale.ndim) + scale.shape
        return op(name, input=input, scale=reshape(scale, *shape), zero_point=reshape(zeroPoint, *shape))

    return run


MAPPINGS = {
    "averagePool2d": _pool("avg"),
    "l2Pool2d": _pool("l2"),
    "maxPool2d": _pool("max"),
    "conv2d": _conv,
    "convTranspose2d": _conv_transpose,
    "gemm": _gemm,
    "matmul": lambda a, b: op("matmul", a=a, b=b),
    "softmax": lambda input, axis=1: op("softmax", {"axis": axis}, input=input),
    "elu": _activation("elu", 1),
    "gelu": _activation("gelu"),
    "hardSigmoid": _activation("hard_sigmoid", 0.2, 0.5),
    "hardSwish": _activation("hard_swish"),
    "leakyRelu": _activation("leaky_relu", 0.01),
    "linear": _activation("linear", 1, 0),
    "relu": _activation("relu"),
    "sigmoid": _activation("logistic"),
    "softplus": _activation("soft_relu"),
    "softsign": _activation("softsign"),
    "batchNormalization": _batch_norm,
    "instanceNormalization": _instance_norm,
    "layerNormalization": _layer_norm,
    "resample2d": _resample,
    "quantizeLinear": _by_scales("quantize"),
    "dequantizeLinear": _by_scales("dequantize"),
}
