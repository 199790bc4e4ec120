from support.prerequisites import ROOT
from tools.generate import generated_files, leftovers


def test_generated_files_are_current():
    files = generated_files()
    stale = [path for path, text in files.items() if not path.exists() or path.read_text(encoding="utf-8") != text]
    assert [str(path.relative_to(ROOT)) for path in stale + leftovers(files)] == [], "run `make generate`"
