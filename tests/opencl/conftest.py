import os

import pytest

import opwright
from opwright.backends.opencl.device import chosen_device
from opwright.runtime.api import shared_plans
from support.prerequisites import lacking

# PoCL spends far longer optimising these kernels than running them.
os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")


@pytest.fixture(autouse=True)
def device():
    try:
        return chosen_device()
    except opwright.OpwrightError as error:
        lacking(f"an OpenCL device ({error})")


@pytest.fixture
def traits(device, monkeypatch):
    """Changes what planners are told of the device."""

    def change(**changes):
        monkeypatch.setattr(device, "traits", device.traits._replace(**changes))
        shared_plans().clear()

    yield change
    shared_plans().clear()
