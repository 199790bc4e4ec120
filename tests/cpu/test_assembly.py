"""The innermost loops for CPUs that this machine need not be."""

import json
import subprocess
import sys
from fnmatch import fnmatchcase

import pytest

from support.prerequisites import ROOT
from tools.cross import innermost_loops, summary

FLOATS, BFLOATS, QUADS, PAIRS = (f"gemm(<Word.{word}:*32*" for word in ("FLOAT", "BFLOATS", "QUADS", "PAIRS"))
HALVES = "depthwise_sliding(<DType.FLOAT16:*function=None)*, 3)"
BYTES = "depthwise_sliding(<DType.UINT8:*HIGH_HALF*, 3)"


@pytest.mark.parametrize(
    ("target", "kernels"),
    [
        (["neoverse-n1"], {FLOATS: "fmla", QUADS: "sdot", HALVES: "fmla fcvtl fcvtn", BYTES: "fmla"}),
        (["neoverse-v2"], {BFLOATS: "bfdot"}),
        (["cascadelake"], {FLOATS: "vfmadd231ps", QUADS: "vpdpbusd", HALVES: "vfmadd231ps vcvtph2ps vcvtps2ph"}),
        (["haswell", "--features=+avxvnni"], {QUADS: "vpdpbusd"}),
        (["znver4"], {BFLOATS: "vdpbf16ps"}),
        (["znver3"], {FLOATS: "vfmadd231ps", PAIRS: "vpmaddwd"}),
    ],
    ids=["neon", "neon-bf16", "avx512-vnni", "avx2-vnni", "avx512-bf16", "avx2"],
)
def test_hot_loops_use_the_targets_instructions_and_spill_no_vector(target, kernels):
    printed = subprocess.check_output([sys.executable, "-m", "tools.cross", *target, *kernels], cwd=ROOT, text=True)
    loops = [json.loads(line) for line in printed.splitlines()]
    for pattern, instructions in kernels.items():
        multiply, *others = instructions.split()
        own = [loop for loop in loops if fnmatchcase(loop["kernel"], pattern)]
        hot = [loop for loop in own if loop["instructions"].get(multiply, 0) >= 4]
        assert hot, pattern
        assert not [loop for loop in hot if loop["vector_stack"]]
        assert all(other in loop["instructions"] for loop in hot for other in others)


def test_a_spill_is_seen_in_the_inner_loop_alone():
    assembly = """
    .LBB0_1:
        str q1, [sp, #32]
    .LBB0_2:
        ldr q0, [sp, #16]
        fmla v2.4s, v0.4s, v1.4s
        b.ne .LBB0_2
        ldr x8, [sp]
        cbnz x8, .LBB0_1
        ret
    """
    (loop,) = innermost_loops(assembly)
    counts = {"length": 3, "vector_stack": 1, "scalar_stack": 0, "instructions": {"ldr": 1, "fmla": 1, "b.ne": 1}}
    assert summary(loop, frame_pointer=False) == counts
