"""Which ONNX operators have a translator, and which of their attributes it handles."""

import importlib
import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from typing import Any, TypeVar

import onnx.defs
from onnx import AttributeProto, helper

from opwright.graph.form import Tensor
from opwright.importers.onnx.context import NodeContext

OLDEST_OPSET, NEWEST_OPSET = 7, 29
MICROSOFT = "com.microsoft"


class Unrestricted(Enum):
    """In place of the values that an attribute may have."""

    ANY = "The translator reads it, whatever its value."
    NO_EFFECT = "No value of it can change the result of inference."


ANY, NO_EFFECT = Unrestricted.ANY, Unrestricted.NO_EFFECT
FLAG = (0, 1)

Handled = Collection[Any] | Unrestricted
Translation = Callable[[NodeContext], Tensor | Sequence[Tensor | None]]
T = TypeVar("T", bound=Translation)

_KINDS: dict[Any, int] = {
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    list[int]: AttributeProto.INTS,
    list[float]: AttributeProto.FLOATS,
}


@dataclass(frozen=True)
class Signature:
    """What a node of one operator and opset must look like."""

    inputs: range
    outputs: range
    kinds: Mapping[str, int] = field(default_factory=dict)
    """The AttributeProto type of each attribute."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    required: Collection[str] = ()
    required_inputs: Collection[int] = ()


@dataclass(frozen=True)
class Translator:
    translate: Translation
    handled: Mapping[str, Handled]
    """For each attribute, the values that are handled. Any other attribute must be at its default."""
    signature: Signature | None
    """For an operator that the model's opset lacks."""
    refused_inputs: Mapping[int, str]
    """The names of the optional inputs that are not supported, by position."""
    refused_outputs: Mapping[int, str]


_registered: dict[tuple[str, str], Translator] = {}


def translates(
    op_types: str,
    *,
    domain: str = "",
    signature: Signature | None = None,
    refused_inputs: Mapping[int, str] | None = None,
    refused_outputs: Mapping[int, str] | None = None,
    **handled: Handled,
) -> Callable[[T], T]:
    """Registers a function for the operators that `op_types` lists."""

    def register(translate: T) -> T:
        translator = Translator(translate, handled, signature, refused_inputs or {}, refused_outputs or {})
        _registered.update({(domain, op_type): translator for op_type in op_types.split()})
        return translate

    return register


def contributed(
    op_types: str,
    inputs: tuple[int, int],
    defaults: Mapping[str, Any] | None = None,
    *,
    outputs: tuple[int, int] = (1, 1),
    required: Collection[str] = (),
    extends: str = "",
    **options: Any,
) -> Callable[[T], T]:
    """`translates` for an operator of ONNX Runtime's own, whose schema the `onnx` package lacks.

    `inputs` and `outputs` are the least and the most. In `defaults`, a type stands for an attribute without one.
    An attribute may have any value unless `options` lists some. Those of the standard operator `extends` are added.
    """
    defaults = defaults or {}
    kinds = {name: _KINDS.get(value) or _KINDS[type(value)] for name, value in defaults.items()}
    values = {name: value for name, value in defaults.items() if value not in _KINDS}
    handled: dict[str, Any] = dict.fromkeys(defaults, ANY)
    if base := extends and standard_signature(extends, NEWEST_OPSET):
        kinds, values, required = {**base.kinds, **kinds}, {**base.defaults, **values}, [*base.required, *required]
        handled = {**_registered["", extends].handled, **handled}
    signature = Signature(range(inputs[0], inputs[1] + 1), range(outputs[0], outputs[1] + 1), kinds, values, required)
    return translates(op_types, signature=signature, **{"domain": MICROSOFT, **handled, **options})


@cache
def translators() -> Mapping[tuple[str, str], Translator]:
    """By domain and operator."""
    package = importlib.import_module("opwright.importers.onnx.translators")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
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
        [index for index, it in enumerate(schema.inputs) if it.option == schema.FormalParameterOption.Single],
    )
