"""Feature columns as a scikit-learn transformer."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from numtensor.errors import InvalidArgumentError
from numtensor.extras import required
from numtensor.feature_column import infer_columns
from numtensor.kernels.gpu.array import on_host
from numtensor.layers import DenseFeatures
from numtensor.tensor.frames import column_names

base, validation = (required(f"sklearn.{name}", "interop.sklearn", "sklearn") for name in ("base", "utils.validation"))


class FeatureColumns(base.TransformerMixin, base.BaseEstimator):  # type: ignore[misc, name-defined]
    """Turns a frame into a float32 matrix. `fit` adapts the learned columns; embedding tables stay as they are drawn.

    The columns of a plain array are named "x0", "x1" and so on. After `fit`, `layer_` is the `DenseFeatures` layer.

    Args:
        feature_columns: A list of columns or a layer; or None, for those that `infer_columns` proposes on each `fit`.
            A layer that is fitted already is used as it is, with its tables.
        sparse_output: Give a SciPy CSR array.
        seed: Fixes the embedding tables that are drawn, unless the layer has a seed of its own.
    """

    def __init__(self, feature_columns: Any = None, *, sparse_output: bool = False, seed: int | None = 0) -> None:
        self.feature_columns, self.sparse_output, self.seed = feature_columns, sparse_output, seed

    def _table(self, X: Any, reset: bool) -> Any:
        names = list(X) if isinstance(X, Mapping) else column_names(X)
        if names is not None and all(isinstance(name, str) for name in names):
            if reset:
                self.feature_names_in_, self.n_features_in_ = np.array(names, object), len(names)
            return X
        dtype = object if isinstance(X, list | tuple) else None  # NumPy would make text of the numbers beside text.
        array = validation.validate_data(self, X, reset=reset, dtype=dtype, ensure_all_finite=False)
        return dict(zip(self._input_names(), array.T, strict=True))

    def _input_names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{place}" for place in range(self.n_features_in_)]))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Adapt a copy of the columns to `X`. Labels are not used."""
        table = self._table(X, reset=True)
        given = infer_columns(table) if self.feature_columns is None else copy.deepcopy(self.feature_columns)
        if self.feature_columns is None and not given:
            raise InvalidArgumentError(f"No column of X suits as a feature. Give feature_columns. {given}")
        layer = given if isinstance(given, DenseFeatures) else DenseFeatures(given, seed=self.seed)
        layer.seed = self.seed if layer.seed is None else layer.seed
        self.layer_ = layer if layer is given and layer.is_fitted else layer.adapt(table, progress=False)
        return self

    def transform(self, X: Any) -> Any:
        """The features. Columns of a frame are found by name."""
        validation.check_is_fitted(self)
        table = self._table(X, reset=False)
        return self.layer_.sparse(table) if self.sparse_output else on_host(self.layer_(table)._data)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The name of each output column."""
        validation.check_is_fitted(self)
        if input_features is not None and len(input_features) != self.n_features_in_:
            raise InvalidArgumentError(f"input_features should have length equal to {self.n_features_in_}.")
        if input_features is not None and list(input_features) != list(
            getattr(self, "feature_names_in_", input_features)
        ):
            raise InvalidArgumentError("input_features is not equal to feature_names_in_.")
        return np.array(self.layer_.feature_names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
