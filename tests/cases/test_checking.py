import json
import shlex
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

import opwright
from opwright.testing.traits import in_common
from opwright_service.cli import app
from support.planted_faults import FAULTS
from support.prerequisites import ROOT, outside_data, program
from support.trials import finding_faults

EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout or result.stderr


def failures(report="report.xml"):
    cases = ElementTree.parse(report).iter("testcase")
    return {case.get("name"): failure for case in cases for failure in case.iter("failure")}


def test_the_c_example_is_caught_and_passes_when_mended():
    command("cases", "pool2d", "--call", EXAMPLES / "avg_pool.json", "-n", 200, "-f", "raw", "-o", "my cases")
    subprocess.run([program("gcc"), "-Wall", "-Werror", "-o", "pool", EXAMPLES / "avg_pool.c"], check=True)
    report = command("check", "my cases", "--exec", "./pool {dir}", "--budget", 3, "--junit", "report.xml", status=1)
    headline = report.splitlines()[0]
    assert f"{len(failures())} of 200 cases fail, only when" in headline
    assert "exclude_padding is true" in headline and "there is some padding" in headline
    assert "x padding was counted in the divisor" in report and "smallest: my cases/" in report
    shrunk = next(Path("my cases").glob("*/shrunk"))
    assert f"shrunk: {shrunk}" in report and np.load(shrunk / "input.npy").size <= 2
    command("check", shrunk, "--exec", "./pool {dir}", "--budget", 0, "--shrink", 0, status=1)
    subprocess.run([program("gcc"), "-DMENDED", "-o", "pool", EXAMPLES / "avg_pool.c"], check=True)
    assert "all 200 cases pass" in command("check", "my cases", "--exec", "./pool {dir}")


def test_the_verilog_example_reads_and_writes_our_hex():
    subprocess.run([program("iverilog"), "-g2012", "-o", "pool.vvp", EXAMPLES / "max_pool_tb.v"], check=True)
    command("cases", "pool2d", "--call", EXAMPLES / "max_pool.json", "-n", 5, "-o", "vectors")
    assert "all 5 cases pass" in command("check", "vectors", "--exec", "vvp pool.vvp +dir={dir}")
    lines = Path("vectors/0000/expected.hex").read_text().split()
    Path("vectors/0000/actual.hex").write_text("\n".join(["x" * 32, *lines[1:]]))
    Path("vectors/0001/actual.hex").write_text("\n".join(lines[1:]))
    report = command("check", "vectors", "--budget", 0.2, status=1)
    assert "1 x values were never written" in report
    assert "line 11: int8 [1, 2, 3, 19] as NHCW16c takes 12 words of 16 bytes, but the dump has 11" in report


def test_it_names_the_channel_counts_that_fail():
    command("cases", "depth_to_space", "--call", '{"params": {"block_size": 1}}', "-n", 150, "-o", "cases")
    for folder in Path("cases").iterdir():
        output = json.loads((folder / "case.json").read_text())["call"]["outputs"]["output"]
        values = np.load(folder / "expected.npy")
        if output["shape"][output["layout"].index("C")] % 8:
            values.flat[-1] = 9 if values.flat[-1] == 77 else 77
        np.save(folder / "actual.npy", values)
    headline = command("check", "cases", "--budget", 0, status=1).splitlines()[0]
    assert headline.endswith("fail, only when C is not a multiple of 8")


def test_a_coincidence_is_no_condition():
    assert in_common([["a", "b"]], [["a"], ["b"], []]) == []
    assert in_common([["a", "b"]] * 20, [["a"], ["a", "c"]] * 10) == ["b"]


@pytest.mark.parametrize(
    ("script", "says"),
    [
        ("true", "a file is missing"),
        ("cp $0/expected.npy $0/actual.npy; exit 3", "exited with status 3"),
        (r"printf '<\001&'; kill -SEGV $$", "crashed (Segmentation fault)"),
        ("sleep 60 & sleep 60", "timed out after 0.5 s"),
        ("echo junk > $0/actual.npy", "a file cannot be used"),
    ],
)
def test_a_program_that_gives_no_answer_fails_its_case(script, says):
    command("cases", "abs", "-n", 1, "-o", "cases")
    shutil.copy("cases/0000/expected.npy", "cases/0000/actual.npy")
    timeout = 0.5 if "sleep" in script else 60
    command(
        "check",
        "cases",
        "--exec",
        f"sh -c {shlex.quote(script)}",
        "--timeout",
        timeout,
        "--junit",
        "report.xml",
        "--shrink",
        0,
        status=1,
    )
    assert says in failures()["0000"].get("message")


def test_a_program_skips_a_case_with_status_77():
    command("cases", "abs", "-n", 2, "-o", "cases")
    script = "case $0 in *0) cp $0/expected.npy $0/actual.npy;; *) echo too wide; exit 77;; esac"
    assert "1 x too wide" in command("check", "cases", "--exec", f"sh -c {shlex.quote(script)}")


def test_the_command_meets_no_shell():
    command("cases", "top_k", "-n", 2, "-o", "a b;touch x")
    command("check", "a b;touch x", "--exec", "echo {dir} > y", status=1)
    assert [path.name for path in Path().iterdir()] == ["a b;touch x"]
    for file in Path().rglob("expected.*.npy"):
        shutil.copy(file, file.with_name(file.name.replace("expected", "actual")))
    assert "all 2 cases pass" in command("check", "a b;touch x")


def test_unusable_input():
    assert "no folder" in command("check", "cases", status=2)
    assert "no case.json" in command("check", ".", status=2)
    assert "did you mean 'pool2d'" in command("cases", "pool2", "-o", "cases", status=2)
    command("cases", "abs", "-n", 3, "-o", "cases")
    assert "no program './absent'" in command("check", "cases", "--exec", "./absent {dir}", status=2)
    Path("cases/0001/case.json").write_text("[]")
    assert "0001/case.json is no case" in command("check", "cases", status=2)


def test_two_sets_of_cases_never_mix():
    for _ in range(2):
        command("cases", "abs", "-n", 3, "-o", "cases")
    assert "--replace" in command("cases", "neg", "-n", 2, "-o", "cases", status=2)
    command("cases", "pool2d", "--call", '{"params": {"window": 0}}', "--replace", "-o", "cases", status=1)
    assert len(list(Path("cases").iterdir())) == 3
    command("cases", "neg", "-n", 2, "--replace", "-o", "cases")
    assert len(list(Path("cases").iterdir())) == 2


@pytest.mark.parametrize("operator", FAULTS)
def test_planted_faults_are_caught_and_the_right_kernel_is_not(operator):
    cases = opwright.cases(operator, None, 200, 1)
    assert finding_faults.first_failure(cases[:60], None) is None
    assert [fault for fault in FAULTS[operator] if not finding_faults.first_failure(cases, fault)] == []


def test_the_wrong_layer_of_a_hex_dump_is_named_with_its_cause(tmp_path):
    outside_data("models", "vww_96_int8.tflite")
    [(_, _, said)] = finding_faults.model(tmp_path)
    assert said.startswith("1 of 31 cases fail") and said.endswith("layers: 010_conv2d")
    assert "(rounding)" in said
