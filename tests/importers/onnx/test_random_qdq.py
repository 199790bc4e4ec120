"""Random QDQ graphs with extreme scales, against unoptimised ONNX Runtime.

A longer run: python -m tests.importers.onnx.test_random_qdq COUNT
"""

import sys

import numpy as np
import pytest

import opwright
from tests.importers.onnx.building import session_of
from tests.importers.onnx.qdq_graphs import QdqGraph


def check(seed):
    """Gives the number of layers, and of those that ran on integers."""
    graph = QdqGraph(seed)
    model, session = opwright.load_model(graph.model().SerializeToString()), session_of(graph.layers_apart(), False)
    source, *results = graph.stored
    for batch in (1, 3):
        limits = np.iinfo(source.dtype)
        x = graph.random.integers(limits.min, limits.max, (batch, *source.shape), source.dtype, endpoint=True)
        ours = {source.name: x, **model.run(x, [it.name for it in results])}
        np.testing.assert_array_equal(model.run(x)[results[-1].name], ours[results[-1].name], f"seed {seed}")
        # Each of its layers starts from our inputs, since later layers would magnify a tie that fell the other way.
        theirs = session.run(None, {f"given_{name}": array for name, array in ours.items()})
        for result, expected in zip(results, theirs, strict=True):
            actual = ours[result.name].astype(int)
            np.testing.assert_allclose(
                actual, expected.astype(int), 0, 1, strict=True, err_msg=f"seed {seed}, {result}"
            )
    return len(results), len(results) - sum(operation.name == "quantize" for operation in model.operations())


# These seeds hold biases that a fusion must not round.
@pytest.mark.parametrize("first", range(300, 500, 50))
def test_every_layer_is_within_one_step_of_onnx_runtime(first):
    layers, fused = np.sum([check(seed) for seed in range(first, first + 50)], axis=0)
    assert layers / 3 < fused < layers


if __name__ == "__main__":
    failures = 0
    for number in range(int(sys.argv[1])):
        try:
            check(number)
        except (AssertionError, opwright.OpwrightError) as error:
            failures += 1
            print(f"{number}: {str(error)[:600]}", flush=True)
    sys.exit(f"{failures} graphs differ" if failures else 0)
