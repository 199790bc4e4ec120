"""A check's outcomes as JUnit XML."""

from collections.abc import Sequence
from xml.etree import ElementTree

from opwright.testing.checking import Group, Outcome


def _legal(text: str) -> str:
    """A program's output may hold control characters, which XML has no way to write."""
    return "".join(letter if letter.isprintable() or letter in "\n\t" else ascii(letter)[1:-1] for letter in text)


def junit_xml(name: str, outcomes: Sequence[Outcome], groups: Sequence[Group]) -> bytes:
    reasons = {outcome.folder.name: group.reason for group in groups for outcome in group.members}
    seconds = sum(outcome.seconds for outcome in outcomes)
    totals = {"tests": str(len(outcomes)), "failures": str(len(reasons)), "errors": "0", "time": f"{seconds:.3f}"}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name=_legal(name))
    for outcome in outcomes:
        folder = outcome.folder
        fields = {"classname": folder.operator, "name": _legal(folder.name), "time": f"{outcome.seconds:.3f}"}
        case = ElementTree.SubElement(suite, "testcase", fields)
        if outcome.reasons:
            ElementTree.SubElement(case, "failure", message=_legal(reasons[folder.name])).text = _legal(outcome.details)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
