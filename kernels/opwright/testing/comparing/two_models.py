"""A model beside a second one, usually its quantised form."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.schema import quote
from opwright.core.status import refusal
from opwright.explain.diagnosis import Verdict
from opwright.graph.model import Model
from opwright.numerics.conversion import nearest_values, real_values
from opwright.ops.contract.operator import Arrays
from opwright.testing.comparing.matching import match_tensors, plain_name
from opwright.testing.comparing.reference_run import ReferenceRun
from opwright.testing.comparing.statistics import LayerSums, decibels, difference, finite, power
from opwright.testing.comparing.table import LayerComparison, ModelComparison, PrecisionAdvice

# Rounding to float32 leaves about 140 dB a layer, and to float16 about 70.
_SAME_DB = 95
_MOST_ADVISED = 3


class _Pass:
    """Both models on one input."""

    def __init__(self, model: Model, other: Model, inputs: Arrays) -> None:
        self.first = first = ReferenceRun(model, _converted(inputs, model, other))
        self.second = second = ReferenceRun(other, _converted(inputs, other, model))
        self.pairs, self.by_name = match_tensors(first, second)
        ours = first.run()
        self.right = {name: first.real(name, ours[name]) for name in self.pairs}
        # Both are fed the right values as the second can hold them, so that no layer pays for its input's scale.
        held = {it: nearest_values(self.right[name], second.info_as_written(it)) for name, it in self.pairs.items()}
        shared = {
            name: nearest_values(second.real(it, held[it]), first.info_as_written(name))
            for name, it in self.pairs.items()
        }
        alone = second.run_fed(held)
        ours = first.run_fed(shared)
        self.own_errors = {
            name: difference(first.real(name, ours[name]), second.real(it, alone[it])).astype(np.float32)
            for name, it in self.pairs.items()
        }

    def add_to(self, sums: dict[str, LayerSums]) -> None:
        theirs = self.second.run()
        for name, other in self.pairs.items():
            right, info, clipped = self.right[name], self.second.info_as_written(other), 0
            if info.quantization:
                (scales, points), (low, high) = info.quantization.along(right.ndim), info.dtype.limits
                steps = right / scales + points
                # Less than a step beyond is only a range whose end was rounded.
                clipped = int(np.count_nonzero((steps < low - 1) | (steps > high + 1)))
            sums[name].add(right, self.second.real(other, theirs[other]), self.own_errors[name], clipped)

    def output_sqnr(self, exact: Sequence[str]) -> float:
        """Of the first model, when each layer but those adds the error that the second makes there."""

        def with_error(name: str, array: Array) -> Array:
            real = self.first.real(name, array) + finite(self.own_errors[name])
            return nearest_values(real, self.first.info_as_written(name))

        noisy = [name for name in self.pairs if name not in exact]
        results, signal, noise = self.first.run({name: partial(with_error, name) for name in noisy}), 0.0, 0.0
        for name in filter(self.pairs.__contains__, self.first.graph.outputs):
            result = self.first.real(name, with_error(name, results[name]) if name in noisy else results[name])
            signal, noise = (
                signal + power(finite(self.right[name])),
                noise + power(difference(self.right[name], result)),
            )
        return decibels(signal, noise)


def _converted(inputs: Arrays, model: Model, partner: Model) -> Arrays:
    """Inputs may bear either model's names, and be in either's type."""
    counterparts = dict(zip(partner.inputs, model.inputs)) | {
        theirs: ours for theirs in partner.inputs for ours in model.inputs if plain_name(theirs) == plain_name(ours)
    }
    origins, converted = {ours: theirs for theirs, ours in counterparts.items()}, {}
    for given, array in inputs.items():
        name = given if given in model.graph.inputs else counterparts.get(given, given)
        wanted, source = model.inputs.get(name), partner.inputs.get(origins.get(name, ""))
        if wanted and source and source.dtype.numpy == array.dtype != wanted.dtype.numpy:
            are_real = all(info.quantization or info.dtype.is_float for info in (wanted, source))
            array = nearest_values(real_values(array, source), wanted) if are_real else array
        converted[name] = array
    return converted


def compare_models(model: Model, other: Model, batches: Sequence[Arrays]) -> ModelComparison:
    sums: dict[str, LayerSums] = defaultdict(LayerSums)
    opening = _Pass(model, other, batches[0])
    if not opening.pairs:
        message = f"the models have no tensor in common; the first gives {quote(list(model.graph.outputs))}"
        raise refusal("no_common_tensor", "other", message)
    opening.add_to(sums)
    for inputs in batches[1:]:
        _Pass(model, other, inputs).add_to(sums)
    layers = [
        sums[name].row(**opening.first.naming(name), other_name=opening.second.name_of_real_values(it))
        for name, it in opening.pairs.items()
    ]
    layers = [layer for layer in layers if layer.index is not None or sums[layer.name].noise] or layers
    unmatched = [name for name in model.graph.outputs if name not in opening.pairs]
    warnings = [f"the outputs {quote(unmatched)} were not compared: they hold no real values, or have no counterpart"]
    warnings = warnings * bool(unmatched)
    if not opening.by_name and len(layers) > len(model.graph.outputs):
        warnings.append("no inner tensors share a name, so layers were matched by their order, operators and shapes")
    same = all(layer.sqnr_db >= _SAME_DB for layer in layers)
    advice = [] if same else _advice(opening, layers)
    verdict = Verdict.EXPLAINED if not same else Verdict.UNEXPLAINED if unmatched else Verdict.MATCH
    lines = [*_summary_lines(model, verdict, layers, advice), *(f"warning: {it}" for it in warnings)]
    return ModelComparison(
        verdict=verdict, summary="\n".join(lines), layers=layers, keep_in_higher_precision=advice, warnings=warnings
    )


def _advice(opening: _Pass, layers: list[LayerComparison]) -> list[PrecisionAdvice]:
    lossy = sorted((it for it in layers if it.own_sqnr_db < _SAME_DB), key=lambda it: it.own_sqnr_db)
    # To keep most layers in floats would be no advice.
    worst = lossy[: min(max(len(lossy) // 2, 1), _MOST_ADVISED)]
    names, before = [layer.name for layer in worst], opening.output_sqnr([])
    return [
        PrecisionAdvice(name=name, gain_db=opening.output_sqnr(names[: place + 1]) - before)
        for place, name in enumerate(names)
    ]


def _summary_lines(
    model: Model, verdict: Verdict, layers: list[LayerComparison], advice: list[PrecisionAdvice]
) -> Iterator[str]:
    if not advice:
        yield f"{verdict}: the least SQNR of {len(layers)} layers is {min(it.sqnr_db for it in layers):.0f} dB."
        return
    by_name = {layer.name: layer for layer in layers}
    outputs = [f"{it.name!r} {it.sqnr_db:.1f} dB" for it in layers if it.name in model.graph.outputs]
    yield f"The models differ. SQNR at the outputs: {', '.join(outputs) or 'none was compared'}."
    yield "Keep these layers in higher precision, or mend their scales:"
    for place, step in enumerate(advice):
        layer = by_name[step.name]
        clipped = f", {layer.clipped:.1%} clipped" * (layer.clipped >= 0.0005)
        gain = f"{'with those above, ' * bool(place)}the outputs would gain about {step.gain_db:.1f} dB"
        yield f"  {layer.name!r} ({layer.operator}): own SQNR {layer.own_sqnr_db:.1f} dB{clipped}; {gain}"
