"""explain on faults of arithmetic: planted ones, those of public reports, and those recorded from a GPU."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import opwright
from opwright.files.tensor_files import TensorArchive, read_tensor
from support import arithmetic_kernels as kernels
from support.arithmetic_kernels import BFLOAT16, Array, Kernel, Machine, Random, cut_to, running_sum, to_float16
from support.oracles.long_sums import KERNELS
from support.prerequisites import outside_data
from support.trials.explaining import Outcomes


class Fault(NamedTuple):
    change: str
    machine: Machine
    dtypes: tuple[Any, ...] = (np.float32, np.float16, BFLOAT16)


def _without(dropped: Any) -> Machine:
    return Machine(total=lambda terms: np.delete(terms, dropped, -1).sum(-1))


def _shuffled(total: Callable[[Array], Array]) -> Machine:
    return Machine(total=lambda terms: total(np.random.default_rng(0).permutation(terms, axis=-1)))


_WIDE, _NOT_BFLOAT16 = (np.float32,), (np.float32, np.float16)
FAULTS = {
    "TF32 operands": Fault("operands_rounded", Machine(cut_to(11, nearest=True)), _WIDE),
    "operands cut to TF32": Fault("operands_rounded", Machine(cut_to(11, nearest=False)), _WIDE),
    "bfloat16 operands": Fault("operands_rounded", Machine(cut_to(8, nearest=True)), _NOT_BFLOAT16),
    "a float16 sum in order": Fault("short_accumulator", Machine(total=running_sum(to_float16)), _NOT_BFLOAT16),
    "a float16 sum in blocks of 16": Fault(
        "short_accumulator", Machine(total=running_sum(to_float16, 16)), _NOT_BFLOAT16
    ),
    "a float16 sum in blocks of 6": Fault(
        "short_accumulator", Machine(total=running_sum(to_float16, 6)), _NOT_BFLOAT16
    ),
    "a float16 sum in a random order": Fault("short_accumulator", _shuffled(running_sum(to_float16)), _NOT_BFLOAT16),
    "a bfloat16 sum": Fault("short_accumulator", Machine(total=running_sum(cut_to(8, nearest=True)))),
    "a truncating sum of 14 bits": Fault(
        "short_accumulator", Machine(total=running_sum(cut_to(14, nearest=False), 32)), _WIDE
    ),
    "the last 5 terms dropped": Fault("terms_dropped", _without(np.s_[-5:])),
    "the first term dropped": Fault("terms_dropped", _without(0)),
    "a tile of terms dropped": Fault("terms_dropped", _without(np.s_[32:48])),
    "a scale": Fault("the results were scaled", Machine(result=lambda it: it * np.float32(1.07))),
    "an offset": Fault("an offset was added", Machine(result=lambda it: it + np.float32(0.3))),
}
HONEST = {
    "pairwise": Machine(),
    "in order": Machine(total=lambda terms: terms.cumsum(-1, np.float32)[..., -1]),
    "in blocks of 24": Machine(total=running_sum(np.float32, 24)),
    "in a random order": _shuffled(lambda terms: terms.cumsum(-1, np.float32)[..., -1]),
}
TENSOR_CORES = Machine(total=running_sum(kernels.truncated_to_float32, 8))


def explained(kernel: Kernel, actual: Array, budget: float = 60, **call: Any) -> opwright.Diagnosis:
    return opwright.explain(kernel.operator, kernel.call | call, actual=actual, budget=budget, **kernel.inputs)


def _drawn(seed: int, count: int) -> Iterator[tuple[Random, str, Kernel]]:
    """Each fault with each family, spread evenly over the first few."""
    pairs = list(itertools.product(FAULTS, kernels.FAMILIES))
    for index in range(count):
        random, (name, family) = np.random.default_rng([seed, index]), pairs[index * 11 % len(pairs)]
        dtypes = FAULTS[name].dtypes
        yield random, name, family(random, dtypes[random.integers(len(dtypes))], int(random.integers(70, 400)))


def _described(name: str, kernel: Kernel, diagnosis: opwright.Diagnosis) -> str:
    first = next(iter(kernel.inputs.values()))
    return f"{name} in {kernel.operator} of {first.dtype} {list(first.shape)}: {diagnosis.summary.splitlines()[0]}"


def planted(seed: int, count: int) -> Iterator[tuple[str, str]]:
    """How each case ended, as `named`, `unexplained`, `match` or `false`, and what it was."""
    for _, name, kernel in _drawn(seed, count):
        diagnosis = explained(kernel, kernel.run(FAULTS[name].machine))
        named = diagnosis.causes and FAULTS[name].change in diagnosis.causes[0].changes
        yield (
            "named" if named else "false" if diagnosis.causes else diagnosis.verdict,
            _described(name, kernel, diagnosis),
        )


def same_sized_noise(seed: int, count: int, budget: float = 60) -> Outcomes:
    """A fault's own errors, shuffled, or drawn anew in proportion to the results."""
    for index, (random, name, kernel) in enumerate(_drawn(seed, count)):
        wide = kernel._replace(inputs={port: it.astype(np.float32) for port, it in kernel.inputs.items()})
        right = wide.run(Machine())
        errors = kernel.run(FAULTS[name].machine).astype(np.float32) - right
        size = np.sqrt(np.mean(errors**2) / np.mean(right**2))
        noise = random.permuted(errors) * random.choice([-1, 1], errors.shape)
        noise = right * random.normal(0, size, right.shape) if index % 2 else noise
        diagnosis = explained(kernel, (right + noise).astype(next(iter(kernel.inputs.values())).dtype), budget)
        yield not diagnosis.causes, _described(f"noise as large as {name}", kernel, diagnosis)


def _array(tensor: dict[str, Any]) -> Array:
    return np.array([float(it) for it in tensor["data"]]).astype(tensor["dtype"]).reshape(tensor["shape"])


def kernel_reports() -> Outcomes:
    """The right answer must match, and the other one must get its true cause first."""
    for report in json.loads(outside_data("kernel-reports.json").read_text()):
        inputs = {port: _array(tensor) for port, tensor in report["inputs"].items()}
        right, wrong = (
            opwright.explain(report["operator"], report["call"], actual=_array(report[key]), budget=60, **inputs)
            for key in ("expected", "other_answer")
        )
        first = wrong.causes[0] if wrong.causes else None
        named = first and (report["change"] in first.changes if report["change"] else first.call)
        yield bool(right and named), f"{report['id']}: {wrong.summary}"


_TRUTHS = {
    "left out": ("terms_dropped", "the last 8 of"),
    "TF32": ("operands_rounded", "TF32"),
    "accumulator": ("short_accumulator", ""),
    "key head": ("the heads were mapped otherwise", "h mod 2"),
    "scale": ("another scale was used", "1 / depth"),
    "too many": ("the causal diagonal was off", "1 key too many"),
}


def recorded(*, right: bool) -> Outcomes:
    for entry in json.loads(outside_data("gpu", "index.json").read_text()):
        if (entry["truth"] == "right") is not right:
            continue
        archive = TensorArchive(memoryview(outside_data("gpu", f"{entry['name']}.safetensors").read_bytes()), "actual")
        tensors = {port: read_tensor(content, port) for port, content in archive.items()}
        call = {"convention": "pytorch", "params": entry["params"]}
        diagnosis = opwright.explain(entry["operator"], call, budget=60, **tensors)
        change, words = next((it for truth, it in _TRUTHS.items() if truth in entry["truth"]), ("", ""))
        named = diagnosis.causes and all(
            change in it.changes and words in it.description for it in diagnosis.causes[:1]
        )
        yield bool(diagnosis if right else named), f"{entry['name']}: {diagnosis.summary}"


def long_sums(kernel: str, seed: int, count: int) -> Outcomes:
    for index in range(count):
        operator, call, inputs, output = KERNELS[kernel](np.random.default_rng([seed, index]), index)
        diagnosis = opwright.explain(operator, call, actual=output, budget=0, **inputs)
        yield bool(diagnosis), f"{kernel}'s {operator} {index} of {list(inputs['input'].shape)}: {diagnosis.summary}"
