"""Which ONNX operators have a translator, and which of their attributes it handles."""

import importlib
import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import onnx.defs
from onnx import AttributeProto, helper

from opwright.graph.form import Tensor
from opwright.importers.onnx.context import NodeContext

OLDEST_OPSET, NEWEST_OPSET = 7, 29
MICROSOFT = "com.microsoft"
ANY = None
"""In place of the values that an attribute may have."""

Translation = Callable[[NodeContext], Tensor | Sequence[Tensor | None]]
T = TypeVar("T", bound=Translation)


@dataclass(frozen=True)
class Signature:
    """What a node of one operator and opset must look like."""

    inputs: range
    outputs: range = range(1, 2)
    kinds: Mapping[str, int] = field(default_factory=dict)
    """The AttributeProto type of each attribute."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    required: Collection[str] = ()


@dataclass(frozen=True)
class Translator:
    translate: Translation
    handled: Mapping[str, Collection[Any] | None]
    """For each attribute, the values that are handled."""
    signature: Signature | None
    """For an operator that the `onnx` package has no schema of."""
    most_outputs: int | None


_registered: dict[tuple[str, str], Translator] = {}


def translates(
    op_types: str,
    *,
    domain: str = "",
    signature: Signature | None = None,
    most_outputs: int | None = None,
    **handled: Collection[Any] | None,
) -> Callable[[T], T]:
    """Registers a function for the operators that `op_types` lists. An attribute that is not named is refused."""

    def register(translate: T) -> T:
        for op_type in op_types.split():
            _registered[domain, op_type] = Translator(translate, handled, signature, most_outputs)
        return translate

    return register


@cache
def translators() -> Mapping[tuple[str, str], Translator]:
    """By domain and operator."""
    package = importlib.import_module("opwright.importers.onnx.translators")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return _registered


def plain_value(attribute: AttributeProto) -> Any:
    """Strings are decoded and lists become tuples. Tensors and graphs stay as they are."""
    value = helper.get_attribute_value(attribute)
    items = [
        item.decode(errors="replace") if isinstance(item, bytes) else item
        for item in (value if isinstance(value, list) else [value])
    ]
    return tuple(items) if isinstance(value, list) else items[0]


@cache
def standard_signature(op_type: str, opset: int) -> Signature | None:
    """None if that opset lacks the operator."""
    try:
        schema = onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None
    attributes = schema.attributes
    return Signature(
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        {name: it.type.value for name, it in attributes.items()},  # type: ignore[attr-defined]
        {name: plain_value(it.default_value) for name, it in attributes.items() if it.default_value.type},
        [name for name, it in attributes.items() if it.required],
    )
