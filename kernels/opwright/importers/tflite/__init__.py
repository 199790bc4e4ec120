"""TensorFlow Lite (LiteRT) files."""

from opwright.importers.tflite.importer import import_tflite

__all__ = ["import_tflite"]
