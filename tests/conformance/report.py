"""Runs the outside suites and writes docs/conformance.md: python -m tests.conformance.report"""

from collections import Counter, defaultdict

import onnx

import opwright
from support.prerequisites import ROOT
from tests.conformance import onnx_suite, test_acl, test_reports
from tests.conformance.webnn import cases as webnn

PAGE = ROOT / "docs" / "conformance.md"
_HEAD = """# Conformance

Opwright's results on outside test suites, each within the suite's own tolerances.
`python -m tests.conformance.report` runs them and writes this page; do not edit it by hand.
"""


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _passes(test, *arguments):
    try:
        test(*arguments)
    except (AssertionError, opwright.OpwrightError):
        return False
    return True


def onnx_section(outcomes):
    rows = []
    for label, counted in (("counted", True), ("other", False)):
        verdicts = Counter(it.verdict for it in outcomes if it.counted is counted)
        rows.append([label, verdicts.total(), *(verdicts[name] for name in ("right", "unsupported", "wrong"))])
    causes = defaultdict(list)
    for outcome in outcomes:
        if outcome.verdict == "wrong":
            causes[onnx_suite.MISSES.get(outcome.name, "Not explained.")].append(f"`{outcome.name}`")
    return (
        f"## ONNX node tests\n\nFrom onnx {onnx.__version__}, through `opwright.onnx_backend`. A test counts if its "
        "nodes are of the default domain, its\ninputs and outputs are tensors of real numbers or booleans, and it is "
        "not one of training, losses, image decoding or\nTF-IDF. Bernoulli's tests are not run, since they expect one "
        "particular random draw.\n\n"
        f"{_table(['tests', 'count', 'pass', 'refused as UNSUPPORTED', 'miss'], rows)}\n"
        f"{_table(['misses', 'cause'], [[', '.join(names), cause] for cause, names in causes.items()])}"
    )


def webnn_section():
    cases = [case for cases in webnn.all_cases().values() for case in cases]
    misses = [[it["name"], webnn.WRONG_CASES.get(it["name"], why)] for it in cases if (why := webnn.verdict(it))]
    counts = [len(cases), len(cases) - len(misses), len(misses)]
    return f"## W3C WebNN\n\n{_table(['cases', 'pass', 'miss'], [counts])}\n{_table(['miss', 'reason'], misses)}"


def acl_section():
    valid, wrong = ([case for case in test_acl.CASES if case["valid"] is flag] for flag in (True, False))
    groups = [
        ("answers to valid calls", test_acl.test_a_valid_call_gives_acls_answer, valid),
        ("refusals of wrong calls", test_acl.test_a_wrong_call_is_refused_alike_by_validate_and_compute, wrong),
        ("cases from bug reports", test_reports.test_the_expected_answer, test_reports.REPORTS),
    ]
    rows = [[label, len(cases), sum(_passes(test, case, "auto") for case in cases)] for label, test, cases in groups]
    return f"## Arm Compute Library and bug reports\n\n{_table(['cases', 'count', 'pass'], rows)}"


if __name__ == "__main__":
    PAGE.write_text("\n".join([_HEAD, onnx_section(onnx_suite.outcomes()), webnn_section(), acl_section()]))
