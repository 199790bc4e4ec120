"""Whole models at batch 1 beside ONNX Runtime, OpenVINO and LiteRT: `python -m benchmarks.models`.

Every engine loads the same file. The quantised MobileNets come from the outside test data (OPWRIGHT_TEST_DATA).
"""

import os
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import opwright
from benchmarks import measuring, onnx_models
from benchmarks.measuring import Arrays, Call, print_row
from benchmarks.onnx_models import image_inputs, text_inputs

DATA = Path(os.environ.get("OPWRIGHT_TEST_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
ONNX: dict[str, tuple[Callable[[], Path], Callable[[], Arrays]]] = {
    **{
        f"MobileNet v1 {width}/{side}": (partial(onnx_models.mobilenet_v1, width, side), partial(image_inputs, 1, side))
        for width, side in ((0.75, 160), (1.0, 224), (0.25, 128))
    },
    "MobileNet v2": (onnx_models.mobilenet_v2, image_inputs),
    "MobileNet v3": (onnx_models.mobilenet_v3, image_inputs),
    "ResNet-18": (onnx_models.resnet18, image_inputs),
    "ResNet-50": (onnx_models.resnet50, image_inputs),
    "MiniLM, 128 tokens": (onnx_models.minilm, text_inputs),
    "MiniLM quantised": (partial(onnx_models.minilm, quantized=True), text_inputs),
}
TFLITE = {
    "MobileNet v1 0.75/192 uint8": "mobilenet_v1_0.75_192_quant",
    "MobileNet v1 0.25/128 uint8": "mobilenet_v1_0.25_128_quant",
    "MobileNet v1 0.25/96 int8": "vww_96_int8",
}


def litert(path: Path, threads: int, x: Any, reference: bool = False) -> Call:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    source, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def run() -> Any:
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return run


def loaded(path: Path, inputs: Arrays | None) -> tuple[Call, Arrays, float]:
    """The model's call, its inputs, and the seconds to load it and run it once when its kernels are compiled."""
    model = opwright.load_model(path)
    if inputs is None:
        [(name, info)] = model.inputs.items()
        inputs = {name: np.random.default_rng(0).integers(*info.dtype.limits, info.shape, info.dtype.numpy)}
    model.run(inputs)
    start = time.perf_counter()
    opwright.load_model(path).run(inputs)
    return lambda: next(iter(model.run(inputs).values())), inputs, time.perf_counter() - start


def report(name: str, ours: Call, peers: dict[str, Call], load_seconds: float) -> None:
    times = measuring.median_seconds({"ours": ours, **peers}, 0.05, rounds=12)
    shown = [times[peer] * 1e3 if peer in times else "" for peer in ("ONNX Runtime", "OpenVINO", "LiteRT")]
    print_row([name, times["ours"] * 1e3, *shown, times["ours"] / min(times[peer] for peer in peers), load_seconds])


def measure(threads: int, only: str) -> None:
    print_row(["model", "Opwright, ms", "ONNX Runtime", "OpenVINO", "LiteRT", "time over the fastest", "load, s"], True)
    for name, (build, make_inputs) in ONNX.items():
        if not re.search(only, name):
            continue
        ours, inputs, load_seconds = loaded(build(), make_inputs())
        peers = {"ONNX Runtime": measuring.onnx_runtime(build().read_bytes(), threads, inputs)}
        if "quantised" in name:
            results = (call() for call in (ours, peers["ONNX Runtime"]))
            first, second = (onnx_models.sentence_embeddings(it, inputs["attention_mask"]) for it in results)
            assert (first * second).sum() >= 0.995
        else:
            peers["OpenVINO"] = measuring.openvino(build().read_bytes(), threads, inputs)
            for peer in peers.values():
                np.testing.assert_allclose(ours(), peer(), rtol=0, atol=2e-4)
        report(name, ours, peers, load_seconds)
    for name, stem in TFLITE.items():
        if re.search(only, name):
            ours, inputs, load_seconds = loaded(path := DATA / "models" / f"{stem}.tflite", None)
            [x] = inputs.values()
            np.testing.assert_array_equal(ours(), litert(path, 1, x, reference=True)())
            report(name, ours, {"LiteRT": litert(path, threads, x)}, load_seconds)


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.models", measure)
