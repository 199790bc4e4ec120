"""A check's outcomes as JUnit XML."""

from collections.abc import Sequence
from xml.etree import ElementTree

from opwright.testing.grouping import CheckedCase, Group
from opwright.testing.report import count_outcomes


def _legal(text: str) -> str:
    """A program's output may hold control characters, which XML has no way to write."""
    return "".join(letter if letter.isprintable() or letter in "\n\t" else ascii(letter)[1:-1] for letter in text)


def junit_xml(name: str, checked: Sequence[CheckedCase], groups: Sequence[Group]) -> bytes:
    reasons = {member.name: group.reason for group in groups for member in group.members}
    _, skipped, failed = count_outcomes(checked)
    totals = {"tests": str(len(checked)), "failures": str(failed), "skipped": str(skipped), "errors": "0"}
    totals["time"] = f"{sum(it.seconds for it in checked):.3f}"
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name=_legal(name))
    for it in checked:
        case = ElementTree.SubElement(
            suite, "testcase", classname=it.operator, name=_legal(it.name), time=f"{it.seconds:.3f}"
        )
        if it.outcome.skipped:
            ElementTree.SubElement(case, "skipped", message=_legal(it.outcome.details))
        elif it.outcome.reasons:
            ElementTree.SubElement(case, "failure", message=_legal(reasons[it.name])).text = _legal(it.outcome.details)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
