"""The operators that only move data, against the reference."""

import numpy as np
import pytest

from opwright.runtime.copying import copy_into
from tests.cpu.harness import fenced, run_guarded
from tests.support import random_array, reference

every_size = pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
SIZES = [1, 2, 3, 4, 7, 15, 16, 17, 33, 64, 70]


def check(operator, call, x):
    result = run_guarded(operator, call, input=x)
    assert result.tobytes() == reference(operator, call, input=x).tobytes(), (call, x.shape)


@every_size
def test_permute(dtype):
    rng = np.random.default_rng(0)
    for _ in range(120):
        shape = rng.choice(SIZES, rng.integers(0, 6)).tolist()
        if np.prod(shape) < 500_000:
            order = rng.permutation(len(shape)).tolist()
            check("permute", {"params": {"order": order}}, random_array(rng, shape, dtype))


@every_size
@pytest.mark.parametrize("shape", [(2, 5003, 3), (2, 3, 20011), (301, 1, 517), (3, 4099, 20)])
def test_planes_that_are_cut_into_tiles(dtype, shape):
    for order in ([0, 2, 1], [2, 1, 0], [1, 0, 2]):
        check("permute", {"params": {"order": order}}, random_array(np.random.default_rng(1), shape, dtype))


@every_size
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_block_operators(dtype, layout):
    rng = np.random.default_rng(2)

    def image(*nhwc):
        return random_array(rng, [dict(zip("NHWC", map(int, nhwc)))[letter] for letter in layout], dtype)

    info = {"layout": layout, **({"quantization": {"scale": 1, "zero_point": 7}} if dtype == "uint8" else {})}
    for _ in range(25):
        (n, high, wide, size), (h, w, c) = rng.integers(1, 4, 4).tolist(), rng.choice(SIZES[3:9], 3) - [0, 0, 3]
        margins = rng.integers(0, [[2 * high], [2 * wide]], (2, 2))
        block = {"height": high, "width": wide}
        cropped = (h * high - margins[0].sum(), w * wide - margins[1].sum())
        depth = {"block_size": size, "mode": str(rng.choice(["DCR", "CRD"]))}
        for operator, params, x in [
            ("batch_to_space", {"block_shape": block, "crops": margins.tolist()}, image(n * high * wide, h, w, c)),
            ("space_to_batch", {"block_shape": block, "padding": margins.tolist()}, image(n, *cropped, c)),
            ("depth_to_space", depth, image(n, h, w, c * size * size)),
            ("space_to_depth", depth, image(n, h * size, w * size, c)),
        ]:
            check(operator, {"params": params, "inputs": {"input": info}}, x)


@every_size
def test_views_with_any_strides(dtype):
    base = fenced(random_array(np.random.default_rng(3), (40, 50, 70), dtype))
    for view in (base[::-1, :, ::-1], base[:, ::2], base[:, :, 1:], base.T, np.broadcast_to(base[:, :1], base.shape)):
        copy = fenced(np.zeros(view.shape, dtype))
        copy_into(copy, view)
        np.testing.assert_array_equal(copy, view)
