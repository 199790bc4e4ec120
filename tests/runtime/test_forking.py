"""A child that is forked while other threads import, plan, compile or run can still compute."""

import os
import subprocess
import sys

from support.prerequisites import ROOT

SCRIPT = """
import itertools, os, signal, threading, time
import numpy as np
import opwright

POOL = {"params": {"kind": "max", "window": 3}}
GRAPH = GRAPH_JSON
prepared, models, stop = [], [], threading.Event()

def work(size):
    x = np.ones((1, 8, size, 99), np.float32)
    if not models:
        prepared.append(opwright.prepare("pool2d", POOL))
        models.append(opwright.load_model(GRAPH))
    results = [opwright.compute("pool2d", POOL, input=x), prepared[0](input=x), *models[0].run(x).values()]
    return all((it == 1).all() for it in results)

def keep_working():
    for size in itertools.takewhile(lambda _: not stop.is_set(), itertools.cycle(range(3, 400))):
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
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, cwd=ROOT, text=True)
    assert printed == f"{[0] * 12}\n"
