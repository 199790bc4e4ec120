"""What a drawn case remembers of the request that it came from, so that shrinking changes nothing that was stated."""

from typing import Any

from opwright.core.schema import Schema
from opwright.testing.recipes.limits import Limits


class Origin(Schema):
    stated_params: dict[str, Any] = {}
    """As they were written, since a keyword such as "global" means other numbers at another size."""
    drawn_params: list[str] = []
    stated_inputs: dict[str, list[str]] = {}
    """For each port, the fields that the call states."""
    stated_outputs: dict[str, list[str]] = {}
    limits: Limits = Limits.model_construct()

    def fixes(self, port: str, *fields: str) -> bool:
        return not set(fields).isdisjoint(self.stated_inputs.get(port, ()))
