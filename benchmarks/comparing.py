"""Float against int8 MobileNet and MiniLM, with one scale spoiled: `python -m benchmarks.comparing`."""

import tempfile
import time
from pathlib import Path

import onnx

import opwright
from benchmarks.measuring import print_row
from support import onnx_models
from support.quantized_models import quantized, with_spoiled_scale


def _row(name: str, source: Path, inputs: onnx_models.Arrays, form: str, folder: Path) -> list[object]:
    int8 = quantized(source, folder / "int8.onnx", [inputs], form)
    graph = onnx.load(source).graph
    weights = {it.name for it in graph.initializer}
    layers = [node for node in graph.node if node.op_type in ("Conv", "MatMul") and node.input[1] in weights]
    layer = layers[len(layers) // 2]
    spoiled = with_spoiled_scale(int8, f"{layer.input[1]}_scale", 2)
    began = time.perf_counter()
    table = opwright.compare(source, spoiled, inputs)
    seconds = time.perf_counter() - began
    first, second = sorted(table.layers, key=lambda it: it.own_sqnr_db)[:2]
    # A convolution is known by the ReLU that is fused into it.
    right = {layer.output[0], *(node.output[0] for node in graph.node if layer.output[0] in node.input)}
    return [name, form, len(table.layers), first.name in right, first.own_sqnr_db, second.own_sqnr_db, seconds]


def main() -> None:
    print_row(["model", "form", "layers", "spoiled layer first", "its own dB", "the next one's", "seconds"], True)
    with tempfile.TemporaryDirectory() as folder:
        for form in ("QDQ", "QOperator"):
            print_row(_row("MobileNet v1", onnx_models.mobilenet_v1(), onnx_models.image_inputs(), form, Path(folder)))
        for form in ("QDQ", "dynamic"):
            print_row(_row("MiniLM", onnx_models.minilm(), onnx_models.text_inputs(), form, Path(folder)))


if __name__ == "__main__":
    main()
