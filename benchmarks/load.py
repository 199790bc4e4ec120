"""200 clients send 100,000 requests of mixed sizes, and every answer is checked: `python -m benchmarks.load`.

The service has its default settings for a memory quota of 2 GB. Nothing enforces it, so the peak is reported.
"""

import argparse
import asyncio
import json
import random
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter

import aiohttp
import numpy as np

from benchmarks.measuring import print_row
from support.servers import service
from support.trials.load import CALL, QUOTA, SHARES, Case, make_cases


async def _pieces(body: bytes):
    """A large body in one write would be copied whole into the socket's buffer."""
    for start in range(0, len(body), 1 << 20):
        yield body[start : start + (1 << 20)]


async def trial(
    url: str, cases: Sequence[Case], clients: int, requests: int, watch: Callable[[int], None] = lambda sent: None
) -> Counter[str]:
    turns = enumerate(random.Random(0).choices(cases, [case.share for case in cases], k=requests))
    counts, query = Counter[str](), {"call": json.dumps(CALL)}

    async def ask(session: aiohttp.ClientSession) -> None:
        for sent, case in turns:
            watch(sent)
            body = case.body if len(case.body) < 1 << 20 else _pieces(case.body)
            arguments = {"params": query, "data": body, "headers": {"content-length": str(len(case.body))}}
            async with session.post(f"{url}/v1/operators/pool2d/compute", **arguments) as response:
                verdict = "right" if await response.read() == case.answer else "wrong"
                counts[verdict if response.status == 200 else str(response.status)] += 1

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(ask(session) for _ in range(clients)))
    return counts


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
