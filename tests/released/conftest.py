"""`data` holds what the release 9f9aa17 wrote: its OpenAPI document, a model store, a graph and case folders."""

import json
import lzma
import shutil

import pytest

from support.prerequisites import ROOT


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return shutil.copytree(ROOT / "tests" / "released" / "data", tmp_path_factory.mktemp("released") / "data")


@pytest.fixture(scope="session")
def released_document(released):
    return json.loads(lzma.decompress((released / "openapi.json.xz").read_bytes()))
