"""Dense forms of categorical columns: indicators and embeddings."""

import math
import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from numtensor import kernels
from numtensor.errors import DTypeError, InvalidArgumentError, prefixed
from numtensor.feature_column.base import CategoricalColumn, DenseColumn, DerivedInput, checked_categorical
from numtensor.feature_column.categorical import KeyedColumn
from numtensor.feature_column.lowering import Ids, Lowering
from numtensor.kernels.codes import COMBINERS, MISSING
from numtensor.kernels.memory import FLOAT32, allocate
from numtensor.kernels.program import POSITIONS
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.convert import borrowed_storage, dense, exactly
from numtensor.tensor.storage import Array, gpu_of, to_array


@dataclass(frozen=True, eq=False, repr=False)
class IndicatorColumn(DenseColumn):
    categorical_column: CategoricalColumn

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_indicator"

    @property
    def width(self) -> int:
        return self.categorical_column.num_buckets

    @property
    def counted(self) -> CategoricalColumn:
        return self.categorical_column

    def inputs(self) -> Iterator[str | DerivedInput]:
        return self.categorical_column.inputs()


@dataclass(frozen=True, eq=False, repr=False)
class EmbeddingColumn(DenseColumn):
    categorical_column: CategoricalColumn
    dimension: int
    combiner: str
    initializer: Callable[..., Any] | None
    max_norm: float | None
    trainable: bool
    use_safe_embedding_lookup: bool

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_embedding"

    @property
    def width(self) -> int:
        return self.dimension

    def inputs(self) -> Iterator[str | DerivedInput]:
        return self.categorical_column.inputs()

    def initial_table(self, random: np.random.Generator) -> Array:
        """The initializer's table, or normal values of deviation `1 / sqrt(dimension)`, redrawn beyond two of it."""
        shape = (self.categorical_column.num_buckets, self.dimension)
        table = allocate(shape, FLOAT32, f"The table of {self.name!r}", "Use fewer buckets or dimensions.")
        if self.initializer is not None:
            return self.checked_table(self.initializer(shape, dtype=dtypes.float32))
        values = random.standard_normal(dtype=np.float32, out=table).reshape(-1)
        outliers = np.flatnonzero(np.abs(values) > 2)
        while len(outliers):
            values[outliers] = random.standard_normal(len(outliers), np.float32)
            outliers = outliers[np.abs(values[outliers]) > 2]
        table /= np.float32(math.sqrt(self.dimension))
        return table

    def checked_table(self, value: Any) -> Array:
        """`value` as this column's table. Steps index it without checks."""
        shape = (self.categorical_column.num_buckets, self.dimension)
        try:
            table = to_array(exactly(dense(borrowed_storage(value)), dtypes.float32))
        except InvalidArgumentError as error:
            raise prefixed(error, f"The table of {self.name!r}") from None
        if table.shape != shape:
            raise InvalidArgumentError(f"The table of {self.name!r} must have shape {shape}; got {table.shape}.")
        return table

    def lower_values(self, lowering: Lowering, out: Any, stride: int) -> None:
        ids, variable = lowering.ids(self.categorical_column), lowering.state.tables[self.name]
        gpu = lowering.gpu
        table = (lambda _: variable._data) if gpu_of(variable._data) is gpu else (lambda _: variable._mirror_on(gpu))
        self.check_ids(lowering, ids)
        operands = {**ids.operands(), "table": lowering.late_address(table), "out": out}
        operands |= {"buckets": self.categorical_column.num_buckets, "dimension": self.dimension, "stride": stride}
        if ids.splits == POSITIONS and ids.weights is None and self.max_norm is None:
            zeros = np.zeros(self.dimension, np.float32)
            lowering.add(kernels.output_steps.write_embeddings, writes=True, zeros=zeros, **operands)
            return
        operands |= self.lower_factors(lowering, operands["table"], self.max_norm)
        lowering.add(kernels.output_steps.combine_embeddings, writes=True, **operands)

    def lower_factors(self, lowering: Lowering, table: Any, max_norm: float | None) -> dict[str, Any]:
        """Add the step that weighs each id's vector, and return its buffers. Only `max_norm` needs the `table`."""
        buffers: dict[str, Any] = {name: lowering.buffer() for name in ("starts", "factors", "divisors")}
        lowering.add(
            kernels.output_steps.weigh_embeddings,
            table=table,
            buckets=self.categorical_column.num_buckets,
            dimension=self.dimension,
            combiner=COMBINERS.index(self.combiner),
            keep_negative=not self.use_safe_embedding_lookup,
            max_norm=np.array([math.inf if max_norm is None else max_norm], np.float32),
            **lowering.ids(self.categorical_column).operands(),
            **buffers,
        )
        return buffers

    def check_ids(self, lowering: Lowering, ids: Ids) -> None:
        """Only a vocabulary's `default_value` can be beyond the table, and only a safe lookup skips negative ids."""
        column = self.categorical_column.innermost
        if self.use_safe_embedding_lookup and (getattr(column, "default_value", None) or 0) < column.num_buckets:
            return
        if isinstance(column, KeyedColumn):
            problem = (
                f"which has no row in the table of {self.name!r}. Give its column num_oov_buckets, or a "
                f"default_value from 0 to {column.num_buckets - 1}."
            )
            lowest, explain = (
                MISSING if self.use_safe_embedding_lookup else 0,
                lowering.source(column.input).refusal(problem),
            )
            operands: dict[str, Any] = {"splits": ids.splits, "ids": ids.values, "buckets": column.num_buckets}
            lowering.add(kernels.output_steps.check_ids, explain=explain, lowest=lowest, **operands)


def indicator_column(categorical_column: CategoricalColumn) -> IndicatorColumn:
    """One output column for each id, holding how often it occurs in the row, or the sum of its weights."""
    return IndicatorColumn(checked_categorical(categorical_column, "indicator_column"))


def embedding_column(
    categorical_column: CategoricalColumn,
    dimension: int,
    combiner: str | None = "mean",
    initializer: Callable[..., Any] | None = None,
    ckpt_to_load_from: str | None = None,
    tensor_name_in_ckpt: str | None = None,
    max_norm: float | None = None,
    trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
) -> EmbeddingColumn:
    """A vector for each id, from a table that the layer owns. A row with no id gets zeros.

    Args:
        combiner: How a row's weighted vectors are reduced: "sum"; "mean", divided by the sum of the weights; or
            "sqrtn", divided by the root of the sum of their squares.
        initializer: Called as `initializer(shape, dtype=float32)` for the first table.
        ckpt_to_load_from, tensor_name_in_ckpt: Refused, since only TensorFlow reads its checkpoints.
        max_norm: Longer vectors are scaled down to this length before they are combined.
        trainable: Whether the table is among the layer's `trainable_weights`.
        use_safe_embedding_lookup: Skip unknown values, and for "mean" and "sqrtn" weights that are not positive.
            If false, an unknown value is an error and every weight counts.
    """
    column = checked_categorical(categorical_column, "embedding_column")
    subject = f"the embedding of {column.name!r}"
    dimension = whole_number(f"The dimension of {subject}", dimension, least=1)
    if combiner not in (None, *COMBINERS):
        raise InvalidArgumentError(f"The combiner of {subject} must be one of {COMBINERS}; got {combiner!r}.")
    if initializer is not None and not callable(initializer):
        raise DTypeError(
            f"The initializer of {subject} must be a function. For a table at hand, use layer.set_weights."
        )
    if ckpt_to_load_from is not None or tensor_name_in_ckpt is not None:
        raise InvalidArgumentError(
            f"Only TensorFlow can read a checkpoint for {subject}. Export the table there with "
            "tf.train.load_variable, and pass it to layer.set_weights."
        )
    if max_norm is not None and not (isinstance(max_norm, numbers.Real) and float(max_norm) >= 0):
        raise InvalidArgumentError(f"The max_norm of {subject} must be a number, at least 0; got {max_norm!r}.")
    safe = bool(use_safe_embedding_lookup)
    return EmbeddingColumn(column, dimension, combiner or "mean", initializer, max_norm, bool(trainable), safe)
