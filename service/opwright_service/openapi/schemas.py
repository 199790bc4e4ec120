"""The document's named schemas, in the form that client generators handle best."""

import copy
import json
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from opwright.core.call import Call
from opwright.core.status import Status
from opwright.core.tensor import TensorFields, TensorInfo
from opwright.explain.diagnosis import Diagnosis
from opwright.files.description import Description
from opwright.files.inspection import Inspection
from opwright.files.outputs import FileFormat
from opwright.graph.options import ModelOptions
from opwright.importers.document import GraphDocument, GraphStatus
from opwright.ops.contract.operator import Arity, Operator
from opwright.ops.resolve import bound_ports
from opwright.testing.comparing.table import ModelComparison
from opwright_service.answers import Computed, ModelList
from opwright_service.backends import BackendList
from opwright_service.catalogue import OperatorList
from opwright_service.openapi.bodies import FILE, SCHEMAS, Json, ref

_ACTUAL = {"actual": FILE | {"description": "The output to judge, unless the call's outputs carry it as `npy`."}}
_DOCUMENTS: tuple[type[BaseModel], ...] = (
    *(Call, Status, Diagnosis, Computed, BackendList, OperatorList),
    *(TensorInfo, TensorFields, Description, Inspection),
    *(GraphDocument, GraphStatus, ModelOptions, ModelList, ModelComparison),
)
_VARIADIC_MEMBERS = 4
"""How many members of a variadic port get a field of their own. More may be sent."""


def title_of(operator: str) -> str:
    return "".join(word.capitalize() for word in operator.split("_"))


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> Json:
        """A null means the same as a field left out, and answers leave it out."""
        return self.generate_inner(schema["schema"])

    def list_schema(self, schema: Any) -> Json:
        listed = super().list_schema(schema)
        if schema.get("items_schema", {}).get("type") == "nullable":
            listed["items"] = {"anyOf": [listed["items"], {"type": "null"}]}
        return listed

    def tuple_schema(self, schema: Any) -> Json:
        """Generators make untyped lists of tuples."""
        listed = super().tuple_schema(schema)
        if items := listed.pop("prefixItems", None):
            listed["items"] = items[0]
        return listed

    def tagged_union_schema(self, schema: Any) -> Json:
        return {"anyOf": [self.generate_inner(choice) for choice in schema["choices"].values()]}

    def get_flattened_anyof(self, schemas: list[Json]) -> Json:
        return _flattened(super().get_flattened_anyof(schemas))


def _flattened(schema: Json) -> Json:
    """Unions within a union, as one. Named enums come first, since generated clients try the arms in order."""
    if "anyOf" in schema:
        arms = [inner for arm in schema["anyOf"] for inner in (arm["anyOf"] if set(arm) == {"anyOf"} else [arm])]
        schema["anyOf"] = sorted(arms, key=lambda arm: "$ref" not in arm)
    return schema


def without_default(field: Json) -> Json:
    """A default moves into the text, since generated clients would send it and so override a convention."""
    default = field.pop("default", None)
    if default not in (None, [], {}):
        field["description"] = f"{field.get('description', '')} Default: {json.dumps(default)}.".strip()
    return field


def _tidy(name: str, schema: Json) -> Json:
    schema["title"] = name
    for field in schema.get("properties", {}).values():
        without_default(_flattened(field))
    return schema


def _object(title: str, properties: Json, required: list[str], more: Json | bool = False) -> Json:
    schema = {"title": title, "type": "object", "properties": properties, "additionalProperties": more}
    return schema | ({"required": required} if required else {})


def _operator_schemas(operator: Operator[Any], params: Json, call: Json) -> Json:
    title, bound = title_of(operator.name), bound_ports(operator).values()
    required = [name for name in params.get("required", ()) if name not in bound]
    ports: dict[str, str] = {}
    for port in operator.inputs:
        members = [f"{port.name}_{index}" for index in range(_VARIADIC_MEMBERS)]
        ports |= dict.fromkeys(members if port.arity is Arity.VARIADIC else [port.name], port.description)
    variadic = any(port.arity is Arity.VARIADIC for port in operator.inputs)
    specs = {name: ref("TensorSpec") | {"description": text} for name, text in ports.items()}
    files = {name: FILE | {"description": text} for name, text in ports.items()}
    typed = {"params": ref(f"{title}Params"), "inputs": ref(f"{title}Inputs"), "outputs": ref("TensorSpecs")}
    schemas = [
        _object(f"{title}Params", copy.deepcopy(params["properties"]), required),
        _object(f"{title}Inputs", specs, [], variadic and ref("TensorSpec")),
        _object(f"{title}Call", call["properties"] | typed, []),
        _object(f"{title}Form", {"call": ref(f"{title}Call"), **files}, [], variadic and FILE),
        _object(f"{title}ExplainForm", {"call": ref(f"{title}Call"), **files, **_ACTUAL}, [], variadic and FILE),
    ]
    return {schema["title"]: schema for schema in schemas}


def _used(schemas: Json, roots: Any) -> set[str]:
    found: set[str] = set()
    waiting = [roots]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            name = str(node.get("$ref", "")).removeprefix(SCHEMAS)
            if name in schemas and name not in found:
                found.add(name)
                waiting.append(schemas[name])
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
    return found


def all_schemas(typed_operators: Sequence[Operator[Any]]) -> Json:
    models = dict.fromkeys([*_DOCUMENTS, *(operator.params for operator in typed_operators)])
    refs, top = models_json_schema(
        [(model, "validation") for model in models], ref_template=SCHEMAS + "{model}", schema_generator=_Generator
    )
    schemas = {name: _tidy(name, schema) for name, schema in top["$defs"].items()}
    typed: Json = {}
    for operator in typed_operators:
        params = schemas[refs[operator.params, "validation"]["$ref"].removeprefix(SCHEMAS)]
        typed |= _operator_schemas(operator, params, schemas["Call"])
    forms: list[Json] = [
        {"title": "FileFormat", "type": "string", "enum": list(FileFormat)},
        {"title": "TensorSpecs", "type": "object", "additionalProperties": ref("TensorSpec")},
        _object("ComputeForm", {"call": ref("Call")}, [], FILE),
        _object("ExplainForm", {"call": ref("Call"), **_ACTUAL}, [], FILE),
        _object("InspectForm", {"file": FILE, "info": ref("TensorFields")}, ["file"]),
        _object("ModelForm", {"file": FILE, "options": ref("ModelOptions"), "labels": FILE}, ["file"]),
    ]
    return schemas | typed | {form["title"]: form for form in forms}


def used_schemas(schemas: Json, paths: Any) -> Json:
    """Those that some path reaches: parameter models that operators share are reached only through their copies."""
    return {name: schemas[name] for name in sorted(_used(schemas, paths))}
