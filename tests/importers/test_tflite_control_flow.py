"""Subgraphs and resource variables against LiteRT."""

import numpy as np
import pytest

import opwright
from support.oracles.tflite_files import T, const, litert, model_of, packed
from tests.graph.support import refused
from tests.support import assert_refused

X, COUNT, FLAG, HANDLE = T((2,)), T((), "int32"), T((), "bool"), T((), "resource")
VALUES = np.float32([1.5, -2])
WHILE = ("While", {"condSubgraphIndex": 1, "bodySubgraphIndex": 2})
IF = ("If", {"thenSubgraphIndex": 1, "elseSubgraphIndex": 2})


def handle(index, name="total"):
    return "VAR_HANDLE", [], [index], ("VarHandle", {"sharedName": name})


def assert_agrees(subgraphs, *input_sets):
    data = packed(model_of(*subgraphs))
    model = opwright.load_model(data, backend="reference")
    for arrays in input_sets:
        runner = litert(data, arrays)
        results = model.run(dict(zip(model.inputs, arrays)))
        for details in runner.get_output_details():
            np.testing.assert_array_equal(results[details["name"]], runner.get_tensor(details["index"]), strict=True)
    return model


def counting_down(*carried):
    """The condition of a loop whose first tensor is a count."""
    last = len(carried) + 2
    return [COUNT, *carried, const(0), FLAG], [("GREATER", [0, last - 1], [last], None)], [last]


def test_while_with_a_constant_in_its_body():
    main = [COUNT, X, COUNT, X], [("WHILE", [0, 1], [2, 3], WHILE)], [3]
    steps = [("SUB", [0, 2], [4], ("Sub", {})), ("MUL", [1, 3], [5], ("Mul", {}))]
    body = [COUNT, X, const(1), const([2, 3], "float32"), COUNT, X], steps, [4, 5]
    assert_agrees([main, counting_down(X), body], *([np.int32(count), VALUES] for count in (0, 1, 5)))


def test_while_whose_tensor_grows():
    main = [COUNT, X, COUNT, X], [("WHILE", [0, 1], [2, 3], WHILE)], [3]
    steps = [("SUB", [0, 2], [3], ("Sub", {})), ("CONCATENATION", [1, 1], [4], ("Concatenation", {}))]
    assert_agrees([main, counting_down(X), ([COUNT, X, const(1), COUNT, X], steps, [3, 4])], [np.int32(3), VALUES])


def test_if_takes_either_branch():
    main = [FLAG, X, X], [("IF", [0, 1], [2], IF)], [2]
    scaled = [X, const([10, 20], "float32"), X], [("MUL", [0, 1], [2], ("Mul", {}))], [2]
    assert_agrees([main, scaled, ([X, X], [("NEG", [0], [1], None)], [1])], [np.True_, VALUES], [np.False_, VALUES])


def initialiser():
    return [HANDLE, const([100, 200], "float32")], [handle(0), ("ASSIGN_VARIABLE", [0, 1], [], None)], []


def accumulating(first):
    """Operators that add tensor 0 to the variable whose handle is tensor `first`."""
    return [
        ("READ_VARIABLE", [first], [first + 1], None),
        ("ADD", [0, first + 1], [first + 2], ("Add", {})),
        ("ASSIGN_VARIABLE", [first, first + 2], [], None),
    ]


def test_a_variable_starts_afresh_in_every_run():
    once = ("CALL_ONCE", [], [], ("CallOnce", {"initSubgraphIndex": 1}))
    main = [X, HANDLE, X, X, X], [once, handle(1), *accumulating(1), ("READ_VARIABLE", [1], [4], None)], [2, 4]
    model = assert_agrees([main, initialiser()], [VALUES], [VALUES])
    assert "starts afresh" in model.describe().warnings[0]


@pytest.mark.parametrize("passes_handle", [False, True])
def test_a_loop_assigns_a_variable(passes_handle):
    once, read = ("CALL_ONCE", [], [], ("CallOnce", {"initSubgraphIndex": 3})), ("READ_VARIABLE", [2], [5], None)
    loop = ("WHILE", [0, 1, *[2] * passes_handle], [3, 4, *[6] * passes_handle], WHILE)
    main = [COUNT, X, HANDLE, COUNT, X, X, *[HANDLE] * passes_handle], [once, handle(2), loop, read], [5]
    steps = [
        *[handle(2)] * (not passes_handle),
        ("READ_VARIABLE", [2], [3], None),
        ("ADD", [1, 3], [4], ("Add", {})),
        ("ASSIGN_VARIABLE", [2, 4], [], None),
        ("SUB", [0, 5], [6], ("Sub", {})),
    ]
    body = [COUNT, X, HANDLE, X, X, const(1), COUNT], steps, [6, 1, *[2] * passes_handle]
    subgraphs = [main, counting_down(X, *[HANDLE] * passes_handle), body, initialiser()]
    assert_agrees(subgraphs, [np.int32(0), VALUES], [np.int32(3), VALUES])


def test_one_branch_assigns_a_variable():
    once = ("CALL_ONCE", [], [], ("CallOnce", {"initSubgraphIndex": 3}))
    operators = [once, ("IF", [0, 1], [2], IF), handle(3), ("READ_VARIABLE", [3], [4], None)]
    adding = [X, HANDLE, X, X], [handle(1), *accumulating(1)], [2]
    subgraphs = [([FLAG, X, X, HANDLE, X], operators, [2, 4]), adding, ([X, X], [("NEG", [0], [1], None)], [1])]
    assert_agrees([*subgraphs, initialiser()], [np.True_, VALUES], [np.False_, VALUES])


def test_a_composite_runs_its_decomposition():
    options = (
        "StableHLOComposite",
        {"name": "odml.square", "decompositionSubgraphIndex": 1, "compositeAttributes": []},
    )
    main = [X, X], [("STABLEHLO_COMPOSITE", [0], [1], options)], [1]
    assert_agrees([main, ([X, X], [("SQUARE", [0], [1], None)], [1])], [VALUES])


def refusal_of(*subgraphs):
    return refused(opwright.load_model, packed(model_of(*subgraphs)))


def test_a_variable_without_a_first_value_is_refused():
    status = refusal_of(([X, HANDLE, X, X], [handle(1), *accumulating(1)], [3]))
    assert_refused(status, "tflite_supported", code="UNSUPPORTED", says="'total' is read before")


def test_what_is_missing_in_either_branch_is_listed_when_loading():
    branches = [([X, X], [(name, [0], [1], None)], [1]) for name in ("First", "Second")]
    status = refusal_of(([FLAG, X, X], [("IF", [0, 1], [2], IF)], [2]), *branches)
    for name in ("First", "Second"):
        assert_refused(status, "tflite_supported", code="UNSUPPORTED", says=f"custom {name}")


def test_a_branch_that_reads_what_nothing_gives_is_refused():
    branch = [X, T((2,), data=np.float32([])), X], [("ADD", [0, 1], [2], None)], [2]
    status = refusal_of(([const(True, "bool"), X, X], [("IF", [0, 1], [2], IF)], [2]), branch, branch)
    assert_refused(status, "unknown_tensor")


def test_a_subgraph_that_calls_itself_is_refused():
    status = refusal_of(([FLAG, X, X], [("IF", [0, 0, 1], [2], ("If", {}))], [2]))
    assert_refused(status, "graph_depth", code="LIMIT_EXCEEDED")
