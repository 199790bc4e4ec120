"""Compiles kernels for a CPU that this machine need not be able to run.

python -m tools.cross neoverse-n1 'gemm(*'      the innermost loops of the kernels with such names
python -m tools.cross haswell --assembly 'run_job*'  their whole assembly
"""

import argparse
import importlib
import json
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any
from unittest import mock

import llvmlite.binding as llvm
from numba.core import config

ARM_CPUS = ("neoverse", "cortex", "apple")
_JUMP = re.compile(r"(?:j\w+|b|b\.\w+|[ct]bn?z.*,)\s+(\.LBB\w+)$")
_VECTOR_REGISTER = re.compile(r"%[xyz]mm\d|\b[qvds]\d+\b")


def variants_for(cpu: str, features: str = "") -> dict[str, Any]:
    """Only once in a process, before it imports opwright. Numba itself goes on compiling for this machine."""
    assert "opwright.backends.cpu.target" not in sys.modules
    triple = f"{'aarch64' if cpu.startswith(ARM_CPUS) else 'x86_64'}-unknown-linux-gnu"
    with (
        mock.patch.object(llvm, "get_process_triple", lambda: triple),
        mock.patch.multiple(config, CPU_NAME=cpu, CPU_FEATURES=features),
    ):
        importlib.import_module("opwright.backends.cpu.target")
    return importlib.import_module("opwright.runtime.precompile").every_variant()


def innermost_loops(assembly: str) -> Iterator[list[str]]:
    """The instructions of each cycle of basic blocks that holds no other."""
    blocks: dict[str, list[str]] = defaultdict(list)
    successors: dict[str, set[str]] = defaultdict(set)
    current = ""
    for number, line in enumerate(" ".join(line.split()) for line in assembly.splitlines()):
        if line.startswith(".LBB"):
            successors[current].add(line[:-1])
            current = line[:-1]
        elif line and line[0] != "." and line[-1] != ":":
            blocks[current].append(line)
            jumps, ends = _JUMP.findall(line), line.split()[0] in ("jmp", "jmpq", "b", "br", "ret", "retq")
            if jumps or ends:
                successors[current].update(jumps, [] if ends else [str(number)])
                current = str(number)

    def cycles(nodes: set[str]) -> Iterator[set[str]]:
        reached = {node: _reachable(node, successors, nodes) for node in nodes}
        for loop in {frozenset(it for it in reached[node] if node in reached[it]) for node in nodes} - {frozenset()}:
            entries = {it for node in successors.keys() - loop for it in successors[node]} & loop
            yield from list(cycles(set(loop - entries))) or [set(loop)]

    for loop in sorted(cycles({*blocks, *successors}), key=min):
        yield [line for name in blocks if name in loop for line in blocks[name]]


def _reachable(start: str, successors: dict[str, set[str]], within: set[str]) -> set[str]:
    found, waiting = set(), [start]
    while waiting:
        new = (successors[waiting.pop()] & within) - found
        found |= new
        waiting += new
    return found


def summary(loop: list[str], frame_pointer: bool) -> dict[str, Any]:
    stack = [line for line in loop if re.search(r"\(%rsp|\[sp\b" + r"|\(%rbp|\[x29\b" * frame_pointer, line)]
    vectors = sum(bool(_VECTOR_REGISTER.search(line)) for line in stack)
    return {
        "length": len(loop),
        "vector_stack": vectors,
        "scalar_stack": len(stack) - vectors,
        "instructions": dict(Counter(line.removeprefix("{vex} ").split()[0] for line in loop).most_common()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cpu", help="LLVM's name for it")
    parser.add_argument("names", nargs="*", help="patterns for kernels' names")
    parser.add_argument("--features", default="", help="such as +avxvnni")
    parser.add_argument("--assembly", action="store_true")
    parser.add_argument("--serve", action="store_true", help="answer each name on stdin with its machine code, in hex")
    options = parser.parse_intermixed_args()
    variants = variants_for(options.cpu, options.features)
    for line in sys.stdin if options.serve else ():
        print(variants[line.strip()].compile().hex(), flush=True)
    for name in (name for pattern in options.names for name in variants if fnmatchcase(name, pattern)):
        assembly = variants[name].assembly()
        if options.assembly:
            print(assembly)
            continue
        # After the prologue, these are general registers that happen to point into the stack.
        frame_pointer = bool(re.search(r"%rsp, %rbp|x29, sp(?!\])", assembly.partition(".LBB")[0]))
        for loop in innermost_loops(assembly):
            print(json.dumps({"kernel": name, **summary(loop, frame_pointer)}))


if __name__ == "__main__":
    main()
