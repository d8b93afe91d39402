"""`Coordinator`, and `Example` with its parts, under TensorFlow's names."""

from typing import Any

from numtensor.codecs import messages
from numtensor.queue.coordinator import Coordinator

_IN_GRAPH_MODE = ("QueueRunner", "batch", "shuffle_batch", "start_queue_runners", "string_input_producer")


def __getattr__(name: str) -> Any:
    if name not in messages.NAMES:
        advice = f": use nt.compat.v1.train.{name}." if name in _IN_GRAPH_MODE else ""
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{advice}")
    return messages.classes()[name]
