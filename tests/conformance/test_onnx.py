from collections import defaultdict

import pytest

from opwright.importers.onnx import reader
from opwright.importers.onnx.context import NodeContext
from opwright.importers.onnx.registry import NO_EFFECT, translators
from tests.conformance import onnx_suite, report

# The values that are accepted ask for no more precision than the operators have anyway.
PRECISIONS = {"stash_type", "softmax_precision", "precision"}


class WatchedAttributes(dict):
    """Notes which attributes a translator looks at."""

    def __init__(self, values, read):
        super().__init__(values)
        self._read = read

    def get(self, name, default=None):
        self._read.add(name)
        return super().get(name, default)

    def __getitem__(self, name):
        self._read.add(name)
        return super().__getitem__(name)

    def __iter__(self):
        self._read.update(self.keys())
        return super().__iter__()

    def items(self):
        return [(name, self[name]) for name in self]


@pytest.fixture(scope="module")
def results():
    """The outcomes, and for each operator the attributes that its nodes had, and those that were read."""
    had, read = defaultdict(set), defaultdict(set)

    def watched(checked, *rest):
        had[checked.op_type].update(checked.attributes)
        return NodeContext(
            checked._replace(attributes=WatchedAttributes(checked.attributes, read[checked.op_type])), *rest
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "NodeContext", watched)
        return onnx_suite.outcomes(), had, read


def test_every_node_test_is_right_or_unsupported_but_for_the_known_misses(results):
    outcomes = results[0]
    wrong = {it.name: it.detail for it in outcomes if it.verdict == "wrong"}
    assert {name: detail for name, detail in wrong.items() if name not in onnx_suite.MISSES} == {}
    assert set(wrong) == set(onnx_suite.MISSES)
    assert [it for it in outcomes if it.counted and it.verdict == "unsupported"] == []
    assert report.onnx_section(outcomes) in report.PAGE.read_text(), "run python -m tests.conformance.report"


def test_every_attribute_that_a_translator_accepts_is_read(results):
    _, had, read = results
    unread = {
        (op_type, name)
        for op_type, names in had.items()
        for name in names - read[op_type] - PRECISIONS
        if translators()["", op_type].handled.get(name, NO_EFFECT) is not NO_EFFECT
    }
    assert not unread, unread
