"""Schemathesis on the OpenAPI document of a live service: `python -m benchmarks.schemas [EXAMPLES] [PATH_REGEX]`."""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.measuring import print_row
from support.servers import service
from support.trials.schemas import trial

# With names drawn at random, these routes would answer nothing but 404.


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
