"""Generated cases against faulty kernels, and a model's dumps with one wrong layer."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import opwright
from opwright.testing.case import Case
from support.planted_faults import KERNELS, Array
from support.prerequisites import DATA

Rows = Iterator[tuple[str, str, str]]

SEED = 1


def run_command(*arguments: object) -> tuple[str, float]:
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "opwright_service", *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode > 1 or not done.stdout:
        raise RuntimeError(done.stderr)
    return done.stdout, time.perf_counter() - began


def matches(case: Case, actual: Array) -> bool:
    return bool(opwright.explain(case.operator, case.call, actual=actual, budget=0, **case.inputs))


def first_failure(cases: list[Case], fault: str | None) -> int | None:
    """Counted from 1."""
    with np.errstate(all="ignore"):
        verdicts = (matches(case, KERNELS[case.operator](case.call, case.inputs, fault)) for case in cases)
        return next((number for number, right in enumerate(verdicts, 1) if not right), None)


def _npu_dump(tensor: Array) -> str:
    """NHCWB16 in words of 16 bytes, with x in the spare lanes."""
    lines = []
    for row in tensor.reshape((1,) * (4 - tensor.ndim) + tensor.shape)[0]:
        for block in range(0, row.shape[1], 16):
            lines += [cell[block : block + 16][::-1].tobytes().hex().rjust(32, "x") for cell in row]
    return "\n".join(lines) + "\n"


def model(folder: Path) -> Rows:
    """The wrong layer's output comes from the kernel in planted_faults, rounding once instead of twice."""
    file, wrong = DATA / "models/vww_96_int8.tflite", "010_conv2d"
    np.save(folder / "image.npy", np.random.default_rng(SEED).integers(-128, 128, (1, 96, 96, 3), np.int8))
    dumps = {"outputs": {"*": {"file_layout": "NHCWB16", "encoding": "hex", "word_bytes": 16}}}
    run_command("cases", file, folder / "image.npy", "--call", json.dumps(dumps), "-o", folder / "layers")
    loaded = opwright.load_model(file)
    for case in opwright.cases(loaded, inputs=dict.fromkeys(loaded.inputs, np.load(folder / "image.npy"))):
        faulty = case.name == wrong
        tensor = KERNELS["conv2d"](case.call, case.inputs, "one rounding instead of two") if faulty else case.expected
        (folder / "layers" / case.name / "actual.hex").write_text(_npu_dump(tensor))
    lines = run_command("check", folder / "layers")[0].splitlines()
    said = [line.strip() for line in lines if " x " in line[:8] or line.startswith("  layers:")]
    yield (
        f"vww_96_int8 as NHCWB16 hex, {wrong} rounding once",
        "that layer and that cause",
        "; ".join([lines[0], *said]),
    )
