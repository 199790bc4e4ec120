import json
import pickle

import pytest

from opwright import Call, OpwrightError, Status
from opwright.core.status import SchemaError, Violation, parse, refusal
from opwright.files.documents import plain
from tests.support import assert_refused


def refused(document):
    with pytest.raises(SchemaError) as caught:
        parse(Call, document, subject="pool2d")
    return caught.value.status


def test_every_violation_is_listed_with_its_path_and_a_suggestion():
    status = refused({"convention": "onx", "param": {}, "inputs": {"input": {"shape": [1, -2], "dtpye": "f"}}})
    assert_refused(status, "enum", "convention", says="did you mean 'onnx'?")
    assert_refused(status, "unknown_field", "param", says="did you mean 'params'?")
    assert_refused(status, "unknown_field", "inputs.input.dtpye", says="did you mean 'dtype'?")
    assert_refused(status, "greater_than_equal", "inputs.input.shape[1]", says="-2")
    assert status.description.startswith("pool2d: ") and not status


def test_null_and_letter_case_change_nothing():
    assert parse(Call, {"convention": "ONNX", "backend": None, "params": None}) == Call(convention="onnx")


@pytest.mark.parametrize(
    "value", [float("nan"), float("inf"), 10**400, "x" * 100_000], ids=["nan", "inf", "huge", "long"]
)
def test_any_value_makes_a_short_status_in_strict_json(value):
    text = refused({"inputs": {"input": {"shape": [value]}}}).model_dump_json()
    assert len(text) < 1000
    assert not json.loads(text, parse_constant=pytest.fail)["ok"]
    assert not Status.model_validate_json(text)


def test_a_description_counts_what_it_leaves_out_and_an_error_can_cross_processes():
    error = OpwrightError.of([Violation(rule="r", field="f", message=f"m{index}") for index in range(7)])
    assert str(error) == "m0; m1; m2; m3; m4; and 2 more"
    assert len(pickle.loads(pickle.dumps(error)).status.violations) == 7


def test_a_refusal_can_be_written_whatever_name_it_holds():
    status = refusal("unknown_input", "inputs.\udc80", "inputs.\udc80 is unknown").status
    assert plain(status)["violations"][0]["field"] == r"inputs.\udc80"
