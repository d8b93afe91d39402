"""The record of a primitive operation, and the one way to run it."""

import contextvars
import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor.errors import InvalidArgumentError, OpError
from numtensor.kernels.gpu.array import OPENED, DeviceArray, refuse_on_gpu
from numtensor.tensor.placement import common_device, gathered_on
from numtensor.tensor.ragged import wrap
from numtensor.tensor.recording import current, recorders
from numtensor.tensor.storage import gpu_of
from numtensor.tensor.strings import Strings
from numtensor.tensor.symbol import Abstract, Symbol
from numtensor.tensor.tensor import Stored, Tensor

OPS: dict[str, Op] = {}

# NumPy keeps its error settings in a context variable. Entering a copy of this is far quicker than `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


class Effect(enum.IntEnum):
    NONE = 0
    DRAWS = 1  # Advances the random state.
    READS = 2  # Depends on state, so it must not run early.
    WRITES = 3  # Must run once, in order.


class Devices(enum.Enum):
    """Where an op's inputs may be."""

    ONE = enum.auto()
    CPU = enum.auto()
    ANY = enum.auto()  # The op sees to it itself, as all with an effect do.


class Op:
    """A primitive. Each function takes the op's inputs, and then its attributes by name.

    Args:
        evaluate: Storage in, storage out.
        infer: The `Abstract` result of abstract inputs. In a trace an integer in an attribute may be a tensor.
        batch: `evaluate` for many elements. Every input has one more axis in front, of size 1 if all elements share it.
            Without it, or if it returns NotImplemented, elements are evaluated one by one.
        gradient: Given an input's position, the result's gradient and the result, the gradient of that input.
        per_value: Whether each value of the result depends only on the inputs' values at its place.
    """

    def __init__(
        self,
        name: str,
        evaluate: Callable[..., Any],
        infer: Callable[..., Abstract],
        batch: Callable[..., Any] | None = None,
        gradient: Callable[..., Any] | None = None,
        *,
        per_value: bool = False,
        effect: Effect = Effect.NONE,
        devices: Devices = Devices.ONE,
    ) -> None:
        self.name, self.evaluate, self.infer, self.batch, self.gradient = name, evaluate, infer, batch, gradient
        self.per_value, self.effect, self.devices = per_value, effect, devices
        OPS.setdefault(name, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)

    def __repr__(self) -> str:
        return f"<Op {self.name}>"


def _named(name: str) -> Op:
    return OPS[name]


def apply(op: Op, *inputs: Stored, **attributes: Any) -> Any:
    """Run `op`, or hand it to this thread's tracer, and let this thread's tapes see it."""
    storage = [tensor._data for tensor in inputs]
    if not recorders:
        data = run(op, op.evaluate, storage, attributes)
        return Tensor(data) if type(data) is np.ndarray or type(data) is Strings else wrap(data)
    tracer = current.tracer
    result = wrap(
        run(op, op.evaluate, storage, attributes) if tracer is None else tracer.record(op, storage, attributes)
    )
    for tape in current.tapes:
        tape.record(op, inputs, attributes, result)
    return result


def _are_placed(op: Op, storage: Sequence[Any]) -> bool:
    """A quick yes for plain arrays that are on one device, outside any block."""
    if current.scope is not None:
        return False
    gpu, any_on_host = None, False
    for data in storage:
        if type(data) is DeviceArray and (gpu is None or gpu is data.gpu):
            gpu = data.gpu
        elif type(data) is not np.ndarray:
            return False
        elif data.ndim or not op.per_value:
            any_on_host = True
    return gpu is None or (not any_on_host and op.devices is Devices.ONE)


def _placed(op: Op, storage: Sequence[Any]) -> Sequence[Any]:
    gpu = common_device(op.name, storage)
    if gpu is None or op.devices is Devices.ONE:
        return gathered_on(gpu, storage, op.per_value)
    if any(map(gpu_of, storage)) or not current.scope.lenient:
        refuse_on_gpu(f"This op ({op.name})")
    return storage


def run(op: Op, function: Callable[..., Any], storage: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """Call `op.evaluate` or `op.batch`, with NumPy's warnings off and its errors as ours."""
    if op.effect:  # These may call the user's code, whose errors and context are its own.
        return function(*storage, **attributes)
    try:
        if OPENED and op.devices is not Devices.ANY and not _are_placed(op, storage):
            storage = _placed(op, storage)
        return QUIET.copy().run(function, *storage, **attributes)
    except Exception as error:
        for data in storage:
            if isinstance(data, Symbol):
                data.refuse("uses a traced tensor on another thread")
        if isinstance(error, OpError) or not isinstance(error, ValueError | IndexError | OverflowError):
            raise
        raise InvalidArgumentError(f"{op.name}: {error}") from None
