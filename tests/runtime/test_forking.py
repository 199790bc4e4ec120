"""A child that is forked while other threads import, plan, compile or run can still compute."""

import os
import subprocess
import sys

from support.prerequisites import ROOT

SCRIPT = """
import itertools, json, os, signal, threading, time
import numpy as np
import opwright

POOL = {"params": {"kind": "max", "window": 3}}
GRAPH = json.dumps({
    "inputs": {"x": {"shape": [1, 8, 9, 99], "dtype": "float32"}},
    "nodes": [{"name": "y", "operator": "pool2d", "inputs": {"input": "x"}, **POOL}],
    "outputs": ["y"],
}).encode()
prepared, models, stop = opwright.prepare("pool2d", POOL), [], threading.Event()

def work(size):
    x = np.ones((1, 8, size, 99), np.float32)
    models.append(opwright.load_model(GRAPH))
    results = [opwright.compute("pool2d", POOL, input=x), prepared(input=x)]
    results += [model.run(x[:, :, :9].copy())["y"] for model in (models[0], models[-1])]
    return all((it == 1).all() for it in results)

def keep_working():
    for size in itertools.takewhile(lambda _: not stop.is_set(), itertools.cycle(range(9, 400))):
        work(size)

thread = threading.Thread(target=keep_working)
thread.start()
codes = []
for turn in range(12):
    time.sleep(0.02)
    if os.fork() == 0:
        signal.alarm(100)
        os._exit(0 if work(500 + turn) else 1)
    codes.append(os.waitstatus_to_exitcode(os.wait()[1]))
    if codes[-1]:
        break
stop.set()
thread.join()
print(codes)
"""


def test_children_forked_beside_a_busy_thread_compute():
    environment = os.environ | {"OPWRIGHT_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, cwd=ROOT, text=True, timeout=600)
    assert printed == f"{[0] * 12}\n"


LOGS_WHILE_A_FORK_WAITS = """
import os, threading, time
from opwright.core import forking
import logging

def log():
    with forking.delay_fork():
        inside.set()
        while not forking._gate.waiting_forks:
            time.sleep(0.01)
        logging.getLogger("as importing Numba does")

inside = threading.Event()
threading.Thread(target=log).start()
inside.wait()
if os.fork() == 0:
    os._exit(0)
print(os.wait()[1])
"""


def test_a_thread_that_a_fork_waits_for_can_still_log():
    command = [sys.executable, "-c", LOGS_WHILE_A_FORK_WAITS]
    assert subprocess.check_output(command, cwd=ROOT, text=True, timeout=30) == "0\n"
