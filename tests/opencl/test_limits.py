"""Values at the ends of float32's range, the smallest geometries, and devices that run only small work groups."""

import itertools

import numpy as np
import pytest

import opwright
from opwright.core.deadline import time_limit
from opwright.runtime.api import shared_plans
from tests.graph.support import refused
from tests.opencl.harness import check, draw, rng, scaled
from tests.support import assert_refused, reference

SCALES = (1e20, 1e30, 1e38, 1e-22, 1e-30)
ROWS = np.float32([[1, -2, 3], [3, 3, -3], [2, 2, 2], [1e-6, 0, 1], [0, 0, 0]])
FOLDS = [
    *[("reduce", {"kind": kind, "axes": [3]}) for kind in ("sum", "mean", "l2")],
    *[(name, {"epsilon": epsilon}) for name in ("layer_norm", "rms_norm", "l2_normalize") for epsilon in (0, 1e-5)],
    *[("mean_stddev_norm", {"axes": [3], "epsilon_under_root": root}) for root in (False, True)],
    ("instance_norm", {"axis": 2}),
    *[("pool2d", {"kind": kind, "window": [1, 3]}) for kind in ("avg", "l2")],
    *[
        ("local_response_norm", {"kind": "in_map_1d", "size": 3, "alpha": 1, "beta": beta, "kappa": kappa})
        for beta, kappa in ((0.5, 0), (0.75, 1))
    ],
]


@pytest.mark.parametrize(("operator", "params"), FOLDS)
def test_huge_and_tiny_values_stay_in_range_on_the_way(operator, params):
    for scale in SCALES:
        x, call = (ROWS * np.float32(scale))[None, None], {"params": params}
        found = opwright.compute(operator, {**call, "backend": "opencl"}, input=x)
        wanted = reference(operator, call, input=x)
        np.testing.assert_allclose(found, wanted, 4e-6, 1e-6 * np.nanmax(np.abs(wanted[np.isfinite(wanted)])))


def test_a_product_and_a_logarithm_of_huge_values():
    check("reduce", {"kind": "prod", "axes": [0]}, input=np.float32([1e30, 1e30, 1e-30, 1e-25]))
    check("reduce", {"kind": "log_sum", "axes": [0]}, input=np.float32([3e38, 3e38]))


def test_8_bit_softmax_under_acl():
    check("softmax", {}, {"convention": "acl", "inputs": {"input": scaled(0.1, 3)}}, input=draw("uint8", 4, 9))


def small_windows(count):
    """For height and width: size, window, stride, dilation, and the padding before and after."""
    axes = itertools.product((1, 2, 5), (1, 2, 3), (1, 2), (1, 2), (0, 1), (0, 1))
    fitting = [it for it in axes if it[0] + it[4] + it[5] >= (it[1] - 1) * it[3] + 1 and max(it[4:]) < it[1]]
    for pair in rng.choice(fitting, (count, 2)):
        size, window, strides, dilations, *sides = pair.T.tolist()
        yield size, window, {"strides": strides, "dilations": dilations, "padding": list(zip(*sides))}


@pytest.mark.parametrize(("dtype", "layout"), [("float16", "NHWC"), ("float32", "NCHW")])
def test_no_window_reads_beyond_its_input(dtype, layout):
    call = {"inputs": {"input": {"layout": layout}}}
    for size, window, geometry in small_windows(40):
        x = draw(dtype, *((1, *size, 16) if layout == "NHWC" else (1, 16, *size)))
        check("pool2d", {"kind": "avg", "window": window, **geometry}, call, input=x)
        check("conv2d", {"weights_layout": "OHWI", **geometry}, call, input=x, weights=draw(dtype, 3, *window, 16))
        check(
            "depthwise_conv2d", {"weights_layout": "HWO", **geometry}, call, input=x, weights=draw(dtype, *window, 16)
        )


@pytest.fixture
def largest_group(device, monkeypatch):
    """Lowers what the driver reports as CL_KERNEL_WORK_GROUP_SIZE, and fails any launch above it."""

    def lower(size):
        def enqueue(launches, stream=0, plain=device.enqueue):
            assert all(group <= size for _, _, (group,) in launches)
            plain(launches, stream)

        monkeypatch.setattr(device, "_largest_group", lambda kernel: size)
        monkeypatch.setattr(device, "enqueue", enqueue)
        shared_plans().clear()

    yield lower
    shared_plans().clear()


def test_kernels_run_in_small_groups_where_the_driver_asks_for_them(largest_group):
    largest_group(96)
    check("matmul", {}, a=draw("float32", 70, 19), b=draw("float32", 19, 67))
    check("softmax", {}, input=draw("float32", 3, 3000))
    check("softmax", {"axis": 0}, input=draw("float32", 7, 300))
    check("permute", {"order": [1, 0]}, exact=True, input=draw("float32", 67, 70))
    check("pad", {"padding": [[0, 1], [2, 0]]}, exact=True, input=draw("float32", 50, 70))
    check("depthwise_conv2d", {}, input=draw("float32", 1, 4, 30, 30), weights=draw("float32", 4, 3, 3))


def test_a_kernel_that_cannot_run_even_so_is_refused_by_name(largest_group):
    largest_group(32)
    status = refused(opwright.compute, "softmax", {"backend": "opencl"}, input=draw("float32", 3, 5))
    assert_refused(status, "device_work_group", "backend", "UNSUPPORTED")
    assert "softmax needs work groups of 64" in status.description


def test_the_device_keeps_a_time_limit():
    with time_limit(0):
        status = refused(opwright.compute, "softmax", {"backend": "opencl"}, input=draw("float32", 3, 5))
    assert_refused(status, "time_limit", code="LIMIT_EXCEEDED")


def test_a_forked_child_is_told_that_the_driver_is_gone(monkeypatch):
    run, x = opwright.prepare("softmax", {"backend": "opencl"}), draw("float32", 3, 5)
    run(input=x)
    monkeypatch.setattr("os.getpid", lambda: -1)
    for given in (x, x[:1]):
        assert_refused(refused(run, input=given), "backend_available", code="UNAVAILABLE")
