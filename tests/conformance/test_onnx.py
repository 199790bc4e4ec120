from tests.conformance import onnx_suite, report


def test_every_node_test_is_right_or_unsupported_but_for_the_known_misses():
    outcomes = onnx_suite.outcomes()
    wrong = {it.name: it.detail for it in outcomes if it.verdict == "wrong"}
    assert {name: detail for name, detail in wrong.items() if name not in onnx_suite.MISSES} == {}
    assert set(wrong) == set(onnx_suite.MISSES)
    assert [it for it in outcomes if it.counted and it.verdict == "unsupported"] == []
    assert sum(it.counted and it.verdict == "right" for it in outcomes) >= 0.985 * sum(it.counted for it in outcomes)
    assert report.onnx_section(outcomes) in report.PAGE.read_text(), "run python -m tests.conformance.report"
