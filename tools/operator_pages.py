"""The operator pages and the table of conventions, as Markdown."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from opwright.backends.interface import REFERENCE, VIEW
from opwright.core.call import Convention
from opwright.core.params import CONVENTIONS_KEY
from opwright.ops.contract.operator import Arity
from opwright.runtime.api import check
from opwright_service.catalogue import OperatorEntry, PortEntry, operator_list
from opwright_service.cli.reports import summary

Json = dict[str, Any]

_NOTICE = "<!-- Written by `make generate` from the registry. Edit the operator, not this file. -->"
_ABOUT_CONVENTIONS = """\
A call's `convention` is `acl` (the default), `onnx`, `pytorch` or `tflite`. It only fills in what the call leaves out:
every point on which frameworks differ is an ordinary parameter, and a stated value always wins. `validate` returns the
parameters fully resolved.

A call that names no convention runs under `acl`. It gets a warning for each parameter left out that would change this
very result under another convention. State the parameter or a convention, and the warning goes.

A tensor without a `layout` has its channels last under `tflite`, and otherwise first. Defaults that depend on the
tensors, such as the order of weights, are described on the operator's own page.

These are the defaults that differ:"""


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([" ".join(it.split()).replace("|", "\\|") for it in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _page(title: str, *blocks: str) -> str:
    return "\n\n".join([_NOTICE, f"# {title}", *filter(None, blocks)]) + "\n"


def _code(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _definition(schema: Json, definitions: Json) -> Json:
    found: Json = definitions[schema["$ref"].rpartition("/")[2]]
    return found


def _arms(schema: Json) -> list[Json]:
    choices = schema.get("anyOf") or schema.get("oneOf")
    return [inner for arm in choices for inner in _arms(arm)] if choices else [schema]


def _forms(schema: Json, definitions: Json) -> str:
    """What may be written for a parameter."""
    forms = []
    for arm in _arms(schema):
        named = _definition(arm, definitions) if "$ref" in arm else arm
        if named.get("title") == "DType":
            forms.append("a dtype")
        elif "enum" in named:
            forms += map(_code, named["enum"])
        elif "properties" in named:
            forms.append(_code("{" + ", ".join(named["properties"]) + "}"))
        elif named.get("type") == "array":
            items = named.get("items", {})
            forms.append("pairs" if items.get("type") == "array" else "a list")
        elif named.get("type") != "null":
            forms.append(named.get("type", "any"))
    return ", ".join(dict.fromkeys(forms))


def _default(name: str, entry: OperatorEntry) -> str:
    field = entry.params["properties"][name]
    if values := field.get(CONVENTIONS_KEY):
        others = [f"{it}: {_code(value)}" for it, value in values.items() if value != values[Convention.ACL]]
        return _code(values[Convention.ACL]) + (f" ({'; '.join(others)})" if others else "")
    if name in entry.params.get("required", ()):
        return "required"
    default = field.get("default")
    if isinstance(default, dict):
        default = {key: value for key, value in default.items() if value is not None}
    return "" if default is None else _code(default)


def _parameters(entry: OperatorEntry) -> str:
    definitions, rows = entry.params.get("$defs", {}), []
    for name, field in entry.params.get("properties", {}).items():
        named = [_definition(arm, definitions) for arm in _arms(field) if "$ref" in arm]
        texts = [it.get("description", "") for it in (field, *named) if it.get("title") != "DType"]
        rows.append([_code(name), _forms(field, definitions), _default(name, entry), " ".join(dict.fromkeys(texts))])
    return "## Parameters\n\n" + _table(["name", "values", "default", "meaning"], rows) if rows else ""


def _port_row(side: str, port: PortEntry) -> list[str]:
    name = f"`{port.name}_0`, `{port.name}_1`, ..." if port.arity is Arity.VARIADIC else _code(port.name)
    return [name, f"optional {side}" if port.arity is Arity.OPTIONAL else side, port.description]


def _runs_on(entry: OperatorEntry) -> str:
    return {REFERENCE: "NumPy", VIEW: "a view"}.get(entry.kernels[0], "vector kernels")


def _kernels(entry: OperatorEntry) -> str:
    if entry.kernels[0] == REFERENCE:
        return "It runs on vectorised NumPy."
    if entry.kernels[0] == VIEW:
        return "The output is a view of a dense input, so nothing runs."
    names = ", ".join(map(_code, entry.kernels[:-1]))
    return f"It runs on vector kernels: {names}. A call that none of them serves runs on vectorised NumPy."


def _operator_page(entry: OperatorEntry) -> str:
    ports = [_port_row("input", it) for it in entry.inputs] + [_port_row("output", it) for it in entry.outputs]
    call = ",\n ".join(f'"{key}": {json.dumps(value)}' for key, value in entry.example.items() if value)
    outputs = check(entry.name, entry.example).outputs
    gives = "; ".join(f"`{name}` as {summary(info)}" for name, info in outputs.items())
    return _page(
        entry.name,
        entry.description,
        _kernels(entry),
        "## Tensors",
        _table(["name", "role", "meaning"], ports),
        _parameters(entry),
        "## Example",
        f"```json\n{{{call}}}\n```",
        f"This gives {gives}.",
    )


def _index(entries: Sequence[OperatorEntry]) -> str:
    families = defaultdict(list)
    for entry in entries:
        first = entry.description.split("\n\n")[0]
        families[entry.family].append([f"[{entry.name}]({entry.name}.md)", _runs_on(entry), first])
    sections = [
        f"## {family.replace('_', ' ').capitalize()}\n\n{_table(['operator', 'runs on', 'what it gives'], rows)}"
        for family, rows in sorted(families.items())
    ]
    about = (
        f"There are {len(entries)}. Shapes and axes are in NumPy's order; see also [conventions](../conventions.md)."
    )
    return _page("Operators", about, *sections)


def _conventions(entries: Sequence[OperatorEntry]) -> str:
    users = defaultdict(list)
    for entry in entries:
        for name, field in entry.params.get("properties", {}).items():
            if values := field.get(CONVENTIONS_KEY):
                row = (_code(name), *(_code(values[convention]) for convention in Convention))
                users[row].append(f"[{entry.name}](operators/{entry.name}.md)")
    rows = [[*row, ", ".join(links)] for row, links in sorted(users.items())]
    return _page("Conventions", _ABOUT_CONVENTIONS, _table(["parameter", *Convention, "operators"], rows))


def operator_pages() -> dict[str, str]:
    """Each page's text, by its path."""
    entries = operator_list().operators
    pages = {f"docs/operators/{entry.name}.md": _operator_page(entry) for entry in entries}
    return {"docs/operators/README.md": _index(entries), "docs/conventions.md": _conventions(entries), **pages}
