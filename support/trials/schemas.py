"""Schemathesis on the OpenAPI document of a live service."""

import os
import subprocess
import sys
from pathlib import Path

from support.servers import Server, adding_model

_CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"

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
