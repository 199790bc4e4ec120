"""One of two replicas behind nginx is stopped, then killed, under load: `python -m benchmarks.failover`."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.measuring import print_row
from support.servers import nginx, service
from support.trials.failover import trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1000, help="before and after each fault")
    requests = parser.parse_args().requests
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with service(folder) as first, service(folder) as second, nginx(folder, [first, second]) as proxy:
            outcome = trial(proxy, [first, second], 8, requests)
    print_row(["trial", "requests", "failed or wrong"], header=True)
    print_row(["8 clients; a replica is stopped, restarted and killed", outcome.answered, len(outcome.failures)])
    if outcome.failures:
        raise SystemExit(outcome.failures[0])


if __name__ == "__main__":
    main()
