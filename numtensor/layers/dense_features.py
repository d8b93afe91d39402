"""The layer that turns a batch of raw columns into one matrix of features."""

from collections.abc import MutableMapping
from typing import Any

from numtensor.layers.feature_layer import FeatureLayer
from numtensor.layers.sparse_output import encode_sparse
from numtensor.tensor.tensor import Tensor


class DenseFeatures(FeatureLayer):
    """Feature columns with their embedding tables. Call it on a batch for a float32 matrix.

    The columns' outputs are joined in the order of their names, as in TensorFlow. A layer can be called from several
    threads and from forked workers, and it pickles.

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
        out = self._encode(features)
        if cols_to_output_tensors is not None:
            for column, part in zip(self.feature_columns, self.slices.values(), strict=True):
                cols_to_output_tensors[column] = out[:, part]
        return out

    def sparse(self, features: Any) -> Any:
        """The same values as a `scipy.sparse.csr_array`, without ever building the dense matrix."""
        return encode_sparse(self._encoder, features)
