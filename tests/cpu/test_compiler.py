"""The cache of machine code, and the targets other than this machine."""

import json
import os
import platform
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from opwright.backends.cpu import compiler
from opwright.backends.cpu.families import FAMILIES, UndeclaredVariant
from opwright.backends.cpu.kernels.copies import copy_runs
from opwright.core.dtypes import DType
from opwright.core.settings import settings
from opwright.runtime.precompile import every_variant
from opwright_service.cli import app
from support.prerequisites import ROOT

POOL = """
import numpy as np, opwright
from opwright.backends.cpu.compiler import compile_seconds
result = opwright.compute("pool2d", {"params": {"kind": "avg", "window": 2}}, input=np.ones((1, 2, 5, 5), np.float32))
print(result.sum(), len(compile_seconds))
"""
SPAN = """
from opwright.backends.cpu.compiler import compile_seconds
from opwright.backends.cpu.kernels.quantization import span_ranges
assert span_ranges().address
print(compile_seconds)
"""
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are x86's")


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def test_a_second_process_compiles_nothing_and_a_damaged_file_is_replaced(tmp_path):
    assert python("-c", POOL, OPWRIGHT_CACHE_DIR=str(tmp_path)).split() == ["32.0", "3"]
    assert python("-c", POOL, OPWRIGHT_CACHE_DIR=str(tmp_path)).split() == ["32.0", "0"]
    (damaged,) = tmp_path.glob("pool_*")
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert python("-c", POOL, OPWRIGHT_CACHE_DIR=str(tmp_path)).split() == ["32.0", "1"]


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert python("-c", POOL, OPWRIGHT_CACHE_DIR=str(tmp_path / "file" / "cache")).split() == ["32.0", "3"]


def test_a_write_that_fails_leaves_nothing_behind(tmp_path):
    limited = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))" + SPAN
    assert python("-B", "-c", limited, OPWRIGHT_CACHE_DIR=str(tmp_path)) != "[]\n"
    assert not list(tmp_path.iterdir())


def test_warming_fills_a_folder_that_other_processes_only_read(tmp_path):
    warm, kernels = ("-m", "opwright_service", "warm", "--json", "map_pair_*", "span_ranges"), tmp_path / "kernels"
    reports = [json.loads(python(*warm, "-j", "1", OPWRIGHT_CACHE_DIR=str(kernels))) for _ in range(2)]
    assert [(report["kernels"], report["compiled"]) for report in reports] == [(2, 2), (2, 0)]
    assert python("-c", SPAN, OPWRIGHT_CACHE_DIR=str(tmp_path / "new"), OPWRIGHT_PRECOMPILED_DIR=str(kernels)) == "[]\n"


@pytest.mark.parametrize(("name", "words"), [("run_job", "cannot write kernels to"), ("run_jbo", "run_job")])
def test_warming_refuses_before_it_compiles(tmp_path, monkeypatch, name, words):
    (tmp_path / "file").touch()
    monkeypatch.setattr(settings(), "cache_dir", tmp_path / "file" / "cache")
    result = CliRunner().invoke(app, ["warm", name])
    assert result.exit_code == 2 and words in result.stderr


def test_warming_knows_every_family_and_a_choice_outside_one_fails_the_tests():
    sources = "".join(path.read_text() for path in (ROOT / "kernels").rglob("*.py"))
    assert len({variant.family for variant in every_variant().values()}) == sources.count("\n@family(")
    with pytest.raises(UndeclaredVariant, match="copy_runs"):
        copy_runs(3)


def test_warming_lists_no_narrow_type_since_vectors_cannot_hold_one():
    every_variant()
    listed = {choice for family in FAMILIES.values() for choices in family.variants for choice in choices}
    assert DType.FLOAT32 in listed and not [it for it in listed if isinstance(it, DType) and it.is_narrow]


def test_an_edit_to_any_file_of_the_library_changes_the_key(tmp_path):
    copy = shutil.copytree(ROOT / "kernels/opwright", tmp_path / "opwright", ignore=shutil.ignore_patterns("*.pyc"))
    keys = [compiler.source_hash.__wrapped__(copy)]
    assert keys == [compiler.source_hash()]
    for file in ("numerics/windows.py", "core/dtypes.py", "backends/cpu/vector/memory.py"):
        (copy / file).write_bytes((copy / file).read_bytes() + b"#")
        keys.append(compiler.source_hash.__wrapped__(copy))
    assert len(set(keys)) == 4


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
    files = [f"tests/cpu/test_{name}_kernels.py" for name in ("pooling", "copy", "gemm")]
    python("-m", "pytest", "-qx", *files, "-k", chosen, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES="")
