"""The layer that turns a batch of raw columns into one matrix of features."""

import functools
from collections.abc import MutableMapping
from typing import Any, Self

from numtensor.errors import DTypeError
from numtensor.feature_column.summaries import Counts
from numtensor.kernels.gpu.array import on_host
from numtensor.layers import fitting
from numtensor.layers.batches import batches
from numtensor.layers.dense_output import encode_dense
from numtensor.layers.feature_layer import FeatureLayer
from numtensor.layers.labels import classes_of, count_classes
from numtensor.layers.report import Report, report
from numtensor.layers.sparse_output import encode_sparse
from numtensor.tensor.tensor import Tensor


class DenseFeatures(FeatureLayer):
    """Feature columns with their embedding tables. Call it on a batch for a float32 matrix.

    The columns' outputs are joined in the order of their names, as in TensorFlow. A layer can be called from several
    threads and from forked workers, and it pickles. With learned columns, `adapt` it first.

    Args:
        feature_columns: Numeric, bucketized, indicator and embedding columns.
        trainable: Whether the tables are among `trainable_weights`.
        name: The prefix of the tables' names.
        seed: Fixes the default tables. Each depends only on the seed and on its column's name and size.
    """

    _default_name = "dense_features"
    _takes_sequences = False

    def __call__(
        self,
        features: Any,
        cols_to_output_tensors: MutableMapping[Any, Tensor] | None = None,
        training: bool | None = None,
    ) -> Tensor:
        """Encode a batch: a dict of tensors, arrays, Series or lists, a pandas or Polars frame, or an Arrow table.

        Columns are found by name and rows by position. `cols_to_output_tensors` receives each feature column's part of
        the result. No column behaves differently in `training`.
        """
        if cols_to_output_tensors is not None and not isinstance(cols_to_output_tensors, MutableMapping):
            raise DTypeError(
                f"The layer's second argument is a dict to fill; got a {type(cols_to_output_tensors).__name__}. For "
                "(features, labels), use dataset.map(lambda features, labels: (layer(features), labels))."
            )
        out = self._encode(features)
        if cols_to_output_tensors is not None:
            for column, part in zip(self.feature_columns, self.slices.values(), strict=True):
                cols_to_output_tensors[column] = out[:, part]
        return out

    def sparse(self, features: Any) -> Any:
        """The same values as a `scipy.sparse.csr_array`, without ever building the dense matrix."""
        return encode_sparse(self._encoder, features)

    def to_frame(self, features: Any) -> Any:
        """The same values as a pandas DataFrame whose columns are `feature_names`. It keeps a pandas frame's index."""
        import pandas as pd

        index = features.index if isinstance(features, pd.DataFrame) else None
        return pd.DataFrame(on_host(encode_dense(self._encoder, features)), index, self.feature_names, copy=False)

    def adapt(self, data: Any, *, label: str | None = None, update: bool = False, progress: bool | None = None) -> Self:
        """Fit the learned columns in one pass, and return the layer.

        Args:
            data: A frame or a dict of columns, a `Dataset`, batched or not, or any stream of frames. Where there are
                `(features, labels)` pairs with text labels, `classes` is learned too.
            label: The column to learn `classes` from.
            update: Keep what was learned. New words and classes come after the old ones, which keep their ids and their
                embeddings; means and deviations take the new rows in; boundaries and medians stay.
            progress: Whether to show a bar. By default one appears in a terminal or a notebook after a second, if tqdm
                is installed.
        """
        return self._take_in(fitting.summarize(self.feature_columns, data, label, progress), update)

    def _take_in(self, summary: fitting.Summary | None, update: bool) -> Self:
        self._bind(fitting.fitted(self.feature_columns, summary, update), keep_learned=update)
        assert summary is not None
        kept = (self.classes or ()) if update else ()
        self.classes = list(dict.fromkeys([*kept, *classes_of(summary.classes)])) or None
        return self

    def _learn_classes(self, data: Any) -> None:
        counts = (count_classes(labels) for _, labels in batches(data, ()))
        self.classes = classes_of(functools.reduce(Counts.merged, counts, count_classes(None))) or None

    def report(self, data: Any) -> Report:
        """For each input and each cross: the shares that are missing, out of vocabulary and colliding, and a histogram.

        `data` is as for `adapt`. The result prints as text, and shows as HTML in a notebook.
        """
        return report(self._encoder.columns, data)
