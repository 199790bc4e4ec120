"""The cache of machine code, and the targets other than this machine."""

import os
import platform
import re
import subprocess
import sys

import pytest

from opwright.cpu import compiler
from tests.support import ROOT

POOL = """
import numpy as np, opwright
from opwright.cpu.compiler import compile_seconds
result = opwright.compute("pool2d", {"params": {"kind": "avg", "window": 2}}, input=np.ones((1, 2, 5, 5), np.float32))
print(result.sum(), len(compile_seconds))
"""
ASSEMBLY = """
from opwright.cpu.kernels.product import Word, product
from opwright.cpu.planners.tiling import INTEGER_WORD
print(product(INTEGER_WORD).assembly())
"""
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are x86's")


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def test_a_second_process_compiles_nothing_and_a_damaged_file_is_replaced(tmp_path):
    assert python("-c", POOL, OPWRIGHT_CACHE_DIR=str(tmp_path)).split() == ["32.0", "2"]
    assert python("-c", POOL, OPWRIGHT_CACHE_DIR=str(tmp_path)).split() == ["32.0", "0"]
    (damaged,) = tmp_path.glob("pool_*")
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert python("-c", POOL, OPWRIGHT_CACHE_DIR=str(tmp_path)).split() == ["32.0", "1"]


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert python("-c", POOL, OPWRIGHT_CACHE_DIR=str(tmp_path / "file" / "cache")).split() == ["32.0", "2"]


@pytest.mark.parametrize("helper", ["opwright.cpu.vector.memory", "opwright.cpu.kernels.pool_methods"])
def test_an_edit_to_a_helper_changes_the_key(monkeypatch, helper):
    kernel, read = "opwright.cpu.kernels.pool_separable", compiler._source
    before = compiler._source_hash(kernel)
    monkeypatch.setattr(compiler, "_source", lambda name: (read(name)[0] + b"#" * (name == helper), read(name)[1]))
    assert compiler._source_hash.__wrapped__(kernel) != before


@on_x86
@pytest.mark.parametrize(
    ("cpu", "features", "instruction"),
    [
        ("cascadelake", "", r"vpdpbusd.*zmm"),
        ("haswell", "+avxvnni", r"vpdpbusd.*ymm"),
        ("znver3", "", r"vpmaddwd.*ymm"),
    ],
)
def test_integer_products_use_the_targets_own_instruction(cpu, features, instruction):
    assert re.search(instruction, python("-c", ASSEMBLY, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features))


@on_x86
@pytest.mark.parametrize(
    ("cpu", "chosen"),
    [
        ("haswell", "(random_calls and (avg or max) and not int8 and not 64 and not bfloat) or max-uint8 or avg-uint8"),
        (
            "haswell",
            "(test_convolution or 3x3 or test_permute) and (float32 or float16 or uint8) and not bf and not quads",
        ),
        ("x86-64", "avg-float16 or test_matmul and uint8-pairs"),
    ],
)
def test_narrower_targets(cpu, chosen):
    files = [f"tests/cpu/test_{name}_kernels.py" for name in ("pooling", "copy", "product")]
    python("-m", "pytest", "-qx", *files, "-k", chosen, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES="")
