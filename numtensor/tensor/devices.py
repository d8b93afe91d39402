"""Naming devices as TensorFlow does."""

import contextlib
import re

from numtensor.errors import InvalidArgumentError

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"

_CPU_SPELLINGS = re.compile(r"(/job:localhost/replica:0/task:0)?/?((physical_)?device:)?cpu(:[0*])?", re.IGNORECASE)


def device(device_name: str | None) -> contextlib.AbstractContextManager[None]:
    """Run the ops of a `with` block on a device: "cpu", "CPU:0", "/device:CPU:0" and so on."""
    if device_name and not _CPU_SPELLINGS.fullmatch(device_name):
        raise InvalidArgumentError(f"There is no device {device_name!r}. numtensor runs on 'CPU:0'.")
    return contextlib.nullcontext()
