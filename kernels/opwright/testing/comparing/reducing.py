"""Cuts a model that an engine gets wrong down to the fewest nodes that it still gets wrong."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opwright.core.status import OpwrightError, refusal
from opwright.explain.api import explain_payloads
from opwright.files.npy import npy_bytes
from opwright.graph.model import Model
from opwright.importers.loading import load_model
from opwright.ops.contract.operator import Arrays
from opwright.testing.comparing.against_engine import checked_session, file_for
from opwright.testing.comparing.reference_run import ReferenceRun
from opwright.testing.comparing.reproducer import reproducing_script
from opwright.testing.engines.sessions import Engine


class _Failure(NamedTuple):
    kept: Sequence[int]
    content: bytes
    model: Model
    inputs: Arrays
    actual: Arrays


class _Reducer:
    """A tensor whose node is removed becomes an input with the right values, or a constant if it was one."""

    def __init__(self, model: Model, engine: Engine, inputs: Arrays) -> None:
        self.engine, self.file, self._model = engine, file_for(engine, model), model
        self._run = ReferenceRun(model, inputs)
        self._values = self._run.run()

    def failure(self, kept: Sequence[int], every_output: bool = False) -> _Failure | None:
        nodes, tensors, inside = self.file.nodes, self._run.tensors, set(kept)
        made = dict.fromkeys(name for index in kept for name in nodes[index].outputs)
        read = dict.fromkeys(name for index in kept for name in nodes[index].inputs)
        outside = {name for index, node in enumerate(nodes) if index not in inside for name in node.inputs}
        outside.update(self._model.graph.outputs)
        needed = [name for name in read if name in tensors and name not in made and name not in self.file.constants]
        inputs = {name: self._values[name] for name in needed if name in self._values}
        folded = self._run.trace.builder.constants
        constants = {name: folded.value(tensors[name].key) for name in needed if tensors[name].is_constant}
        ends = [name for name in made if every_output or name in outside or name not in read]
        outputs = {name: self._values[name] for name in ends if name in self._values}
        if not outputs:
            return None
        content = self.file.cut(kept, inputs, constants, outputs)
        try:
            model = load_model(content, **self._model.options.model_dump(include={"precision", "rounding"}))
            actual = checked_session(self.engine, content)(inputs)
            is_right = explain_payloads(model, None, inputs, actual, 0)
        except OpwrightError:
            return None
        return None if is_right else _Failure(kept, content, model, inputs, actual)

    def smallest(self) -> _Failure | None:
        """Delta debugging: it removes runs of nodes, ever shorter ones, until no single node can go."""
        everything = range(len(self.file.nodes))
        # A wrong layer may leave no trace in the last outputs.
        every_output = not (best := self.failure(everything))
        best = best or self.failure(everything, every_output)
        length = len(everything)
        while best:
            before, start, length = best, 0, max(min(length, len(best.kept)) // 2, 1)
            while start < len(best.kept):
                if smaller := self.failure([*best.kept[:start], *best.kept[start + length :]], every_output):
                    best = smaller
                else:
                    start += length
            if length == 1 and best is before:
                break
        return best


def reduce_model(model: Model, engine: Engine, batches: Sequence[Arrays], folder: Path, seconds: float) -> str:
    """Writes the smallest failing model into the folder, and says what it is."""
    for inputs in batches:
        reducer = _Reducer(model, engine, inputs)
        if failure := reducer.smallest():
            break
    else:
        return "Nothing was reduced, since no part of the model fails."
    expected = ReferenceRun(failure.model, failure.inputs).run()
    diagnosis = explain_payloads(failure.model, None, failure.inputs, failure.actual, seconds)
    operators = ", ".join(reducer.file.nodes[index].operator for index in failure.kept)
    heading = f"{engine.name} is still wrong on {len(failure.kept)} of the {len(reducer.file.nodes)} nodes: {operators}"
    name = f"model{reducer.file.suffix}"
    files = {
        name: failure.content,
        "reproduce.py": reproducing_script(engine, name, failure.inputs, failure.actual, expected).encode(),
        "report.txt": f"{heading}\n{diagnosis.summary}\n".encode(),
    }
    for side, arrays in (("input", failure.inputs.values()), ("expected", map(expected.__getitem__, failure.actual))):
        files |= {f"{side}_{index}.npy": npy_bytes(array) for index, array in enumerate(arrays)}
    if isinstance(model.source, Path) and (folder / name).resolve() == model.source.resolve():
        raise refusal("output_file", "reduce", f"the reduced model would replace {model.source}; give another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            (folder / file).write_bytes(content)
    except OSError as error:
        raise refusal("output_file", "reduce", f"cannot write into {folder}: {error.strerror}") from None
    return f"{heading}. That model, its inputs and reproduce.py are in {folder}."
