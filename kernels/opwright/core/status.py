"""The verdict on a call, and the error that carries one."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from opwright.core.schema import KEYWORD, NUMBERS, Choice, UnknownField, quote, suggest
from opwright.core.tensor import TensorInfo

Document = TypeVar("Document", bound=BaseModel)
_MOST_IN_DESCRIPTION = 5


class Code(Choice):
    OK = "OK"
    INVALID_ARGUMENT = "INVALID_ARGUMENT"
    UNSUPPORTED = "UNSUPPORTED"
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"
    NOT_FOUND = "NOT_FOUND"
    UNAUTHENTICATED = "UNAUTHENTICATED"
    PERMISSION_DENIED = "PERMISSION_DENIED"
    UNAVAILABLE = "UNAVAILABLE"
    RUNTIME_ERROR = "RUNTIME_ERROR"


class Answer(BaseModel):
    """A document that Opwright writes. Readers ignore fields that a later release adds."""

    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True, ser_json_inf_nan="strings")


Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="backslashreplace").decode())]
"""It may hold a name from a file, in which half a surrogate pair would keep the answer from being written."""


class Violation(Answer):
    """One broken rule."""

    rule: str
    """A stable name for the rule."""
    field: Text
    """The path of the offending field, such as inputs.input.shape[0]."""
    message: Text
    expected: Any = None
    actual: Any = None


class Status(Answer):
    """The body of every validate answer and of every error."""

    ok: bool
    code: Code
    description: str
    violations: list[Violation] = []
    warnings: list[str] = []
    """Where this call would give another result under another convention, and the caller has not chosen."""
    outputs: dict[str, TensorInfo] = {}
    """When ok, the inferred outputs."""
    params: dict[str, Any] = {}
    """When ok, the fully resolved parameters."""

    def __bool__(self) -> bool:
        return self.ok


class OpwrightError(Exception):
    """Every refusal; `status` says why."""

    def __init__(self, status: Status) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        return self.status.description

    @classmethod
    def of(cls, violations: Sequence[Violation], code: Code = Code.INVALID_ARGUMENT, subject: str = "") -> Self:
        description = "; ".join(violation.message for violation in violations[:_MOST_IN_DESCRIPTION])
        if len(violations) > _MOST_IN_DESCRIPTION:
            description += f"; and {len(violations) - _MOST_IN_DESCRIPTION} more"
        description = f"{subject}: {description}" if subject else description
        return cls(Status(ok=False, code=code, description=description, violations=list(violations)))


class SchemaError(OpwrightError):
    """A document does not have the form that its schema asks for."""


def refusal(
    rule: str, field: str, message: str, expected: Any = None, actual: Any = None, *, code: Code = Code.INVALID_ARGUMENT
) -> OpwrightError:
    """An error with one violation, ready to raise."""
    violation = Violation(rule=rule, field=field, message=message, expected=expected, actual=actual)
    return OpwrightError.of([violation], code)


def parse(model: type[Document], given: Any, at: str = "", subject: str = "") -> Document:
    """Checks a plain value against a schema. `at` is the value's path in the whole document."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise schema_error(error.errors(include_url=False), at, subject) from None


def schema_error(errors: Iterable[ErrorDetails], at: str = "", subject: str = "") -> SchemaError:
    """Pydantic's errors in Opwright's words."""
    return SchemaError.of([_violation(details, at) for details in errors], subject=subject)


def _path(parts: Iterable[int | str]) -> str:
    shown = (part for part in parts if part not in ("", NUMBERS, KEYWORD))
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part[:200]}" for part in shown).removeprefix(".")


def _violation(details: ErrorDetails, at: str) -> Violation:
    context, given, rule = details.get("ctx", {}), details["input"], details["type"]
    field = _path([at, *details["loc"], context.get("field", "")])
    if isinstance(given, UnknownField):
        message = f"{field} is not a known field{suggest(str(details['loc'][-1]), given.known)}"
        return Violation(rule="unknown_field", field=field, message=message)
    if rule == "missing":
        return Violation(rule="required", field=field, message=f"{field} is required")
    message = f"{field or 'the document'}: {details['msg'][:1].lower()}{details['msg'][1:]}"
    actual = context.get("actual")
    if isinstance(given, int | float | str):
        actual = given if len(repr(given)) < 40 and not isinstance(given, float) else quote(given)
        message += f", not {quote(given)}"
    if rule == "enum" and isinstance(given, str):
        hint = suggest(given, context["expected"].split("'")[1::2])
        message += hint if hint.endswith("?") else ""
    return Violation(rule=rule, field=field, message=message, expected=context.get("expected"), actual=actual)
