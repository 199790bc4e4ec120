"""Reads the cases, runs one, and judges it. `verdict` is all that a count of passes needs."""

import json
from functools import cache

import numpy as np

from opwright.core.dtypes import DType
from opwright.numerics.rounding import round_to_float
from support.prerequisites import outside_data
from tests.conformance.webnn import layers, recurrent, tensors

MAPPINGS = tensors.MAPPINGS | layers.MAPPINGS | recurrent.MAPPINGS
WRONG_CASES = {
    "batchNormalization options.axis=0 + gelu": "an expected value is itself further from the exact one than allowed",
}
"""test_webnn.py proves each."""


@cache
def all_cases():
    """By the name of their file."""
    return {path.stem: json.loads(path.read_text())["cases"] for path in sorted(outside_data("webnn").glob("*.json"))}


def has_four_bit_type(case):
    return any(tensor["dtype"].endswith("int4") for tensor in (*case["inputs"].values(), *case["expected"].values()))


def array_of(tensor):
    dtype = DType(tensor["dtype"])
    values = tensor["data"] if "data" in tensor else tensor["fill"]
    array = round_to_float(np.array(values, np.float64), dtype) if dtype.is_float else np.array(values, dtype.numpy)
    return array.reshape(tensor["shape"]) if "data" in tensor else np.full(tensor["shape"], array)


def run(case):
    known = {name: array_of(tensor) for name, tensor in case["inputs"].items()}

    def looked_up(value):
        if isinstance(value, list):
            return [looked_up(item) for item in value]
        return known.get(value, value) if isinstance(value, str) else value

    for step in case["operators"]:
        arguments = {name: looked_up(value) for name, value in (step["args"] | step["options"]).items()}
        results = MAPPINGS[step["op"]](**arguments)
        known.update(zip(step["outputs"], results if isinstance(results, list) else [results], strict=True))
    return {name: known[name] for name in case["expected"]}


def _ordered(values):
    """Integers that count representable values from zero."""
    if values.dtype.kind != "f":
        return values.astype(object)
    steps = np.abs(values).view(f"u{values.itemsize}").astype(np.int64)
    return np.where(np.signbit(values), -steps, steps)


def distance(actual, expected, metric):
    differs = (actual != expected) & ~((actual != actual) & (expected != expected))
    actual, expected = actual[differs], expected[differs]
    if (actual != actual).any() or (expected != expected).any():
        return np.inf
    if metric == "ATOL":
        return np.abs(actual.astype(np.float64) - expected).max(initial=0)
    return np.abs(_ordered(actual) - _ordered(expected)).max(initial=0)


def tolerance_of(case):
    """Where the suite states none, integers must be exact, and a graph gets what each operator gets at the least."""
    if case["tolerance"]:
        return case["tolerance"]
    if all("int" in tensor["dtype"] for tensor in case["expected"].values()):
        return {"metric": "ULP", "value": 0}
    own_cases = (all_cases()[step["op"]] for step in case["operators"])
    return {"metric": "ULP", "value": sum(min(own["tolerance"]["value"] for own in cases) for cases in own_cases)}


def verdict(case):
    """None if the case passes, and otherwise what is wrong."""
    tolerance = tolerance_of(case)
    for name, actual in run(case).items():
        expected = array_of(case["expected"][name])
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return f"{name} is {actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
        if expected.dtype.name.endswith("int4"):
            # One case expects 16 of a uint4, which the saturated 15 meets within its tolerance.
            actual, expected = actual.astype(int), np.reshape(case["expected"][name]["data"], actual.shape)
        if (apart := distance(actual, expected, tolerance["metric"])) > tolerance["value"]:
            return f"{name} is {apart} {tolerance['metric']} away, and {tolerance['value']} is allowed"
    return None
