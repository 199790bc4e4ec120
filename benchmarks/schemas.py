"""Schemathesis on the OpenAPI document of a live service: `python -m benchmarks.schemas [EXAMPLES] [PATH_REGEX]`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.measuring import print_row
from benchmarks.servers import Server, adding_model, service

_CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# With names drawn at random, these routes would answer nothing but 404.
_NAMES = """
[[operations]]
include-path-regex = "^/v1/models/[{]name[}]/"
parameters = { "path.name" = "adding" }

[[operations]]
include-path-regex = "^/v1/operators/[{]operator[}]/"
parameters = { "path.operator" = "softmax" }
"""


def trial(server: Server, folder: Path, examples: int, paths: str = "") -> bool:
    """Whether every answer passed. The report goes to standard output."""
    with server.http() as http:
        http.put("/v1/models/adding", content=adding_model(1)).raise_for_status()
        http.get("/openapi.json").raise_for_status()  # The first answer builds it, and Schemathesis does not wait long.
    (folder / "schemathesis.toml").write_text(_NAMES)
    command = [str(Path(sys.executable).with_name("schemathesis")), "run", f"{server.url}/openapi.json", "--no-color"]
    command += ["--checks", _CHECKS, "--phases", "examples,fuzzing", "--mode", "all", "--seed", "1", "--no-shrink"]
    command += ["--max-examples", str(examples), "--suppress-health-check", "all", "--request-timeout", "300"]
    command += ["--continue-on-failure", *(["--include-path-regex", paths] if paths else [])]
    return subprocess.run(command, cwd=folder, env=os.environ | {"NO_PROXY": "127.0.0.1"}).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", type=int, nargs="?", default=5, help="for each operation")
    parser.add_argument("paths", nargs="?", default="")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="opwright-schemas-") as folder:
        with service(Path(folder), max_work=10**8) as server:
            passed = trial(server, Path(folder), arguments.examples, arguments.paths)
        entries = [json.loads(line) for line in server.log.read_text().splitlines()]
    statuses = Counter(entry["status"] for entry in entries if "status" in entry)
    answers = ", ".join(f"{count} of {status}" for status, count in sorted(statuses.items()))
    print_row(["requests", "answers", "verdict"], header=True)
    print_row([statuses.total(), answers, "passed" if passed else "failed"])
    if not passed:
        raise SystemExit("\n".join(entry["exception"] for entry in entries if "exception" in entry))


if __name__ == "__main__":
    main()
