"""Which tensors a caller asks a model for."""

import re
from collections.abc import Sequence

from opwright.core.schema import quote
from opwright.core.status import refusal
from opwright.graph.form import Graph
from opwright.graph.trace import Problems


def numbered_tensors(graph: Graph) -> Sequence[str]:
    """The tensor that each `#index` means."""
    if graph.numbered is not None:
        return graph.numbered
    return [next(filter(None, node.outputs), "") for node in graph.nodes]


def select(graph: Graph, selection: str | Sequence[str] | None) -> dict[str, str]:
    """The graph's tensor for each key of the answer. What is asked for by `#index` comes back under that key."""
    if not selection:
        return {name: name for name in graph.outputs}
    computed = [name for node in graph.nodes for name in node.outputs if name]
    known = dict.fromkeys([*computed, *graph.inputs, *graph.constants])
    numbered, problems, wanted = numbered_tensors(graph), Problems(), {}
    for item in dict.fromkeys([selection] if isinstance(selection, str) else map(str, selection)):
        if item in known:
            wanted[item] = item
        elif item in graph.output_aliases:
            wanted[item] = graph.output_aliases[item]
        elif item == "*":
            wanted |= {name: name for name in (*computed, *graph.outputs)}
        elif not re.fullmatch("#[0-9]{1,9}", item):
            message = f"there is no tensor {quote(item)}{problems.hint(item, [*known, *graph.output_aliases])}"
            problems.add(refusal("unknown_output", "outputs", message))
        elif (index := int(item[1:])) < len(numbered) and numbered[index] in known:
            wanted[item] = numbered[index]
        else:
            message = f"there is no tensor {item}: the numbers run from #0 to #{len(numbered) - 1}"
            problems.add(refusal("unknown_output", "outputs", message))
    problems.raise_if_any()
    return wanted
