"""From a new process with an empty kernel cache to the first answer: `python -m benchmarks.cold_start`."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks import models
from benchmarks.measuring import print_row

IMAGE = "input=numpy.ones((1, 32, 28, 28), 'f')"
CALLS = {
    "pool2d": f"compute('pool2d', {{'params': {{'kind': 'avg', 'window': 3}}}}, {IMAGE})",
    "conv2d": f"compute('conv2d', {IMAGE}, weights=numpy.ones((8, 32, 3, 3), 'f'))",
}
MODELS = ("MobileNet v1 0.75/160", "MobileNet v1 0.75/192 uint8", "ResNet-50", "MiniLM, 128 tokens")


def seconds(statement: str, cache: str) -> float:
    start = time.perf_counter()
    program = f"import numpy, opwright; opwright.{statement}"
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"OPWRIGHT_CACHE_DIR": cache}, check=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    print_row(["first answer", "empty cache, s", "again, s"], header=True)
    for name, work in (CALLS | {it: f"load_model({str(models.path_of(it))!r}).warm()" for it in MODELS}).items():
        with tempfile.TemporaryDirectory() as folder:
            print_row([name, seconds(work, folder), seconds(work, folder)])
