"""`numtensor.train`, with the queue runners of graph mode."""

from numtensor.compat.runners import (
    QueueRunner,
    add_queue_runner,
    batch,
    shuffle_batch,
    start_queue_runners,
    string_input_producer,
)
from numtensor.train import Coordinator, __getattr__
