"""A Triton softmax with a planted bug, under `opwright.check`: python examples/triton_softmax.py [--mended]"""

import sys
from functools import partial

import torch
import triton
import triton.language as tl

import opwright

CALL = {"params": {"axis": -1, "beta": 1}, "inputs": {"input": {"dtype": "float32"}}}


@triton.jit
def softmax_rows(source, target, length, block: tl.constexpr, mended: tl.constexpr):
    """One program for each row, which it reads three times, a block at a time."""
    source += tl.program_id(0) * length
    target += tl.program_id(0) * length
    lanes = tl.arange(0, block)

    peaks = tl.full([block], -float("inf"), tl.float32)
    for start in range(0, length, block):
        peaks = tl.maximum(peaks, tl.load(source + start + lanes, start + lanes < length, -float("inf")))
    peak = tl.max(peaks)

    # The bug: rounding down leaves the last, partial block of a long row out of the sum.
    blocks = tl.cdiv(length, block) if mended else tl.maximum(length // block, 1)
    sums = tl.zeros([block], tl.float32)
    for start in range(0, blocks * block, block):
        sums += tl.exp(tl.load(source + start + lanes, start + lanes < length, -float("inf")) - peak)
    total = tl.sum(sums)

    for start in range(0, length, block):
        inside = start + lanes < length
        tl.store(target + start + lanes, tl.exp(tl.load(source + start + lanes, inside) - peak) / total, inside)


def softmax(case, mended):
    source = torch.from_numpy(case.tensors["input"]).cuda()
    target, length = torch.empty_like(source), source.shape[-1]
    softmax_rows[(source.numel() // length,)](source, target, length, 32, mended)
    return target


if __name__ == "__main__":
    report = opwright.check("softmax", partial(softmax, mended="--mended" in sys.argv), CALL)
    print(report)
    sys.exit(not report.ok)
