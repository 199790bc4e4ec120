"""Whether generated cases catch faulty kernels, pass right ones, and name a model's wrong layer.

python -m benchmarks.finding_faults [faults] [right] [times] [model]
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import opwright
from benchmarks.case_peers import PEERS, Peer
from benchmarks.planted_faults import FAULTS, KERNELS, Array, dense
from opwright.explain.cases.case import Case
from tests.support import DATA, ROOT

Rows = Iterator[tuple[str, str, str]]
_SEED, _CASES, _FAULT_CASES = 1, 1000, 200


def _command(*arguments: object) -> tuple[str, float]:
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


def faults(folder: Path) -> Rows:
    """Nothing is stated, so the cases are not steered towards a fault."""
    caught = {}
    for operator, names in FAULTS.items():
        cases = opwright.cases(operator, None, _FAULT_CASES, _SEED)
        if wrong := first_failure(cases, None):
            raise RuntimeError(f"{operator} fails case {wrong} with no fault switched on")
        caught |= {f"{operator}: {name}": first_failure(cases, name) for name in names}
    found = {name: number for name, number in caught.items() if number}
    last = max(found, key=found.__getitem__)
    result = f"{len(found)} caught; median at case {np.median(list(found.values())):g}, last at {found[last]} ({last})"
    result += "".join(f"; missed {name}" for name in caught if name not in found)
    yield f"{len(caught)} faulty kernels", f"each caught within {_FAULT_CASES} cases", result


def false_alarms(peer: Peer, count: int) -> tuple[int, list[Case]]:
    """How many cases the framework ran, and those that did not match."""
    ran, alarms, share = 0, [], count // len(peer.calls)
    for operator, call in peer.calls:
        goal = ran + share
        for case in opwright.cases(operator, call, share * (3 if operator == "pool2d" else 1), _SEED):
            inputs = {port: dense(case.call["inputs"][port], array) for port, array in case.inputs.items()}
            if ran < goal and (actual := peer.run(operator, case.call, inputs)) is not None:
                ran += 1
                alarms += [] if matches(case, actual) else [case]
    return ran, alarms


def right(folder: Path) -> Rows:
    target, program = f"no false alarm in {_CASES:,} cases", folder / "avg_pool"
    subprocess.run(["gcc", "-O2", "-DMENDED", "-o", program, ROOT / "examples/avg_pool.c"], check=True)
    _command(
        "cases", "pool2d", "--call", ROOT / "examples/avg_pool.json", "-n", _CASES, "-f", "raw", "-o", folder / "c"
    )
    report, _ = _command("check", folder / "c", "--exec", shlex.quote(str(program)))
    yield "average pooling in C", target, report.splitlines()[0]
    for name, peer in PEERS.items():
        ran, alarms = false_alarms(peer, _CASES)
        listed = "".join(f"; {case.operator} {case.name}" for case in alarms[:5])
        yield name, target, f"{len(alarms)} in {ran:,}{listed}"


def times(folder: Path) -> Rows:
    call = json.dumps({"params": {"kind": "avg"}, "inputs": {"input": {"dtype": "float16"}}})
    _, seconds = _command("cases", "pool2d", "--call", call, "-n", _CASES, "--seed", _SEED, "-o", folder)
    yield f"writing {_CASES:,} pooling cases", "10 s", f"{seconds:.1f} s"
    for fault in (None, "padding always counted"):
        for case in folder.iterdir():
            call = json.loads((case / "case.json").read_text())["call"]
            with np.errstate(all="ignore"):
                np.save(case / "actual.npy", KERNELS["pool2d"](call, {"input": np.load(case / "input.npy")}, fault))
        report, seconds = _command("check", folder)
        yield f"checking them: {report.splitlines()[0].split(',')[0]}", "10 s", f"{seconds:.1f} s"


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
    np.save(folder / "image.npy", np.random.default_rng(_SEED).integers(-128, 128, (1, 96, 96, 3), np.int8))
    dumps = {"outputs": {"*": {"file_layout": "NHCWB16", "encoding": "hex", "word_bytes": 16}}}
    _command("cases", file, folder / "image.npy", "--call", json.dumps(dumps), "-o", folder / "layers")
    loaded = opwright.load_model(file)
    for case in opwright.cases(loaded, inputs=dict.fromkeys(loaded.inputs, np.load(folder / "image.npy"))):
        faulty = case.name == wrong
        tensor = KERNELS["conv2d"](case.call, case.inputs, "one rounding instead of two") if faulty else case.expected
        (folder / "layers" / case.name / "actual.hex").write_text(_npu_dump(tensor))
    lines = _command("check", folder / "layers")[0].splitlines()
    said = [line.strip() for line in lines if " x " in line[:8] or line.startswith("  layers:")]
    yield (
        f"vww_96_int8 as NHCWB16 hex, {wrong} rounding once",
        "that layer and that cause",
        "; ".join([lines[0], *said]),
    )


def main() -> None:
    trials = {trial.__name__: trial for trial in (faults, right, times, model)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.finding_faults")
    parser.add_argument("trials", nargs="*", help=f"any of {', '.join(trials)}; default: all")
    names = parser.parse_args().trials or trials
    print("| trial | target | result |\n|---|---|---|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            for row in trials[name](Path(folder)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
