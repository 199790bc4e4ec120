"""200 clients send 100,000 requests of mixed sizes, and every answer is checked: `python -m benchmarks.load`.

The service has its default settings for a memory quota of 2 GB. Nothing enforces it, so the peak is reported.
"""

import argparse
import asyncio
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.measuring import print_row
from support.servers import service
from support.trials.load import QUOTA, SHARES, make_cases, trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--clients", type=int, default=200)
    arguments, cases, samples = parser.parse_args(), make_cases(SHARES), []
    with tempfile.TemporaryDirectory() as folder, service(Path(folder), memory_bytes=QUOTA) as server:

        def watch(sent: int) -> None:
            if sent % max(arguments.requests // 100, 1) == 0:
                samples.append(server.memory())

        started = perf_counter()
        counts = asyncio.run(trial(server.url, cases, arguments.clients, arguments.requests, watch))
        rate, peak = arguments.requests / (perf_counter() - started), max(server.memory("VmHWM"), *samples)
    fifths = ", ".join(f"{np.median(part) / 1e6:.0f}" for part in np.array_split(samples, 5))
    print_row(["requests", "answers", "a second", "resident MB, median of each fifth", "peak MB"], header=True)
    answers = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    print_row([arguments.requests, answers, round(rate), fifths, round(peak / 1e6)])
    if counts["right"] != arguments.requests or peak > QUOTA:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
