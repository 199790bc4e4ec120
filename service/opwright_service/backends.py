"""What `GET /v1/backends` says."""

from opwright.backends.opencl.device import chosen_device, devices
from opwright.core.call import Backend
from opwright.core.status import Answer, OpwrightError


class DeviceEntry(Answer):
    name: str
    platform: str
    driver: str
    gpu: bool
    """The back end auto takes only a GPU."""
    memory_bytes: int
    compute_units: int
    tensor_cores: bool
    """Whether FP16 products run on them."""
    chosen: bool
    """Whether this is the one that is used. OPWRIGHT_OPENCL_DEVICE picks another."""


class BackendEntry(Answer):
    name: Backend
    available: bool
    reason: str | None = None
    """Why it is not."""
    devices: list[DeviceEntry]


class BackendList(Answer):
    backends: list[BackendEntry]


def _opencl() -> BackendEntry:
    try:
        chosen = chosen_device()
    except OpwrightError as error:
        return BackendEntry(name=Backend.OPENCL, available=False, reason=error.status.description, devices=[])
    entries = [
        DeviceEntry(
            name=device.name,
            platform=device.platform,
            driver=device.driver,
            gpu=device.traits.is_gpu,
            memory_bytes=device.memory_bytes,
            compute_units=device.traits.units,
            tensor_cores=device.traits.has_tensor_cores,
            chosen=device is chosen,
        )
        for device in devices()
    ]
    return BackendEntry(name=Backend.OPENCL, available=True, devices=entries)


def backend_list() -> BackendList:
    always = [BackendEntry(name=name, available=True, devices=[]) for name in (Backend.CPU, Backend.REFERENCE)]
    return BackendList(backends=[*always, _opencl()])
