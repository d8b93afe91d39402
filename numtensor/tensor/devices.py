"""Naming and finding devices as TensorFlow does. Below this module a device is a `Gpu`, or None for the CPU."""

import contextlib
import importlib.util
import os
import re
from typing import Any, NamedTuple

from numtensor.errors import InvalidArgumentError
from numtensor.kernels import gpu as backend
from numtensor.kernels.gpu.array import OPENED
from numtensor.tensor import recording

_SPELLINGS = re.compile(
    r"(?:/job:localhost/replica:0/task:0)?/?(?:(?:physical_)?device:)?(cpu|gpu|cuda)(?::(\d+|\*))?", re.IGNORECASE
)


class Scope(NamedTuple):
    """Where ops run. A `lenient` scope is numtensor's own, in which constants from anywhere may take part."""

    gpu: Any
    lenient: bool = False


class PhysicalDevice(NamedTuple):
    """A processor that ops can run on."""

    name: str
    device_type: str


def _has_cuda() -> bool:
    return importlib.util.find_spec("numba_cuda") is not None or os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def require_cuda() -> None:
    if not _has_cuda():
        raise InvalidArgumentError(
            "A GPU needs numtensor's `cuda` extra. Install it with `pip install '.[cuda]'` in a clone, or install "
            "numba-cuda[cu13]."
        )


def find(name: Any) -> Any:
    """The device of a name or a `PhysicalDevice`."""
    if not (match := _SPELLINGS.fullmatch(str(getattr(name, "name", name)))):
        raise InvalidArgumentError(f"There is no device {name!r}. Devices are named like 'CPU:0' and 'GPU:0'.")
    index = 0 if match[2] in (None, "*") else int(match[2])
    if match[1].lower() != "cpu":
        require_cuda()
        return backend.runtime.opened(index)
    if index:
        raise InvalidArgumentError(f"There is no device {name!r}. All cores together are 'CPU:0'.")
    return None


def name_of(gpu: Any) -> str:
    return f"/job:localhost/replica:0/task:0/device:{gpu or 'CPU:0'}"


def device(device_name: str | None) -> contextlib.AbstractContextManager[None]:
    """Make the tensors and run the ops of a `with` block on a device: "CPU:0", "GPU:0", "/device:GPU:1" and so on.

    An op's inputs are copied there if they all are on one other device. None lets the inputs decide again.
    """
    scope = Scope(find(device_name)) if device_name else None
    if not OPENED and recording.current.tracer is not None:
        return contextlib.nullcontext()
    recording.refuse_tracing("chooses a device")
    return recording.replaced(scope=scope)


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The devices of a type, "CPU" or "GPU", or all of them. GPUs are only found with the `cuda` extra."""
    counts = {"CPU": 1, "GPU": backend.runtime.count() if device_type in (None, "GPU") and _has_cuda() else 0}
    return [
        PhysicalDevice(f"/physical_device:{kind}:{index}", kind)
        for kind, count in counts.items()
        if device_type in (None, kind)
        for index in range(count)
    ]


def synchronize() -> None:
    """Wait until the GPUs have finished all that they were given, as before reading a clock."""
    for gpu in list(OPENED.values()):
        gpu.synchronize()


def release_gpu_memory() -> None:
    """Give the GPU memory that numtensor keeps for reuse back to the driver, for other libraries."""
    for gpu in list(OPENED.values()):
        gpu.empty_pool()
