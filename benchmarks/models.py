"""Whole models at batch 1 beside ONNX Runtime, OpenVINO, LiteRT and PyTorch: `python -m benchmarks.models`.

LiteRT and PyTorch get the float classifiers rebuilt in their own terms; the others load the same file as we do. The
quantised MobileNets come from the outside test data (OPWRIGHT_TEST_DATA). Under ONEDNN_MAX_CPU_ISA, which is how
OpenVINO is held to an older instruction set, it is the only peer.
"""

import os
import re
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import opwright
from benchmarks import measuring, translated_peers
from benchmarks.measuring import Arrays, Call, print_row
from support import onnx_models
from support.onnx_models import image_inputs, text_inputs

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
PEERS = ("ONNX Runtime", "OpenVINO", "LiteRT", "PyTorch")


def litert(model: bytes, threads: int, x: Any, reference: bool = False) -> Call:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(model_content=model, num_threads=threads, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    source, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def run() -> Any:
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return run


def path_of(name: str) -> Path:
    return ONNX[name][0]() if name in ONNX else DATA / "models" / f"{TFLITE[name]}.tflite"


def load(name: str) -> tuple[opwright.Model, Arrays]:
    """The model, and inputs for it."""
    model = opwright.load_model(path_of(name))
    if name in ONNX:
        return model, ONNX[name][1]()
    [(port, info)] = model.inputs.items()
    return model, {port: np.random.default_rng(0).integers(*info.dtype.limits, info.shape, info.dtype.numpy)}


def checked_peers(name: str, inputs: Arrays, ours: Any, threads: int) -> dict[str, Call]:
    path = path_of(name)
    if name in TFLITE:
        [x] = inputs.values()
        np.testing.assert_array_equal(ours, litert(path.read_bytes(), 1, x, reference=True)())
        return {"LiteRT": litert(path.read_bytes(), threads, x)}
    peers = {"ONNX Runtime": measuring.onnx_runtime(path.read_bytes(), threads, inputs)}
    if "quantised" in name:
        results = (ours, peers["ONNX Runtime"]())
        first, second = (onnx_models.sentence_embeddings(it, inputs["attention_mask"]) for it in results)
        assert (first * second).sum() >= 0.995
        return peers
    peers["OpenVINO"] = measuring.openvino(path.read_bytes(), threads, inputs)
    if "ONEDNN_MAX_CPU_ISA" in os.environ:
        del peers["ONNX Runtime"]
    elif "input" in inputs:
        last = np.ascontiguousarray(inputs["input"].transpose(0, 2, 3, 1))
        peers["LiteRT"] = litert(translated_peers.tflite_model(path, last.shape), threads, last)
        peers["PyTorch"] = translated_peers.pytorch(path, inputs["input"])
    for peer in peers.values():
        np.testing.assert_allclose(ours, peer(), rtol=0, atol=2e-4)
    return peers


def compare(name: str, threads: int) -> None:
    model, inputs = load(name)
    peers = checked_peers(name, inputs, next(iter(model.run(inputs).values())), threads)
    start = time.perf_counter()
    opwright.load_model(path_of(name)).run(inputs)
    load_seconds = time.perf_counter() - start
    times = measuring.median_seconds({"ours": partial(model.run, inputs), **peers}, 0.03, rounds=20)
    shown = [times[peer] * 1e3 if peer in times else "" for peer in PEERS]
    print_row([name, times["ours"] * 1e3, *shown, times["ours"] / min(times[peer] for peer in peers), load_seconds])


def measure(threads: int, only: str) -> None:
    warnings.simplefilter("ignore")
    print_row(["model", "Opwright, ms", *PEERS, "time over the fastest", "load, s"], header=True)
    for name in (*ONNX, *TFLITE):
        if re.search(only, name):
            compare(name, threads)


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.models", measure)
