"""A GPU: its pooled memory, and copies to and from it.

All kernels go to CUDA's legacy default stream, which is also PyTorch's and CuPy's default. Work there runs in order, so
a freed block can be handed out again at once.
"""

import functools
import gc
import math
import sys
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numtensor.errors import InternalError, InvalidArgumentError, ResourceExhaustedError
from numtensor.kernels.broadcasting import without_repeats
from numtensor.kernels.gpu.array import OPENED, DeviceArray, array_at
from numtensor.kernels.gpu.target import SIMULATED, cuda, driver
from numtensor.kernels.memory import address_of, allocate, contiguous, copy_into

DEFAULT_STREAM = 0
_OUT_OF_MEMORY = 2
_NON_BLOCKING, _WITHOUT_TIMING = 1, 2  # Flags of streams and events.
_SMALLEST_BLOCK = 512
_IDLE_SHARE = 4  # The pool keeps at most this part of the memory unused, and leaves the rest to the user's framework.
_QUEUED_BYTES, _STAGED_BYTES = 1 << 16, 1 << 24
_BYTE = np.dtype(np.uint8)
_opening = threading.Lock()

Copies = list[tuple[DeviceArray, NDArray[Any]]]


def count() -> int:
    return len(cuda.gpus) if SIMULATED or cuda.is_available() else 0


def opened(index: int) -> Gpu:
    with _opening:
        if index not in OPENED:
            if not count():
                raise InvalidArgumentError(
                    f"There is no GPU:{index}: CUDA finds no device. It needs an NVIDIA GPU; install a driver for "
                    "CUDA 13 (release 580 or later), and check CUDA_VISIBLE_DEVICES."
                )
            if index >= count():
                raise InvalidArgumentError(f"There is no GPU:{index}. The last one here is GPU:{count() - 1}.")
            OPENED[index] = Gpu(index)
    return OPENED[index]


@functools.lru_cache(1024)
def _block_for(shape: tuple[int, ...], itemsize: int) -> tuple[tuple[int, ...], int]:
    """The shape in Python's integers, and the size of its block. Sizes within an eighth share blocks."""
    shape = tuple(map(int, shape))
    needed = math.prod(shape) * itemsize
    step = max(_SMALLEST_BLOCK, 1 << max(needed.bit_length() - 4, 0))
    return shape, max(-(-needed // step), 1) * step


class Memory:
    """A block of the pool, or with an `owner` another library's. A `shared` one may be in use on other streams."""

    __slots__ = ("address", "gpu", "owner", "shared", "size")

    def __init__(self, gpu: Gpu, address: int, size: int = 0, owner: Any = None) -> None:
        self.gpu, self.address, self.size, self.owner, self.shared = gpu, address, size, owner, False

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            self.gpu.release(self)


class Gpu:
    def __init__(self, index: int) -> None:
        self.index = index
        (self._context,) = self._checked("cuDevicePrimaryCtxRetain", *self._checked("cuDeviceGet", index))
        self._idle: dict[int, list[int]] = {}
        self._idle_bytes, self._total_bytes = 0, self.call("cuMemGetInfo")[1]
        self._copier: _Copier | None = None
        self._copying = threading.Lock()
        self._unread_flag = self.empty((1,), _BYTE)
        self._lowered_flags: list[DeviceArray] = []

    def __repr__(self) -> str:
        return f"GPU:{self.index}"

    def __reduce__(self) -> tuple[Any, ...]:
        return opened, (self.index,)

    def call(self, function: str, *arguments: Any) -> list[Any]:
        """The results of a function of CUDA's driver API."""
        driver.cuCtxPushCurrent(self._context)
        try:
            return self._checked(function, *arguments)
        finally:
            driver.cuCtxPopCurrent()

    def _checked(self, function: str, *arguments: Any) -> list[Any]:
        status, *results = getattr(driver, function)(*arguments)
        if int(status) == _OUT_OF_MEMORY:
            raise ResourceExhaustedError(f"{self} is out of memory.")
        if int(status):
            raise InternalError(f"{function} failed on {self} with {status!r}.")
        return results

    def synchronize(self) -> None:
        """Wait for all that was started on this GPU, on any stream."""
        self.call("cuCtxSynchronize")

    def order(self, later: Any, after: Any = DEFAULT_STREAM) -> None:
        """Make one stream wait for what another has been given so far."""
        (event,) = self.call("cuEventCreate", _WITHOUT_TIMING)
        self.call("cuEventRecord", event, after)
        self.call("cuStreamWaitEvent", later, event, 0)
        self.call("cuEventDestroy", event)

    # Memory

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], what: str = "The result") -> DeviceArray:
        shape, size = _block_for(shape, dtype.itemsize)
        try:
            address = self._idle[size].pop()
            self._idle_bytes -= size
        except LookupError:
            address = self._allocate(size, f"{what} ({' x '.join(f'{n:,}' for n in shape)} values)")
        return DeviceArray(Memory(self, address, size), address, shape, dtype)

    def new_flag(self, read: bool = True) -> DeviceArray:
        """A byte for a kernel to raise. It starts as false, unless it will not be `read`."""
        try:
            return self._lowered_flags.pop() if read else self._unread_flag
        except IndexError:
            return self.upload(np.zeros(1, _BYTE))

    def was_raised(self, flag: DeviceArray) -> bool:
        """Wait for the flag's kernel. A flag that stayed false serves again."""
        if not (raised := bool(flag)):
            self._lowered_flags.append(flag)
        return raised

    def _allocate(self, size: int, what: str) -> int:
        for _ in range(2 if size <= self._total_bytes else 0):
            try:
                return int(self.call("cuMemAlloc", size)[0])
            except ResourceExhaustedError:
                gc.collect()
                self.empty_pool()
        raise ResourceExhaustedError(
            f"{what} needs {size / 2**30:,.2f} GiB, and {self} has {self.call('cuMemGetInfo')[0] / 2**30:,.2f} GiB "
            "free. Use smaller batches, delete tensors that are no longer needed, or stream with prefetch_to_device."
        )

    def release(self, memory: Memory) -> None:
        if memory.shared:
            self.synchronize()
        if memory.owner is not None:
            self.call("cuStreamSynchronize", DEFAULT_STREAM)  # Its library may reuse it on any stream.
            return
        if self._idle_bytes + memory.size > self._total_bytes // _IDLE_SHARE:
            self._free(memory.address)
        else:
            self._idle_bytes += memory.size
            self._idle.setdefault(memory.size, []).append(memory.address)

    def empty_pool(self) -> None:
        idle, self._idle, self._idle_bytes = self._idle, {}, 0
        for addresses in list(idle.values()):
            while addresses:
                self._free(addresses.pop())

    def _free(self, address: int) -> None:
        self.synchronize()  # A kernel may still be using it.
        self.call("cuMemFree", address)

    # Copies

    def download(self, array: DeviceArray) -> NDArray[Any]:
        out, source = allocate(array.shape, array.dtype), array if array.packed else array.copy()
        if out.size:
            self.call("cuMemcpyDtoH", address_of(out), source.address, out.nbytes)
        return out

    def upload(self, array: NDArray[Any], later: Copies | None = None) -> DeviceArray:
        """A copy on this GPU. With `later`, it is only allocated now, and is ready after `copy_aside(later)`."""
        source = contiguous(without_repeats(array, array.ndim)) if np.ndim(array) else np.asarray(array)
        out = self.empty(source.shape, source.dtype, "The copy")
        if later is not None:
            later.append((out, source.reshape(-1).view(_BYTE)))
        elif source.nbytes > _STAGED_BYTES:
            self.copy_aside([(out, source.reshape(-1).view(_BYTE))])
        elif source.nbytes > _QUEUED_BYTES:
            self.call("cuMemcpyHtoD", out.address, source.ctypes.data, source.nbytes)
        elif source.size:
            self.send(source.copy(), out.address)  # The user's memory might be pinned.
        return out if out.shape == np.shape(array) else out.viewed(lambda layout: np.broadcast_to(layout, array.shape))

    def send(self, pageable: NDArray[Any], address: int) -> None:
        """Queue a copy behind the kernels. The driver has read memory that is not pinned when it returns."""
        self.call("cuMemcpyHtoDAsync", address, address_of(pageable), pageable.nbytes, DEFAULT_STREAM)

    def copy_aside(self, copies: Copies) -> None:
        """Copy through pinned memory on a stream of its own, beside the kernels, and wait for it."""
        with self._copying:
            self._copier = self._copier or _Copier(self)
            self._copier.copy(copies)


class _Copier:
    """Two pinned buffers: one is filled while the other is on its way."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, (self._stream,) = gpu, gpu.call("cuStreamCreate", _NON_BLOCKING)
        self._buffers = [int(gpu.call("cuMemHostAlloc", _STAGED_BYTES, 0)[0]) for _ in range(2)]
        self._sent = [gpu.call("cuEventCreate", _WITHOUT_TIMING)[0] for _ in range(2)]

    def copy(self, copies: Copies) -> None:
        call = self._gpu.call
        self._gpu.order(self._stream)  # Kernels that were started earlier may still read the targets' last contents.
        pieces = (
            (target.address + start, source[start : start + _STAGED_BYTES])
            for target, source in copies
            for start in range(0, len(source), _STAGED_BYTES)
        )
        for turn, (address, piece) in enumerate(pieces):
            buffer, sent = self._buffers[turn % 2], self._sent[turn % 2]
            call("cuEventSynchronize", sent)
            copy_into(array_at(buffer, piece.shape, _BYTE), piece)
            call("cuMemcpyHtoDAsync", address, buffer, len(piece), self._stream)
            call("cuEventRecord", sent, self._stream)
        call("cuStreamSynchronize", self._stream)
