"""A model beside an engine that runs the same file."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.status import Code, refusal
from opwright.explain.api import explain_payloads
from opwright.explain.diagnosis import Diagnosis
from opwright.graph.model import Model
from opwright.ops.contract.operator import Arrays
from opwright.testing.comparing.model_files import ModelFile, OnnxFile, TfliteFile
from opwright.testing.comparing.reference_run import ReferenceRun
from opwright.testing.comparing.statistics import LayerSums, difference
from opwright.testing.comparing.table import ModelComparison
from opwright.testing.engines.sessions import Engine, Session

_ONLY_FUSED = (
    "every layer is right when its output is asked for, so the fault is in what the engine fuses or rewrites; "
    "reducing the model finds those nodes"
)


def file_for(engine: Engine, model: Model) -> ModelFile:
    if model.graph.format != engine.format:
        message = f"{engine.name} runs {engine.format} models, but this one is {model.graph.format}"
        raise refusal("executor_format", "other", message, engine.format, model.graph.format, code=Code.UNSUPPORTED)
    if model.source is None:
        raise refusal("model_source", "model", f"{engine.name} needs the model's file, so give its path or its bytes")
    return (OnnxFile if engine.format == "onnx" else TfliteFile)(model.source)


def checked_session(engine: Engine, content: bytes) -> Session:
    """Whatever the engine raises becomes a refusal that names it."""

    def refused(error: Exception) -> Exception:
        return refusal(
            "engine_failed", "other", f"{engine.name} cannot run the model: {error}", code=Code.RUNTIME_ERROR
        )

    def run(inputs: Arrays) -> Arrays:
        try:
            return {name: np.asarray(array) for name, array in session(inputs).items()}
        except Exception as error:
            raise refused(error) from error

    try:
        session = engine.load(content)
    except Exception as error:
        raise refused(error) from error
    return run


def compare_with_engine(model: Model, engine: Engine, batches: Sequence[Arrays], seconds: float) -> ModelComparison:
    """The engine runs the file as it is, and again with every tensor as an output, which stops most of its fusions."""
    file, exposed, diagnosis, warnings = file_for(engine, model), None, None, []
    plain, sums, naming = checked_session(engine, file.content), defaultdict[str, LayerSums](LayerSums), {}
    for given in batches:
        run = ReferenceRun(model, given)
        right = run.run()
        inputs = {name: right[name] for name in model.graph.inputs if name in right}
        exposed = exposed or checked_session(engine, file.exposing(right))
        dumps, outputs = exposed(inputs), plain(inputs)
        if diagnosis is None or diagnosis:
            diagnosis = explain_payloads(model, None, inputs, dumps, seconds)
            if diagnosis and not (whole := explain_payloads(model, None, inputs, outputs, 0)):
                diagnosis, warnings = whole, [_ONLY_FUSED]
        alike = {name: it for name, it in dumps.items() if name in right and _is_like(it, right[name])}
        alone = run.run_fed(alike)
        for name in filter(alike.__contains__, right):
            theirs = outputs[name] if name in outputs and _is_like(outputs[name], right[name]) else alike[name]
            own_error = difference(run.real(name, alone[name]), run.real(name, alike[name]))
            sums[name].add(run.real(name, right[name]), run.real(name, theirs), own_error)
            naming[name] = run.naming(name)
    assert isinstance(diagnosis, Diagnosis)
    return ModelComparison(
        verdict=diagnosis.verdict,
        summary="\n".join([diagnosis.summary, *(f"warning: {it}" for it in warnings)]),
        layers=[it.row(**naming[name], other_name=name) for name, it in sums.items()],
        diagnosis=diagnosis,
        warnings=warnings,
    )


def _is_like(theirs: Array, ours: Array) -> bool:
    return (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype)
