"""Documents that the service writes and its client reads."""

from typing import Self

from opwright.core.call import TensorSpec
from opwright.core.dtypes import DType
from opwright.core.status import Answer, Status
from opwright.graph.description import ModelDescription, NodeTime
from opwright.graph.labels import Score
from opwright.graph.options import ModelOptions


class Computed(Answer):
    """The answer of a computation in JSON."""

    outputs: dict[str, TensorSpec] = {}
    """Each with `data`, or with `npy` if an input came so. Empty when `top` was asked for."""
    kernel: str
    warnings: list[str] = []
    top: list[Score] | None = None
    """With ?top=, the best classes of the first batch item."""
    batch: list[list[Score]] | None = None
    """With ?top= and a batch of several, those of every item."""
    profile: list[NodeTime] | None = None
    """With ?profile=true, each node's kernel and time."""


class ModelEntry(ModelDescription):
    """A model that the service offers."""

    name: str
    read_only: bool
    """Whether it comes from OPWRIGHT_MODELS, and so cannot be replaced or deleted."""
    options: ModelOptions
    """Those in use, without the labels."""
    narrow_types: dict[str, DType] | None = None
    """In a list of models, an input or output of a narrow type is shown as its bits, in uint8, and this names the type.
    A client that does not know those types can then still read the list."""

    def as_listed(self) -> Self:
        types = {name: info.dtype for name, info in (self.inputs | self.outputs).items() if info.dtype.is_narrow}
        listed = self._with_types(dict.fromkeys(types, DType.UINT8))
        return listed.model_copy(update={"nodes": [], "narrow_types": types or None})

    def with_narrow_types(self) -> Self:
        return self._with_types(self.narrow_types or {}).model_copy(update={"narrow_types": None})

    def _with_types(self, types: dict[str, DType]) -> Self:
        sides = {
            side: {name: info.replace(dtype=types.get(name, info.dtype)) for name, info in infos.items()}
            for side, infos in (("inputs", self.inputs), ("outputs", self.outputs))
        }
        return self.model_copy(update=sides)


class ModelList(Answer):
    models: list[ModelEntry]
    """Without their nodes."""
    damaged: dict[str, Status] = {}
    """Why each of the others cannot be loaded."""
