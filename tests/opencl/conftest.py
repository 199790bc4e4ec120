import os

import pytest

import opwright
from opwright.backends.opencl import device as devices
from opwright.runtime.api import shared_plans
from support.prerequisites import lacking

# PoCL spends far longer optimising these kernels than running them.
os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")


@pytest.fixture(autouse=True)
def device():
    try:
        return devices.chosen_device()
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


@pytest.fixture
def without_float64(traits, monkeypatch):
    """As on a Mali. A kernel that names the type does not compile."""
    traits(has_float64=False, divides_exactly=False)
    source_of = devices.source_of
    monkeypatch.setattr(devices, "source_of", lambda *given: "#define double @\n" + source_of(*given))
