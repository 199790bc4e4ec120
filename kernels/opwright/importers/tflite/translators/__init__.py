"""One module for each family of builtins. Importing it adds them to the table."""

from opwright.importers.tflite.translators import (
    arithmetic,
    control_flow,
    custom,
    indexing,
    layers,
    movement,
    recurrent,
    signal,
    weights,
)

__all__ = ["arithmetic", "control_flow", "custom", "indexing", "layers", "movement", "recurrent", "signal", "weights"]
