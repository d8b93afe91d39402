"""A user's function on elements: traced and run on whole blocks where possible, and otherwise element by element."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor import kernels
from numtensor.data.blocks import Block
from numtensor.data.epochs import Chance, Epoch
from numtensor.data.node import Node, Signature
from numtensor.data.traced import Rows, Window
from numtensor.errors import DTypeError, InvalidArgumentError, prefixed
from numtensor.kernels.gpu.array import OPENED
from numtensor.ops.random import global_seed, key_of
from numtensor.tensor import dtypes, nest
from numtensor.tensor.op import Effect
from numtensor.tensor.placement import working_on
from numtensor.tensor.ragged import wrap
from numtensor.tensor.recording import current
from numtensor.tensor.storage import Array, gpu_of
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor
from numtensor.tracing.captures import frozen
from numtensor.tracing.columns import Column, Listed
from numtensor.tracing.graph import execute, replay
from numtensor.tracing.tracer import Trace, UntraceableError, as_result, common_kind, trace
from numtensor.tracing.vectorizing import BlockRun


def call(function: Callable[..., Any], element: Any) -> Any:
    """As in TensorFlow, a plain tuple is unpacked into arguments, and a list that is returned is a tuple."""
    result = function(*element) if type(element) is tuple else function(element)
    return tuple(result) if type(result) is list else result


def tensor_of(data: Any, kind: Abstract) -> Any:
    if type(data) is np.ndarray and type(kind) is Abstract:
        return Tensor(data)
    if isinstance(kind, Window):
        return kind.make(data, kind.inner)
    return wrap(data)


class Draws:
    """The random keys of one pass. They depend on the element's position, and not on the block that it is in."""

    def __init__(self, epoch: Epoch, chance: Chance, seed: int | None, shards: list[Any]) -> None:
        self._key, self._when = key_of(epoch.key(chance), shards), (seed, shards, *epoch.when(chance))
        self.position, self._drawn = 0, 0

    def _base(self, seed: int | None, which: int) -> int:
        return key_of(self._key, which) if seed is None else key_of(seed, which, *self._when)

    def for_block(self, seed: int | None, slot: int, places: Array) -> Array:
        return kernels.sampling.random_bits(np.array([self._base(seed, slot)]), self.position + places).view(np.int64)  # type: ignore[arg-type]

    def go_to(self, position: int) -> None:
        self.position, self._drawn = position, 0

    def __call__(self, seed: int | None) -> int:
        self._drawn += 1
        return key_of(self._base(seed, self._drawn), self.position)


class Stage:
    """`how(function, element)` for elements of the signature `given`.

    `reason` says why it runs element by element, if it does. `output` is None until an eager function has returned.
    """

    def __init__(
        self, function: Callable[..., Any], given: Signature, exact: bool, how: Callable[..., Any] = call
    ) -> None:
        if not callable(function):
            raise DTypeError(f"Expected a function; got {function!r}.")
        self.label = getattr(function, "__name__", type(function).__name__)
        self.given, self._exact, self._how, self._seed = given, exact, how, global_seed()
        self.trace: Trace | None = None
        self.output: Signature | None = None
        self.reason: str | None = None
        self.suspect = False  # Whether tracing failed in a way that may be the function's own fault.
        self.effect, self.draws = Effect.WRITES, True
        try:
            if any(isinstance(kind, Window) and not kind.is_dense for kind in given.kinds):
                raise UntraceableError("takes windows whose elements differ in shape")
            self._adopt(
                trace(lambda symbols: how(function, self._symbolic(symbols)), given.kinds, function, lists=False)
            )
        except UntraceableError as error:
            self.reason, self.suspect = f"it {error}", isinstance(error.__cause__, TypeError | ValueError | LookupError)
        self.function = frozen(function) if self.trace is None or not exact else None

    def _symbolic(self, symbols: list[Any]) -> Any:
        pairs = zip(symbols, self.given.kinds, strict=True)
        return self.given.structure.build(Rows(x, kind.most) if isinstance(kind, Window) else x for x, kind in pairs)

    def _adopt(self, traced: Trace) -> None:
        self.trace, self.output, self.effect = traced, Signature(traced.structure, traced.outputs), traced.graph.effect
        ops = [node.op for graph in traced.graph.walk() for node in graph.nodes]
        self.draws = any(op.effect in (Effect.DRAWS, Effect.WRITES) for op in ops)
        if self.effect is Effect.WRITES:
            self.reason = (
                f"it runs {next(op.name for op in ops if op.effect is Effect.WRITES)}, which must keep its order"
            )

    @property
    def is_pure(self) -> bool:
        return self.effect is Effect.NONE and self._exact

    def absorb(self, first: Stage) -> bool:
        """Become `first` and then this, as one graph, if the two are pure and no check of `first` would be lost."""
        if not (self.is_pure and first.is_pure and self.trace and first.trace):
            return False
        one, two, structure = first.trace.plain, self.trace.plain, self.trace.structure
        straight = isinstance(one.ending, list) and isinstance(two.ending, list)
        if not straight or len(self.trace.graph.needs) < len(self.given.kinds):
            return False
        self._adopt(
            trace(lambda symbols: structure.build(replay(two, replay(one, symbols))), first.given.kinds, None, False)
        )
        self.given, self.label = first.given, f"{first.label} + {self.label}"
        return True

    def run_eagerly(self, function: Callable[..., Any], reason: str) -> None:
        self.trace, self.output, self.function, self.reason = None, None, frozen(function), reason
        self.effect, self.draws = Effect.WRITES, True

    def contents(self) -> Any:
        return self.function if self.trace is None else (self.trace.graph, self.trace.structure)

    def remark(self) -> str:
        if self.reason is not None:
            return f"per element, because {self.reason}"
        return "vectorised" + (
            ", and never ahead of demand, because it reads variables" if self.effect is Effect.READS else ""
        )

    @property
    def is_random(self) -> bool:
        """Whether it is known to draw random numbers."""
        if self.trace is None:
            return "random numbers" in (self.reason or "")
        return any(node.op.effect is Effect.DRAWS for graph in self.trace.graph.walk() for node in graph.nodes)

    def start(self, epoch: Epoch, node: Node) -> Draws | None:
        """The draws of a pass. Shards count their elements alike, so each gets draws of its own."""
        if node.chance is None:
            return None
        return Draws(epoch, node.chance, self._seed, [step.settings() for step in node.steps() if step.name == "shard"])

    def takes(self, block: Block) -> bool:
        """Whether the graph was traced for elements like these."""
        return self.trace is not None and (self._exact or all(map(_fits, block.columns, self.given.kinds, strict=True)))

    def on_block(self, block: Block, draws: Draws | None = None) -> tuple[Block, int]:
        """The results, and the size in bytes of the largest column on the way."""
        assert self.trace is not None
        run = BlockRun(None if draws is None else draws.for_block)
        return Block(run.outputs(self.trace.graph, block.columns, block.count), block.count), run.largest

    def on_element(self, leaves: Sequence[Any], traced: bool, draws: Draws | None) -> Any:
        """The storage of the result's leaves, or the exception."""
        if OPENED and current.scope is None and (gpu := next(filter(None, map(gpu_of, leaves)), None)):
            with working_on(gpu):
                return self.on_element(leaves, traced, draws)
        outer, current.random_keys = current.random_keys, draws
        try:
            if traced and self.trace is not None:
                return execute(self.trace.graph, list(leaves))
            return self._converted(
                self._how(
                    self.function, self.given.structure.build(map(tensor_of, leaves, self.given.kinds, strict=True))
                )
            )
        except Exception as error:
            return error
        finally:
            current.random_keys = outer

    def _converted(self, result: Any) -> list[Any]:
        if type(result) is Tensor and self.output is not None and self.output.structure is nest.LEAF:
            own, kind = result._data, self.output.kinds[0]
            if type(own) is np.ndarray and own.dtype is kind.dtype and not (kind.ragged_rank or kind.sparse):
                return [own]
        structure, leaves = nest.flatten(result)
        if any(hasattr(leaf, "element_spec") for leaf in leaves):
            raise DTypeError(f"{self.label} returned a dataset. To join the datasets that it returns, use flat_map.")
        if self.output is None:
            data = [as_result(leaf)._data for leaf in leaves]
            self.output = Signature(structure, list(map(Abstract.of, data)))
            return data
        try:
            leaves = leaves if structure == self.output.structure else self.output.structure.leaves(result)
            data = [
                as_result(leaf, dtypes.BY_NUMPY[kind.dtype])._data
                for leaf, kind in zip(leaves, self.output.kinds, strict=True)
            ]
            for own, kind in zip(data, self.output.kinds, strict=True):
                if type(own) is not np.ndarray or kind.ragged_rank or kind.sparse:
                    common_kind([kind, Abstract.of(own)])
            return data
        except InvalidArgumentError as error:
            raise prefixed(error, f"A result of {self.label} is unlike its first") from None


def _fits(column: Column, kind: Abstract) -> bool:
    if isinstance(column, Listed):
        return all(map(kind.admits, column.items))
    own = column.shape[1:]
    return kind.shape is None or (
        len(own) == len(kind.shape) and all(n in (None, m) for n, m in zip(kind.shape, own, strict=True))
    )
