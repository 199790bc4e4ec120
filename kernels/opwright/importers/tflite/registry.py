"""The table of builtins, and what each understands of an operator."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opwright.core.schema import quote
from opwright.core.status import OpwrightError, refusal
from opwright.graph.form import Tensor
from opwright.importers.tflite.context import NodeContext
from opwright.importers.tflite.reading import ENUM_OPTIONS, default_options, refusing_damage, unsupported
from opwright.importers.tflite.records import FileOperator, FileTensor
from opwright.importers.tflite.tensors import COMPLEX

Translator = Callable[[NodeContext], Tensor | Sequence[Tensor]]


class Builtin(NamedTuple):
    translate: Translator
    options_type: str
    handled: frozenset[str]
    """The options that it reads, or that cannot change the result. Any other must have its default."""
    parse_custom: Callable[[bytes], dict[str, Any]] | None
    """Reads the options of a custom operator, each of which has a format of its own."""
    states: tuple[int, ...]
    """The inputs that LiteRT keeps from one run to the next. Here every run starts from zeros."""
    takes: tuple[str, ...]
    """The unusual tensors that it understands: complex64, and weights with scales in `blocks`."""


BUILTINS: dict[str, Builtin] = {}


def builtin(
    name: str,
    options_type: str = "",
    handled: str = "",
    *,
    parse_custom: Callable[[bytes], dict[str, Any]] | None = None,
    states: tuple[int, ...] = (),
    takes: tuple[str, ...] = (),
) -> Callable[[Translator], Translator]:
    def register(translate: Translator) -> Translator:
        BUILTINS[name] = Builtin(translate, options_type, frozenset(handled.split()), parse_custom, states, takes)
        return translate

    return register


def checked_options(operator: FileOperator) -> dict[str, Any]:
    """All options of an operator's builtin. Whatever the builtin would not read is refused by name."""
    if operator.name not in BUILTINS:
        raise unsupported("this operator is not supported", "operator")
    known = BUILTINS[operator.name]
    if operator.options and operator.options_type != known.options_type:
        raise refusal("tflite_format", "options", f"it cannot have options of type {operator.options_type}")
    defaults, unread = default_options(known.options_type), [*operator.unread]
    options = defaults | operator.options
    if "pot_scale_int16" in options and not operator.options:
        options["pot_scale_int16"] = False  # Without a table LiteRT has zeros, not the schema's defaults.
    if known.parse_custom:
        with refusing_damage("the field custom_options", "options"):
            options = known.parse_custom(operator.custom_options)
    elif operator.custom_options:
        unread.append("custom_options")
    faults = [unsupported(f"the field {name} is not supported", "options") for name in unread]
    for option, value in options.items():
        is_nameless = option in ENUM_OPTIONS and isinstance(value, int)
        if is_nameless or (option not in known.handled and value != defaults.get(option)):
            faults.append(unsupported(f"the option {option} = {quote(value)} is not supported", f"options.{option}"))
    if faults:
        raise OpwrightError.of([it for fault in faults for it in fault.status.violations], faults[0].status.code)
    return options


def check_tensors(operator: FileOperator, tensors: Sequence[FileTensor]) -> None:
    """Refuses the unusual tensors that an operator's builtin would misread."""
    if not operator.outputs and operator.name not in ("VAR_HANDLE", "CALL_ONCE"):
        raise refusal("required", "outputs", "it has no outputs")
    takes = BUILTINS[operator.name].takes
    for position, index in enumerate((*operator.inputs, *operator.outputs)):
        if index >= 0 and tensors[index].type == COMPLEX and COMPLEX not in takes:
            raise unsupported(f"it does not take {COMPLEX} tensors", "inputs")
        if index >= 0 and tensors[index].blocks and ("blocks" not in takes or position != 1):
            raise unsupported(
                f"the field details (BlockwiseQuantization) of input {position} is not supported", "inputs"
            )
