"""Outside data, programs and packages that may be missing."""

import importlib
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

DATA = Path(os.environ.get("OPWRIGHT_TEST_DATA") or ROOT.parent / "shared" / "data")


def lacking(what):
    """Skips, saying why; under CI, fails."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing", allow_module_level=True)


def outside_data(*parts):
    path = DATA.joinpath(*parts)
    if not path.exists():
        lacking(f"outside test data {'/'.join(parts)} (see OPWRIGHT_TEST_DATA)")
    return path


def program(name):
    return shutil.which(name) or lacking(f"the program {name}")


def oracle(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        lacking(f"the package {module}")
