"""The query parameters that the routes for operators and for models share."""

from typing import Annotated

from pydantic import AfterValidator, Field

from opwright.core.schema import broken
from opwright.explain.api import DEFAULT_BUDGET
from opwright.files.outputs import FileFormat
from opwright_service.web.queries import QueryModel

_LONGEST_BUDGET = 60


def _check_budget(seconds: float) -> float:
    if not 0 <= seconds <= _LONGEST_BUDGET:
        raise broken("budget", f"it must be from 0 to {_LONGEST_BUDGET} seconds")
    return seconds


class CallQuery(QueryModel):
    call: str | None = None
    """The Call as JSON, when the body is one npy, npz or safetensors file."""


class ComputeQuery(CallQuery):
    format: FileFormat | None = None
    """The kind of file in the answer. Left out, it is npy for one output and npz for several."""


class ExplainQuery(QueryModel):
    budget: Annotated[
        float, AfterValidator(_check_budget), Field(json_schema_extra={"minimum": 0, "maximum": _LONGEST_BUDGET})
    ] = DEFAULT_BUDGET
    """Seconds for the search."""
    call: str | None = None
    """The Call as JSON, if no part holds it."""
