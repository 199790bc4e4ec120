"""Fourier transforms and mel filters."""

import numpy as np

from opwright.graph.tensor import Tensor
from opwright.importers.onnx.context import NodeContext, require, require_rank
from opwright.importers.onnx.registry import ANY, FLAG, translates
from opwright.importers.onnx.tensors import DTYPES

_LARGEST_MEL_MATRIX = 1 << 24


@translates("DFT", axis=ANY, inverse=FLAG, onesided=FLAG)
def dft(node: NodeContext) -> Tensor:
    params = {
        "axis": node.number(2, node.get("axis", -2)),
        "length": node.number(1),
        "inverse": node.flag("inverse"),
        "onesided": node.flag("onesided"),
        "last_axis_holds_parts": True,
    }
    return node.op("fft", params, input=node[0])


@translates("STFT", onesided=FLAG)
def stft(node: NodeContext) -> Tensor:
    require_rank(node[0], "its signal", 2, 3)
    # PyTorch's exporter leaves out the axis of parts.
    signal = node[0] if node[0].rank == 3 else node.reshape(node[0], (*node[0].shape, 1))
    samples, step, window = signal.shape[1], node.number(1), node.optional(2)
    length = node.number(3, window.info.size if window else samples)
    require(step > 0, f"frame_step must be positive, not {step}")
    require(0 < length <= samples, f"a frame of {length} samples does not fit a signal of {samples}")
    starts = node.positions((samples - length) // step + 1, 0, 2, step)
    frames = node.op("gather", {"axis": 1}, input=signal, indices=node.op("add", a=starts, b=node.positions(length)))
    if window:
        require(window.shape == (length,), f"its window must be [{length}], not {list(window.shape)}")
        frames = node.op("mul", a=frames, b=node.reshape(window, (length, 1)))
    return node.op("fft", {"axis": 2, "onesided": node.flag("onesided"), "last_axis_holds_parts": True}, input=frames)


@translates("MelWeightMatrix", output_datatype=ANY)
def mel_weight_matrix(node: NodeContext) -> Tensor:
    bands, length, rate = (int(node.number(index)) for index in range(3))
    rows, edges = length // 2 + 1, np.array([node.number(3), node.number(4)], np.float64)
    require(min(bands, length, rate) > 0, "num_mel_bins, dft_length and sample_rate must be positive")
    require(rows * bands <= _LARGEST_MEL_MATRIX, f"a matrix of {rows} by {bands} is too large")
    fits = 0 <= edges[0] <= edges[1] < rate * rows / (length + 1)
    require(fits, f"the edges, {edges[0]} and {edges[1]} Hz, must ascend from 0 to half the sample rate")
    # The standard divides the range by the number of corners, so the last falls short of the upper edge.
    mels = np.linspace(np.log1p(edges[0] / 700), np.log1p(edges[1] / 700), bands + 2, endpoint=False)
    corners = (length + 1) * 700 * np.expm1(mels) // rate
    bins, low, peak, high = np.arange(rows)[:, None], corners[:-2], corners[1:-1], corners[2:]
    rising, falling = (bins - low) / np.maximum(peak - low, 1), (high - bins) / np.maximum(high - peak, 1)
    weights = np.where(bins == peak, 1, np.maximum(np.where(bins < peak, rising, falling), 0))
    return node.constant(weights, DTYPES[node.get("output_datatype")])
