"""The manual's examples run, and its links lead somewhere.

A fenced block that opens with `python test` or `sh test` is run. A page's blocks run in order, in an empty folder with
a copy of examples/. Its Python blocks share their names, and 127.0.0.1:8000 stands for a live service.
`sh test exit=1` must end with that status, a `text output` block is what the block before it prints, and a
`json file=NAME` block is saved under that name.
"""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support.prerequisites import ROOT, program
from tests.service.helpers import serving

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("[deo]*/*.md"))]
BLOCK = re.compile(r"^```(\w+) (?:test|output|file)(?:(?: exit)?=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUNNABLE = [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("guides")) as address:
        yield address


def run_shell(script, exit_status):
    for name in re.findall(r"^(curl|gcc) ", script, re.MULTILINE):
        program(name)
    # Left alone, curl exits with 0 when the service refuses.
    prelude = f'opwright() {{ "{sys.executable}" -m opwright_service "$@"; }}; curl() {{ command curl -f "$@"; }}; '
    environment = {**os.environ, "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    command = ["bash", "-eo", "pipefail", "-c", prelude + script]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    assert done.returncode == exit_status, script + done.stdout[-2000:] + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run(page, url, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names, printed = {"__name__": "__main__"}, ""
    text = page.read_text(encoding="utf-8").replace("127.0.0.1:8000", url.removeprefix("http://"))
    for language, argument, code in BLOCK.findall(text):
        if language == "text":
            assert printed.split() == code.split()
        elif language == "json":
            (tmp_path / argument).write_text(code)
        elif language == "sh":
            printed = run_shell(code, int(argument or 0))
        else:
            exec(compile(code, page.name, "exec"), names)
            printed = capsys.readouterr().out


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
