"""Runs cases in an engine, each as a model of its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from opwright.core.dtypes import Array
from opwright.ops.contract.operator import Arrays
from opwright.testing.case import Case
from opwright.testing.engines.onnx_writer import onnx_model
from opwright.testing.engines.sessions import Engine, find_engine, gist
from opwright.testing.engines.tflite_writer import tflite_model
from opwright.testing.isolation import Isolated
from opwright.testing.outcomes import Diagnose, Run, diagnoser


@contextmanager
def engine_under_test(name: str, timeout: float) -> Iterator[Run]:
    """The engine has a process of its own, since engines abort on what they do not expect."""
    engine = find_engine(name)
    with Isolated(partial(_run_model, engine), timeout, fresh=True) as isolated:

        def run(case: Case) -> Diagnose:
            model = (onnx_model if engine.format == "onnx" else tflite_model)(case)
            model.own_outputs(case)
            return diagnoser(case, model.answer(case, isolated((model.content, model.inputs))))

        yield run


def _run_model(engine: Engine, request: tuple[bytes, Arrays]) -> list[Array]:
    """What the engine refuses is skipped. Only a wrong answer, a crash or a hang is a failure."""
    content, inputs = request
    # Engines print what they also raise.
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        return list(engine.load(content)(inputs).values())
    except Exception as error:
        raise NotImplementedError(f"{engine.name} refuses: {gist(error)}") from None
