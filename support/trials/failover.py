"""One of two replicas behind nginx is stopped, then killed, under load."""

import signal
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from opwright import OpwrightError
from opwright_service import Client
from support.servers import Server, adding_model, wait_until


class Outcome(NamedTuple):
    answered: int
    failures: list[str]


def trial(proxy: Server, replicas: Sequence[Server], clients: int, requests_a_phase: int) -> Outcome:
    """Leaves the first replica dead."""
    done, answers, failures = threading.Event(), [], []
    deadline = time.monotonic() + 600

    def ask(seed: int) -> None:
        rng = np.random.default_rng(seed)
        with Client(proxy.url, trust_env=False) as client:
            while not done.is_set() and time.monotonic() < deadline:
                x = rng.standard_normal((rng.choice([1, 1000, 400_000], p=[0.6, 0.35, 0.05]), 1), np.float32)
                try:
                    if not np.array_equal(client.run("adding", x)["y"], np.tile(x + 1, 4)):
                        failures.append("a wrong answer")
                except OpwrightError as error:
                    failures.append(str(error))
                answers.append(seed)

    def phase() -> None:
        goal = len(answers) + requests_a_phase
        wait_until(lambda: len(answers) >= goal)

    def served() -> int:
        return replicas[0].log.read_text().count('/compute"')

    with Client(proxy.url, trust_env=False) as client:
        client.put_model("adding", adding_model(1))
    with ThreadPoolExecutor(clients) as pool:
        asking = [pool.submit(ask, seed) for seed in range(clients)]
        try:
            for how in (signal.SIGTERM, signal.SIGKILL):
                before = served()
                phase()
                wait_until(lambda before=before: served() > before)  # It is taking its share when it is ended.
                replicas[0].stop(how)
                phase()
                if how is signal.SIGTERM:
                    replicas[0].start()
                    replicas[0].wait_until_ready()
        finally:
            done.set()
    for future in asking:
        future.result()
    return Outcome(len(answers), failures)
