"""`opwright.compare`."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opwright.core.arrays import as_array
from opwright.core.schema import quote
from opwright.core.status import refusal
from opwright.explain.api import DEFAULT_BUDGET
from opwright.graph.model import Model
from opwright.importers.loading import Source, load_model
from opwright.ops.contract.operator import Arrays
from opwright.testing.comparing.table import ModelComparison
from opwright.testing.comparing.two_models import compare_models
from opwright.testing.engines.sessions import ENGINES, Engine, find_engine

OwnEngine = Callable[[bytes, Arrays], Arrays]


def compare(
    model: Model | Source,
    other: Model | Source | OwnEngine,
    inputs: Any,
    *,
    reduce: str | os.PathLike[str] | None = None,
    budget: float = DEFAULT_BUDGET,
) -> ModelComparison:
    """Compares a model, layer by layer, with a second model or with an engine that runs it.

    `other` is a Model, a model's path or bytes, the name of an installed engine, or a function that takes the model
    file's bytes and its inputs and gives its outputs by name. `inputs` is what `Model.run` takes, or a list of such.
    If an engine is wrong, `reduce` is a folder for the smallest model that it still gets wrong, and `budget` is the
    seconds for finding the cause.
    """
    first = model if isinstance(model, Model) else load_model(model)
    engine, batches = _engine(other, first), _batches(first, inputs)
    with np.errstate(all="ignore"):
        if engine is None:
            if reduce is not None:
                raise refusal("reduce", "reduce", "only a model that an engine gets wrong can be reduced")
            assert not callable(other)
            return compare_models(first, other if isinstance(other, Model) else load_model(other), batches)
        # These import `onnx`, which is slow.
        from opwright.testing.comparing.against_engine import compare_with_engine
        from opwright.testing.comparing.reducing import reduce_model

        table = compare_with_engine(first, engine, batches, budget)
        if reduce is None or table:
            return table
        outcome = reduce_model(first, engine, batches, Path(reduce), budget)
    return table.model_copy(update={"summary": f"{table.summary}\n{outcome}"})


def _engine(other: object, model: Model) -> Engine | None:
    if callable(other):
        return Engine(
            getattr(other, "__name__", "the engine"), model.graph.format, "", "", lambda it: partial(other, it)
        )
    is_word = isinstance(other, str) and not (Path(other).suffix or os.sep in other or os.path.exists(other))
    return find_engine(other) if isinstance(other, str) and (is_word or other.lower() in ENGINES) else None


def _batches(model: Model, inputs: Any) -> list[Arrays]:
    is_several = isinstance(inputs, Iterable) and not (isinstance(inputs, Mapping) or hasattr(inputs, "shape"))
    batches = []
    for given in inputs if is_several else [inputs]:
        if not isinstance(given, Mapping):
            if len(model.inputs) != 1:
                raise refusal("input_name", "inputs", f"each input needs its name: {quote(list(model.inputs))}")
            given = dict.fromkeys(model.inputs, given)
        batches.append({name: as_array(value, f"inputs.{name}") for name, value in given.items()})
    if not batches:
        raise refusal("missing_input", "inputs", "there are no inputs to compare the models on")
    return batches
