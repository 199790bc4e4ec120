"""How the code is laid out, beyond the layers that import-linter holds."""

import graphlib

import grimp
import pytest

from support.prerequisites import ROOT


@pytest.mark.parametrize("package", ["opwright", "opwright_service"])
def test_no_modules_import_each_other_in_a_circle(package):
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()


@pytest.mark.parametrize(
    ("folder", "others"), [("tests", ["benchmarks"]), ("benchmarks", ["tests"]), ("support", ["tests", "benchmarks"])]
)
def test_tests_and_benchmarks_share_only_support(folder, others):
    openings = tuple(f"{word} {other}" for other in others for word in ("from", "import"))
    lines = {path: path.read_text(encoding="utf-8").splitlines() for path in (ROOT / folder).rglob("*.py")}
    assert [path.name for path, text in lines.items() if any(line.strip().startswith(openings) for line in text)] == []
