"""Many clients send requests of mixed sizes, and every answer is checked."""

import asyncio
import json
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import aiohttp
import numpy as np

import opwright
from opwright.files.npy import npy_bytes

CALL = {"convention": "tflite", "params": {"kind": "max", "window": 3, "strides": 2, "padding": "same_upper"}}

SHARES = {(1, 8, 8, 16): 80, (1, 40, 40, 16): 14, (1, 56, 56, 48): 5, (1, 112, 112, 64): 0.8, (8, 112, 112, 64): 0.2}
"""4 KB, 100 KB, 600 KB, 3.2 MB and 25.7 MB, in per cent of the requests."""

QUOTA = 2 * 10**9

_INPUTS_A_SHAPE = 3


class Case(NamedTuple):
    body: bytes
    answer: bytes
    share: float


def make_cases(shares: dict[tuple[int, ...], float]) -> list[Case]:
    """Several inputs for each shape, so that an answer sent to the wrong client shows."""
    rng, cases = np.random.default_rng(0), []
    for shape, share in shares.items():
        for _ in range(_INPUTS_A_SHAPE):
            x = rng.standard_normal(shape, np.float32)
            y = np.concatenate(
                [opwright.compute("pool2d", {**CALL, "backend": "reference"}, input=it[None]) for it in x]
            )
            cases.append(Case(npy_bytes(x), npy_bytes(y), share))
    return cases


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
