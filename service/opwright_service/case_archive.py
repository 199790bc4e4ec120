"""Test cases as one zip, drawn within the memory that the service admits."""

import math
from collections.abc import Collection, Iterable

from opwright.core.settings import settings
from opwright.core.status import Code, refusal
from opwright.files.archive import Chunks, zip_chunks
from opwright.files.documents import Document
from opwright.files.payloads import stated_tensors
from opwright.testing.case import Case, CaseFormat
from opwright_service.web.admission import WorkingMemory

_FIRST_ALLOWANCE = 32 << 20
# The reference holds several copies in 64 bits, and the text formats make a string of each value.
_BYTES_A_VALUE, _BYTES_A_VALUE_AS_TEXT = 64, 320


def zip_of_cases(
    cases: Iterable[Case], formats: Collection[CaseFormat], call: Document, memory: WorkingMemory
) -> Chunks:
    """The size is known only as the cases come, so the reservation doubles whenever they outgrow it."""
    files: dict[str, Chunks] = {}
    as_text = CaseFormat.HEX in formats or CaseFormat.C in formats
    remaining, drawing = iter(cases), _stated_values(call) * (_BYTES_A_VALUE_AS_TEXT if as_text else _BYTES_A_VALUE)
    size, limit = 0, settings().max_output_bytes
    while True:
        allowance = max(2 * size, _FIRST_ALLOWANCE)
        with memory.reserve(allowance + drawing):
            while size <= allowance:
                if (case := next(remaining, None)) is None:
                    return zip_chunks(files)
                for name, content in case.files(formats).items():
                    files[f"{case.name}/{name}"] = [content]
                    size += len(content)
                if size > limit:
                    message = f"cases up to {case.name} take {size} bytes, above {limit} (OPWRIGHT_MAX_OUTPUT_BYTES)"
                    raise refusal("max_output_bytes", "count", message, code=Code.LIMIT_EXCEEDED)


def _stated_values(call: Document) -> int:
    shapes = [spec["shape"] for spec in stated_tensors(call).values() if isinstance(spec.get("shape"), list)]
    return sum(math.prod(min(abs(size), 2**31) for size in shape[:8] if isinstance(size, int)) for shape in shapes)
