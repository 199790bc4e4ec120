"""One module for each family of builtins. Importing it adds them to the table."""

from opwright.importers.tflite.translators import arithmetic, custom, layers, movement, recurrent

__all__ = ["arithmetic", "custom", "layers", "movement", "recurrent"]
