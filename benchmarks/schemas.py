"""Schemathesis on the OpenAPI document of a live service: `python -m benchmarks.schemas [EXAMPLES] [PATH_REGEX]`."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import print_row
from benchmarks.servers import Server, service

_CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def trial(server: Server, folder: Path, examples: int, paths: str = "") -> subprocess.CompletedProcess[str]:
    with server.http() as http:
        http.get("/openapi.json").raise_for_status()  # The first answer builds it, and Schemathesis does not wait long.
    command = [str(Path(sys.executable).with_name("schemathesis")), "run", f"{server.url}/openapi.json", "--no-color"]
    command += ["--checks", _CHECKS, "--phases", "examples,fuzzing", "--mode", "all", "--seed", "1", "--no-shrink"]
    command += ["--max-examples", str(examples), "--suppress-health-check", "all", "--request-timeout", "300"]
    command += ["--include-path-regex", paths] if paths else []
    return subprocess.run(
        command, cwd=folder, env=os.environ | {"NO_PROXY": "127.0.0.1"}, capture_output=True, text=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", type=int, nargs="?", default=5, help="for each operation")
    parser.add_argument("paths", nargs="?", default="")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, service(Path(folder), max_work=10**8) as server:
        ended = trial(server, Path(folder), arguments.examples, arguments.paths)
        lines = server.log.read_text().splitlines()
    requests, errors = (sum(mark in line for line in lines) for mark in ('"request"', '"exception"'))
    tested = re.search(r"Tested: (\d+)", ended.stdout)
    print_row(["operations", "requests", "answered 500", "verdict"], header=True)
    print_row([tested[1] if tested else "?", requests, errors, "failed" if ended.returncode else "passed"])
    if ended.returncode:
        raise SystemExit("\n".join([ended.stdout, ended.stderr, *(line for line in lines if '"exception"' in line)]))


if __name__ == "__main__":
    main()
