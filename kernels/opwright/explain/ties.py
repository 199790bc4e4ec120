"""An input that tells apart causes which fit a dump equally well."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.status import OpwrightError
from opwright.core.tensor import TensorInfo
from opwright.explain.diagnosis import DistinguishingInput
from opwright.explain.fits import Fit
from opwright.explain.search import distance
from opwright.explain.trials import Trial
from opwright.ops.contract.alternatives import listed
from opwright.ops.contract.operator import Arrays

_MOST_WORK, _MOST_LISTED_VALUES = 2**21, 4096
_NORMALS = ((0, 1), (0, 0.001), (0, 100), (1000, 1), (0, 1e-7))
"""Means and deviations: ordinary ones, and those that show an epsilon, overflow, cancellation or underflow."""
_OPERANDS = 2


def _drawn(info: TensorInfo, mean: float, deviation: float, random: np.random.Generator) -> tuple[Array, str]:
    if info.dtype.is_float:
        return random.normal(mean, deviation, info.shape).astype(info.dtype.numpy), f"normal({mean}, {deviation})"
    low, high = info.dtype.limits
    return random.integers(low, high + 1, info.shape).astype(info.dtype.numpy), f"integers({low}, {high + 1})"


def _inputs(trial: Trial) -> Iterator[tuple[Arrays, str]]:
    """Indices and the like stay as they are."""
    ports = [
        name for port in trial.node.operator.inputs[:_OPERANDS] for name in trial.node.inputs if port.matches(name)
    ]
    infos = {port: trial.node.inputs[port] for port in ports}
    infos = {
        port: it
        for port, it in infos.items()
        if it.dtype.is_float or it.quantization or (it.dtype.is_integer and it.dtype.itemsize == 1)
    }
    for seed, normal in enumerate(_NORMALS if infos else ()):
        random = np.random.default_rng(seed)
        drawn = {
            port: _drawn(info.replace(shape=trial.given[port].shape), *normal, random) for port, info in infos.items()
        }
        words = listed([f"{port} from {how}" for port, (_, how) in drawn.items()])
        yield {port: values for port, (values, _) in drawn.items()}, f"{words} of numpy.random.default_rng({seed})"


def _differ(first: Trial, second: Trial, inputs: Arrays) -> bool:
    ours, theirs = (replace(trial, given=trial.given | inputs).results() for trial in (first, second))
    if ours.keys() != theirs.keys() or any(ours[port].shape != theirs[port].shape for port in ours):
        return False
    # Two float results that differ by rounding alone would both pass for either cause.
    return any(distance(it, theirs[port]) > (1e-5 if DType.of(it.dtype).is_float else 0) for port, it in ours.items())


def distinguishing_input(first: Fit, second: Fit, start: Trial) -> DistinguishingInput | None:
    if first.misreadings != second.misreadings or start.node.operator.work(start.node) > _MOST_WORK:
        return None
    for inputs, description in _inputs(start):
        try:
            differ = _differ(first.trial, second.trial, inputs)
        except OpwrightError:
            continue
        if differ:
            small = sum(it.size for it in inputs.values()) <= _MOST_LISTED_VALUES
            data = {
                port: it.astype(np.float64 if DType.of(it.dtype).is_float else np.int64).tolist()
                for port, it in inputs.items()
                if small
            }
            return DistinguishingInput(description=description, data=data)
    return None
