"""What the importer does not read is refused by name. The fields come from LiteRT's own schema."""

import inspect
import re

import flatbuffers
import numpy as np
import pytest

import opwright
from opwright.importers.tflite.reading import ENUM_OPTIONS, default_options
from opwright.importers.tflite.registry import BUILTINS
from support.oracles.tflite_files import T, const, model_of, packed, schema
from tests.graph.support import refused
from tests.support import assert_refused

X = T((1, 4), "int8", 0.5)
ADD = ([X, const([1, 2, 3, 4], "int8", scale=0.5), X], [("ADD", [0, 1], [2], ("Add", {}))], [2])
# Each is read, or describes the file without deciding any result.
UNDERSTOOD = {
    "Model": """version operatorCodes subgraphs description buffers metadataBuffer metadata signatureDefs
        externalBufferGroups externalBuffers""",
    "SubGraph": "tensors inputs outputs operators name debugMetadataIndex",
    "Buffer": "data offset size",
    "OperatorCode": "deprecatedBuiltinCode customCode version builtinCode",
    "Tensor": "shape type buffer name quantization isVariable sparsity shapeSignature hasRank",
    "QuantizationParameters": "min max scale zeroPoint quantizedDimension details",
    "Operator": """opcodeIndex inputs outputs intermediates builtinOptionsType builtinOptions builtinOptions2Type
        builtinOptions2 largeCustomOptionsOffset largeCustomOptionsSize mutatingVariableInputs debugMetadataIndex""",
}
TABLES = {
    "Model": lambda model: model,
    "SubGraph": lambda model: model.subgraphs[0],
    "Buffer": lambda model: model.buffers[1],
    "OperatorCode": lambda model: model.operatorCodes[0],
    "Tensor": lambda model: model.subgraphs[0].tensors[1],
    "QuantizationParameters": lambda model: model.subgraphs[0].tensors[1].quantization,
    "Operator": lambda model: model.subgraphs[0].operators[0],
    "AddOptions": lambda model: model.subgraphs[0].operators[0].builtinOptions,
}


def snake_case(field):
    return re.sub("([A-Z])", r"_\1", field).lower()


def fields_of(kind):
    return vars(getattr(schema, f"{kind}T")())


def members(enum):
    return {name: value for name, value in vars(getattr(schema, enum)).items() if not name.startswith("_")}


def another_value(field, default):
    if field == "variantTensors":
        return [schema.VariantSubTypeT()]
    return [1] if default is None else type(default)(not default)


def assert_unsupported(model, says):
    status = refused(opwright.load_model, packed(model))
    assert any(it.rule == "tflite_supported" and says in it.message for it in status.violations), status


def with_option(name, field, value):
    kind = BUILTINS[name].options_type
    fields = {index: 1 for index in fields_of(kind) if index.endswith("SubgraphIndex")} | {field: value}
    return model_of(([X, X], [(name, [0], [1], (kind.removesuffix("Options"), fields))], [1]), ADD)


OPTIONS = [
    (name, field, default)
    for name, known in BUILTINS.items()
    if known.options_type
    for field, default in fields_of(known.options_type).items()
]


def test_every_option_is_handled_or_refused():
    unread = [option for option in OPTIONS if snake_case(option[1]) not in BUILTINS[option[0]].handled]
    assert ("FULLY_CONNECTED", "quantSpec", None) in unread
    for name, field, default in unread:
        assert_unsupported(with_option(name, field, another_value(field, default)), snake_case(field))


def test_every_handled_option_is_read():
    for name, field, _ in OPTIONS:
        known, option = BUILTINS[name], snake_case(field)
        assert option not in known.handled or option in default_options(known.options_type), (name, option)


def test_a_value_past_the_end_of_any_enum_is_refused():
    # The generated code does not say which fields are enums, but only they are stored in one signed byte.
    source = inspect.getsource(schema)
    for name, field, _ in OPTIONS:
        adder = f"def {BUILTINS[name].options_type}Add{field[0].upper()}{field[1:]}("
        if "PrependInt8Slot" in source[source.index(adder) :].split("\n", 2)[1]:
            enum = ENUM_OPTIONS.get(snake_case(field))
            value = max(members(enum).values()) + 1 if enum else 100
            assert_unsupported(with_option(name, field, value), f"{snake_case(field)} = {value}")


@pytest.mark.parametrize("kind", UNDERSTOOD)
def test_every_field_of_the_structure_is_understood_or_refused(kind):
    fields, understood = fields_of(kind), UNDERSTOOD[kind].split()
    assert set(understood) <= set(fields)
    for field in fields.keys() - understood:
        setattr(TABLES[kind](model := model_of(ADD)), field, another_value(field, fields[field]))
        assert_unsupported(model, snake_case(field).removesuffix("_type"))


@pytest.mark.parametrize("value", [0, 7])
@pytest.mark.parametrize("kind", TABLES)
def test_a_field_of_a_later_schema_is_refused_unless_it_is_zero(kind, value, monkeypatch):
    def end(builder):
        builder.PrependInt32Slot(29, value, None)
        return builder.EndObject()

    monkeypatch.setattr(schema, f"{kind}Start", lambda builder: flatbuffers.Builder.StartObject(builder, 30))
    monkeypatch.setattr(schema, f"{kind}End", end)
    if value:
        assert_unsupported(model_of(ADD), f"number 29 of {kind}")
    else:
        assert opwright.load_model(packed(model_of(ADD))).run(np.int8([[1, 1, 1, 1]]))["t2"].tolist() == [[2, 3, 4, 5]]


def test_empty_vectors_of_the_newer_schema_are_no_fault():
    model = model_of(
        (
            [X, const(np.eye(4), "int8", scale=1), X],
            [("FULLY_CONNECTED", [0, 1], [2], ("FullyConnected", {"quantSpec": []}))],
            [2],
        )
    )
    model.externalBuffers, model.externalBufferGroups = [], []
    assert list(opwright.load_model(packed(model)).outputs) == ["t2"]


def test_every_missing_builtin_is_listed_at_once():
    missing = [name for name in members("BuiltinOperator") if name not in (*BUILTINS, "CUSTOM")]
    operators = [(name, [0], [index + 1], None) for index, name in enumerate(missing)]
    status = refused(opwright.load_model, packed(model_of(([X] * (len(missing) + 1), operators, [1]))))
    for name in missing:
        assert_refused(status, "tflite_supported", code="UNSUPPORTED", says=f"({name})")


@pytest.mark.parametrize("name", members("TensorType"))
def test_a_tensor_type_is_copied_whole_or_refused_by_name(name):
    x = T((2, 4), name.lower())
    model = model_of(([x, x], [("RESHAPE", [0], [1], ("Reshape", {"newShape": [2, 4]}))], [1]))
    try:
        loaded = opwright.load_model(packed(model))
    except opwright.OpwrightError:
        assert_unsupported(model, f"it is {name.lower()}")
    else:
        assert loaded.outputs["t1"].dtype.replace("_", "") == name.lower().replace("_", "")
