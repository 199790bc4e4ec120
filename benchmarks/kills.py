"""`kill -9` during PUT must leave the old model or the new, whole: `python -m benchmarks.kills`."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.measuring import print_row
from support.trials.kills import trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as folder:
        counts = trial(Path(folder), kills)
    columns = ["killed while writing", "old model", "new model", "lost or damaged", "drafts left after a start"]
    print_row(["kills", *columns], header=True)
    print_row([kills, *(counts[column] for column in columns)])
    if counts["lost or damaged"]:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
