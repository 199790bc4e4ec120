"""The importer refuses by name whatever it does not read. The lists come from ONNX's and ONNX Runtime's own schemas."""

import re

import numpy as np
import onnx.defs
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import opwright
from opwright.importers.onnx import import_proto
from opwright.importers.onnx.registry import ANY, NEWEST_OPSET, NO_EFFECT, OLDEST_OPSET, plain_value, translators
from support.prerequisites import ROOT, oracle
from tests.importers.onnx.building import model_of
from tests.support import assert_refused

_OTHER_VALUES = {
    "INT": 77,
    "FLOAT": 0.77,
    "STRING": "riddle",
    "INTS": [77],
    "FLOATS": [0.77],
    "STRINGS": ["riddle"],
    "TENSOR": numpy_helper.from_array(np.float32([1])),
    "TYPE_PROTO": helper.make_tensor_type_proto(TensorProto.FLOAT, []),
    "GRAPH": helper.make_graph([], "empty", [], []),
}
# Their strings are no choice among a few, and the translator parses them.
_FREE_TEXT = ("activations", "equation")


def kind_of(attribute):
    return AttributeProto.AttributeType.Name(int(attribute.type))


def schemas():
    """Each version of each operator that has a translator, with an opset that selects it."""
    runtime = oracle("onnxruntime.capi._pybind_state").get_all_operator_schema()
    standard = {
        (name, (schema := onnx.defs.get_schema(name, opset)).since_version): (schema, opset)
        for domain, name in translators()
        for opset in range(OLDEST_OPSET, NEWEST_OPSET + 1)
        if not domain and onnx.defs.has(name, opset)
    }
    own = [it for it in runtime if (it.domain, it.name) in translators() and not onnx.defs.has(it.name, it.domain)]
    return [*standard.values(), *((schema, 17) for schema in own)]


def refusal_of(schema, opset, **attributes):
    """What the importer says of a node with these attributes, beside those that are required."""
    required = {name: _OTHER_VALUES.get(kind_of(it)) for name, it in schema.attributes.items() if it.required}
    inputs, outputs = ["x"] * schema.min_input, [f"y{index}" for index in range(max(schema.min_output, 1))]
    node = helper.make_node(schema.name, inputs, outputs, domain=schema.domain, **required | attributes)
    model = model_of("(float[1] x) => (float[] y0) { y0 = Identity(x) }", opset)
    model.graph.node[0].CopyFrom(node)
    try:
        import_proto(model)
    except opwright.OpwrightError as error:
        assert error.status.code == "UNSUPPORTED", (schema.name, opset, error)
        return str(error)
    return ""


def test_an_attribute_is_handled_or_refused_by_name():
    for schema, opset in schemas():
        handled = translators()[schema.domain, schema.name].handled
        assert "'mystery'" in refusal_of(schema, opset, mystery=1)
        for name, attribute in schema.attributes.items():
            unrestricted = handled.get(name) in (ANY, NO_EFFECT)
            if kind_of(attribute).startswith("STRING"):
                assert name in _FREE_TEXT or not unrestricted, f"{schema.name} takes any {name}"
            if not unrestricted:
                refusal = refusal_of(schema, opset, **{name: _OTHER_VALUES[kind_of(attribute)]})
                assert name in refusal, f"{schema.name} {opset} takes another {name}"


def test_the_operators_of_onnx_runtime_have_its_attributes_and_defaults():
    for schema, _ in schemas():
        if isinstance(schema, onnx.defs.OpSchema):
            continue
        signature = translators()[schema.domain, schema.name].signature
        assert signature.inputs[-1] >= min(schema.max_input, 1000), schema.name
        for name, attribute in schema.attributes.items():
            default = AttributeProto.FromString(attribute._default_value)
            assert signature.kinds.get(name, int(attribute.type)) == int(attribute.type), (schema.name, name)
            if default.type:
                assert signature.defaults.get(name) == pytest.approx(plain_value(default)), (schema.name, name)


def status_with(change):
    model = model_of("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=np.float32([1, 2]))
    change(model.graph.initializer[0], model.graph.node[0])
    with pytest.raises(opwright.OpwrightError) as caught:
        opwright.load_model(model.SerializeToString())
    return caught.value.status


_READ = {"dims", "data_type", "name", "raw_data", "data_location", "external_data"}
_DOCUMENTATION = {"doc_string", "metadata_props"}


@pytest.mark.parametrize("name", sorted(set(TensorProto.DESCRIPTOR.fields_by_name) - _READ - _DOCUMENTATION))
def test_a_tensor_field_that_is_not_read_is_refused_by_name(name):
    def fill(tensor, node):
        field = getattr(tensor, name)
        if hasattr(field, "SetInParent"):
            field.SetInParent()
        else:
            field.append(b"1" if name == "string_data" else 1)

    assert_refused(status_with(fill), "onnx_supported", code="UNSUPPORTED", says=name)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda tensor, node: tensor.MergeFromString(b"\x70\x05"), "that value of data_location"),
        (lambda tensor, node: tensor.MergeFromString(b"\xf8\x01\x01"), "the field number 31"),
        (lambda tensor, node: node.MergeFromString(b"\xf8\x01\x01"), "the field number 31"),
        (lambda tensor, node: tensor.external_data.add(key="compression", value="zstd"), "'compression'"),
        (lambda tensor, node: setattr(tensor, "data_type", 77), "number 77"),
    ],
)
def test_what_a_later_onnx_adds_is_refused(change, says):
    assert_refused(status_with(change), "onnx_supported", code="UNSUPPORTED", says=says)


def test_the_manual_names_the_missing_standard_operators_and_the_contributed_ones():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "onnx.md").read_text()))
    standard = {("", schema.name) for schema in onnx.defs.get_all_schemas() if not schema.domain}
    assert {name for _, name in standard ^ translators().keys()} <= words
