"""Whether generated cases catch faulty kernels, pass right ones, and name a model's wrong layer.

python -m benchmarks.finding_faults [faults] [right] [times] [model]
"""

import argparse
import json
import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import opwright
from opwright.testing.case import Case
from support.oracles.case_peers import PEERS, Peer
from support.planted_faults import FAULTS, KERNELS, dense
from support.prerequisites import ROOT
from support.trials.finding_faults import SEED, Rows, first_failure, matches, model, run_command

_CASES, _FAULT_CASES = 1000, 200


def faults(folder: Path) -> Rows:
    """Nothing is stated, so the cases are not steered towards a fault."""
    caught = {}
    for operator, names in FAULTS.items():
        cases = opwright.cases(operator, None, _FAULT_CASES, SEED)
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
        for case in opwright.cases(operator, call, share * (3 if operator == "pool2d" else 1), SEED):
            inputs = {port: dense(case.call["inputs"][port], array) for port, array in case.inputs.items()}
            if ran < goal and (actual := peer.run(operator, case.call, inputs)) is not None:
                ran += 1
                alarms += [] if matches(case, actual) else [case]
    return ran, alarms


def right(folder: Path) -> Rows:
    target, program = f"no false alarm in {_CASES:,} cases", folder / "avg_pool"
    subprocess.run(["gcc", "-O2", "-DMENDED", "-o", program, ROOT / "examples/avg_pool.c"], check=True)
    run_command(
        "cases", "pool2d", "--call", ROOT / "examples/avg_pool.json", "-n", _CASES, "-f", "raw", "-o", folder / "c"
    )
    report, _ = run_command("check", folder / "c", "--exec", shlex.quote(str(program)))
    yield "average pooling in C", target, report.splitlines()[0]
    for name, peer in PEERS.items():
        ran, alarms = false_alarms(peer, _CASES)
        listed = "".join(f"; {case.operator} {case.name}" for case in alarms[:5])
        yield name, target, f"{len(alarms)} in {ran:,}{listed}"


def times(folder: Path) -> Rows:
    call = json.dumps({"params": {"kind": "avg"}, "inputs": {"input": {"dtype": "float16"}}})
    _, seconds = run_command("cases", "pool2d", "--call", call, "-n", _CASES, "--seed", SEED, "-o", folder)
    yield f"writing {_CASES:,} pooling cases", "10 s", f"{seconds:.1f} s"
    for fault in (None, "padding always counted"):
        for case in folder.iterdir():
            call = json.loads((case / "case.json").read_text())["call"]
            with np.errstate(all="ignore"):
                np.save(case / "actual.npy", KERNELS["pool2d"](call, {"input": np.load(case / "input.npy")}, fault))
        report, seconds = run_command("check", folder)
        yield f"checking them: {report.splitlines()[0].split(',')[0]}", "10 s", f"{seconds:.1f} s"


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
