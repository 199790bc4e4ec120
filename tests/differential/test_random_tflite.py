"""Random TFLite graphs with extreme scales against LiteRT's reference kernels, at batch 1 and 3."""

import pytest

from support.random_tflite import disagreement

GROUP = 20


@pytest.mark.parametrize("first", range(0, 200, GROUP))
def test_random_graphs_agree_with_litert(first):
    assert {seed: fault for seed in range(first, first + GROUP) if (fault := disagreement(seed))} == {}
