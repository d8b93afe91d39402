"""Settings and devices, under TensorFlow's names."""

from types import SimpleNamespace

from numtensor.settings import functions_run_eagerly, get_num_threads, run_functions_eagerly, set_num_threads
from numtensor.tensor.devices import PhysicalDevice, list_physical_devices, release_gpu_memory, synchronize

__all__ = [
    "PhysicalDevice",
    "experimental",
    "functions_run_eagerly",
    "get_num_threads",
    "list_physical_devices",
    "release_gpu_memory",
    "run_functions_eagerly",
    "set_num_threads",
    "synchronize",
]

experimental = SimpleNamespace(list_physical_devices=list_physical_devices)
