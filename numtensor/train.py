"""`Coordinator`, and `Example` with its parts, under TensorFlow's names."""

from typing import Any

from numtensor.codecs import messages
from numtensor.queue.coordinator import Coordinator


def __getattr__(name: str) -> Any:
    if name not in messages.NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return messages.classes()[name]
