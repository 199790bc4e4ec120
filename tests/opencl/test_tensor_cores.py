"""FP16 products on NVIDIA, in every tile and by both kinds of instruction."""

import pytest

from tests.opencl.harness import check, draw


@pytest.fixture(autouse=True, params=["own", "mma.sync"])
def instructions(request, device, traits):
    if not device.traits.has_tensor_cores:
        pytest.skip("the device has no tensor cores")
    # With one unit, the largest tile that suits the columns is taken.
    traits(units=1, **({} if request.param == "own" else {"capability": 8}))


@pytest.mark.parametrize("columns", [9, 32, 64, 104, 520])
@pytest.mark.parametrize("depth", [5, 32, 72, 200, 1096])
def test_products(columns, depth):
    a, b = draw("float16", 300, depth), draw("float16", depth, columns)
    check("matmul", {"activation": "relu"}, None, "opencl_tensor_cores", a=a, b=b, bias=draw("float16", columns))


@pytest.mark.parametrize("channels", [3, 40])
def test_convolutions(channels):
    x, weights = draw("float16", 3, 17, 15, channels), draw("float16", 48, 3, 3, channels)
    params, call = {"strides": 2, "padding": "same_upper"}, {"inputs": {"input": {"layout": "NHWC"}}}
    check("conv2d", params, call, "opencl_tensor_cores", input=x, weights=weights)


@pytest.mark.parametrize("transpose_b", [False, True])
def test_batches_of_matrices(transpose_b):
    b = draw("float16", 3, *(136, 72)[:: 1 if transpose_b else -1])
    check("matmul", {"transpose_b": transpose_b}, None, "opencl_tensor_cores", a=draw("float16", 2, 1, 130, 72), b=b)
