"""The kernels for ranking, indexing, signals and boxes beside ONNX Runtime: `python -m benchmarks.other_operators`."""

import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx

import opwright
from benchmarks import measuring
from benchmarks.measuring import Arrays, print_row

RANDOM = np.random.default_rng(0)


class Case(NamedTuple):
    """Our operator and parameters, ONNX's with its attributes, and the tensors that only ONNX takes as inputs."""

    operator: str
    params: dict[str, Any]
    theirs: str
    attributes: dict[str, Any]
    inputs: Arrays
    constants: Arrays = {}
    outputs: int = 1


def floats(*shape: int) -> Any:
    return RANDOM.random(shape, np.float32)


def boxes(count: int, extent: int) -> Any:
    corners = floats(count, 2) * extent
    return np.hstack([corners, corners + floats(count, 2) * extent / 4])


def cases() -> dict[str, Case]:
    x, picks, rows = floats(256, 1024), RANDOM.integers(0, 1024, (256, 1024)), RANDOM.permutation(256)[:128, None]
    lrn = {"size": 5, "alpha": 1e-4, "beta": 0.75}
    regions = {"input": floats(1, 256, 50, 50), "rois": boxes(100, 40), "batch_indices": np.zeros(100, np.int64)}
    limits = {"max_output_boxes_per_class": np.array([100]), "iou_threshold": np.float32([0.5])}
    return {
        "top 5 of 1024": Case("top_k", {"k": 5}, "TopK", {}, {"input": x}, {"k": np.array([5])}, 2),
        "top 300 of 262144": Case("top_k", {"k": 300}, "TopK", {}, {"input": x.ravel()}, {"k": np.array([300])}, 2),
        "scatter rows": Case("scatter", {}, "ScatterND", {}, {"input": x, "indices": rows, "updates": x[:128]}),
        "scatter elements, adding": Case(
            *("scatter_elements", {"axis": 1, "reduction": "add"}, "ScatterElements", {"axis": 1, "reduction": "add"}),
            {"input": x, "indices": picks, "updates": x},
        ),
        "gather elements": Case(
            "gather_elements", {"axis": 1}, "GatherElements", {"axis": 1}, {"input": x, "indices": picks}
        ),
        **{
            f"cumsum along axis {axis}": Case(
                "cumsum", {"axis": axis}, "CumSum", {}, {"input": x}, {"a": np.array(axis)}
            )
            for axis in (0, 1)
        },
        "sum of int32": Case(
            "reduce", {"kind": "sum", "axes": [1]}, "ReduceSum", {}, {"input": picks.astype("i4")}, {"a": np.array([1])}
        ),
        "pow": Case("pow", {}, "Pow", {}, {"a": x, "b": np.array(1.7, np.float32)}),
        "sin": Case("sin", {}, "Sin", {}, {"input": x * 100}),
        "local response": Case("local_response_norm", lrn, "LRN", lrn, {"input": floats(1, 96, 55, 55)}),
        "fft of 200 x 512": Case("fft", {"axis": 1}, "DFT", {}, {"input": floats(200, 512, 2)}),
        "fft of 200 x 400": Case("fft", {"axis": 1}, "DFT", {}, {"input": floats(200, 400, 2)}),
        "fft of 16384": Case("fft", {"axis": 1}, "DFT", {}, {"input": floats(1, 16384, 2)}),
        "roi align": Case(
            *("roi_align", {"pooled_size": [7, 7], "sampling_ratio": 2}, "RoiAlign"),
            *({"output_height": 7, "output_width": 7, "sampling_ratio": 2}, regions),
        ),
        "suppression": Case(
            *("non_max_suppression", {name: it.item() for name, it in limits.items()}, "NonMaxSuppression", {}),
            *({"boxes": boxes(8400, 600)[None], "scores": floats(1, 4, 8400)}, limits),
        ),
    }


def as_model(case: Case) -> bytes:
    helper, outputs = onnx.helper, [f"y{index}" for index in range(case.outputs)]
    node = helper.make_node(case.theirs, [*case.inputs, *case.constants], outputs, **case.attributes)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in case.inputs.items()
    ]
    constants = [onnx.numpy_helper.from_array(array, name) for name, array in case.constants.items()]
    graph = helper.make_graph([node], "one", inputs, [*map(helper.make_empty_tensor_value_info, outputs)], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8).SerializeToString()


def measure(threads: int, only: str) -> None:
    print_row(["case", "us", "the reference's", "ONNX Runtime's", "over ONNX Runtime"], header=True)
    for name, case in cases().items():
        if not re.search(only, name):
            continue
        call = {"convention": "onnx", "params": case.params}
        calls = {
            backend: partial(opwright.prepare(case.operator, call | {"backend": backend}), **case.inputs)
            for backend in ("cpu", "reference")
        }
        calls["peer"] = measuring.onnx_runtime(as_model(case), threads, case.inputs)
        ours, theirs = calls["cpu"](), calls["peer"]()
        ours = ours["values"] if case.outputs > 1 else ours
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max(), err_msg=name)
        times = measuring.median_seconds(calls)
        print_row([name, *(round(1e6 * it) for it in times.values()), times["cpu"] / times["peer"]])


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.other_operators", measure)
