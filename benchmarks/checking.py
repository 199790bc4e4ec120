"""`opwright.check` on 45 planted faults, and its own time for 1,000 small cases: `python -m benchmarks.checking`."""

import time

import opwright
from benchmarks.measuring import print_row
from support.trials.shrinking import PLANTED

_SMALL = {"max_size": 8, "max_channels": 16}


def main() -> None:
    print_row(["operator", "1,000 cases, s"], True)
    for operator in ("pool2d", "conv2d", "matmul", "softmax", "attention"):
        began = time.perf_counter()
        assert opwright.check(operator, lambda case: case.expected, count=1000, limits=_SMALL).passed == 1000
        print_row([operator, time.perf_counter() - began])
    print()
    print_row(["operator", "fault", "fewest values that show it", "shrunk to", "ratio"], True)
    for planted in PLANTED:
        values = planted.shrunk_values(budget=2)
        ratio = values / planted.fewest_values if values else "not caught"
        print_row([planted.operator, planted.fault, planted.fewest_values, values, ratio])


if __name__ == "__main__":
    main()
