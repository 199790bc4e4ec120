"""Documents that the service writes and its client reads."""

from opwright.core.call import TensorSpec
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


class ModelList(Answer):
    models: list[ModelEntry]
    """Without their nodes."""
    damaged: dict[str, Status] = {}
    """Why each of the others cannot be loaded."""
