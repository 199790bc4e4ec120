"""ResNet-50 with random weights on many threads, beside ONNX Runtime.

python -m benchmarks.many_cores --threads 1 4 16
"""

from functools import partial

import numpy as np

import opwright
from benchmarks import measuring
from support.onnx_models import SeededNetwork, image_inputs


def resnet50() -> bytes:
    net = SeededNetwork()
    stem = net.layer("input", 64, 7, 2, "Relu")
    x = net.node("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    net.channels[x] = 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = net.layer(net.layer(x, width, 1, 1, "Relu"), width, 3, stride, "Relu")
            shortcut = x if block else net.layer(x, 4 * width, 1, stride, "")
            x = net.like("Relu", net.like("Add", net.layer(y, 4 * width, 1, 1, ""), shortcut))
    net.classify(net.pooled(x), 2048)
    return net.model(224).SerializeToString()


def measure(threads: int, only: str) -> None:
    model = opwright.load_model(file := resnet50(), backend="cpu")
    measuring.print_row(["batch", "Opwright, ms", "ONNX Runtime", "ratio"], header=True)
    for batch in (1, 16):
        inputs = image_inputs(batch)
        ours, peer = partial(model.run, inputs), measuring.onnx_runtime(file, threads, inputs)
        np.testing.assert_allclose(ours()["logits"], wanted := peer(), atol=1e-4 * np.abs(wanted).max())
        first, second = measuring.median_seconds({"ours": ours, "peer": peer}, 0.2, settle=0.2).values()
        measuring.print_row([batch, first * 1e3, second * 1e3, first / second])


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.many_cores", measure)
