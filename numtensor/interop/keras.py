"""Feature columns and datasets for Keras 3, on any of its back ends.

Keras takes neither strings nor 64-bit integers, so a batch is prepared on the host: into the fixed features, and the
ids and factors of each embedding. The layer then only looks up and joins.
"""

import base64
import inspect
import io
import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from numtensor import data, layers
from numtensor.data.batched import is_batched, is_endless
from numtensor.errors import InvalidArgumentError
from numtensor.extras import required
from numtensor.feature_column.base import batch_keys
from numtensor.feature_column.features import fetch
from numtensor.kernels.gpu.array import on_host
from numtensor.layers.batches import is_table, split_element
from numtensor.layers.handoff import Handoff, Lookup, as_layer
from numtensor.layers.labels import LabelEncoder
from numtensor.tensor.storage import Array, Ragged, padded

keras = required("keras", "interop.keras (with KERAS_BACKEND=torch or jax)", "keras")

_FIXED, _IDS, _FACTORS = "numtensor_fixed", "numtensor_ids_{}", "numtensor_factors_{}"
_MARK = "vocabularies"
_USUAL_BATCH_SIZE = 32
_BINARY_LOSSES = {"binarycrossentropy", "binaryfocalcrossentropy", "bce"}
_ONE_HOT_LOSSES = {"categoricalcrossentropy", "categoricalfocalcrossentropy", "categoricalhinge"}


def _is_raw(value: Any) -> bool:
    return is_table(value) and not (isinstance(value, Mapping) and (_FIXED in value or _IDS.format(0) in value))


class DenseFeatures(keras.layers.Layer):  # type: ignore[misc, name-defined]
    """A layer whose embedding tables Keras trains. `features` is a `nt.layers.DenseFeatures` or a list of columns.

    In this module's `Sequential` it takes raw data. In any other model, feed it through `dataset` or `prepare`.
    """

    def __init__(self, features: layers.DenseFeatures | Sequence[Any], **options: Any) -> None:
        super().__init__(**options)
        self._given, self._halves, self.tables = as_layer(features), None, []  # type: tuple[Any, Any, list[Any]]
        if self._given.is_fitted:
            self.build(None)

    @property
    def _layer(self) -> layers.DenseFeatures:
        """The given layer until there are tables, and then the snapshot that they belong to."""
        return self._given if self._halves is None else self._halves.layer

    def build(self, input_shape: Any) -> None:
        """Make the tables, from a snapshot of the fitted layer."""
        if self._halves is None:
            self._halves, self._given_encoder = Handoff(self._given), self._given._encoder
            trained = set(map(id, self._layer.trainable_weights))
            for number, table in enumerate(self._layer.weights):
                options = {"name": f"table_{number}", "trainable": id(table) in trained}
                self.tables.append(self.add_weight(tuple(table.shape), "zeros", **options))
                self.tables[-1].assign(table.numpy())

    def prepare(self, batch: Any) -> dict[str, Any]:
        """A raw batch as a dict of float32 and int32 arrays, which `call` takes."""
        self.build(None)
        fixed, bags = self._halves(batch)
        prepared = {} if fixed is None else {_FIXED: on_host(fixed)}
        for number, (factors, ids, splits) in enumerate(bags):
            # Powers of two keep the shapes few, for back ends that compile for each.
            width = 1 << (int(np.diff(splits).max(initial=1)) - 1).bit_length()
            for name, values in ((_IDS, on_host(ids).astype(np.int32)), (_FACTORS, on_host(factors))):
                prepared[name.format(number)] = padded(Ragged(values, splits), np.zeros((), values.dtype), width)  # type: ignore[assignment]
        return prepared

    def dataset(self, dataset: data.Dataset, batch_size: int | None = None) -> PreparedDataset:
        """A `Dataset` of features, `(features, labels)` or `(features, labels, weights)`, for Keras."""
        return PreparedDataset(dataset, self, batch_size)

    def __call__(self, inputs: Any, **options: Any) -> Any:
        return super().__call__(self.prepare(inputs) if _is_raw(inputs) else inputs, **options)

    def call(self, inputs: Any) -> Any:
        """The features of a batch that `prepare` has made."""
        parts = [
            inputs[_FIXED][:, p] if isinstance(p, slice) else self._combined(p, inputs) for p in self._halves.parts
        ]
        return parts[0] if len(parts) == 1 else keras.ops.concatenate(parts, 1)

    def _combined(self, lookup: Lookup, inputs: Any) -> Any:
        ops = keras.ops
        vectors = ops.take(self.tables[lookup.table], inputs[_IDS.format(lookup.bag)], axis=0)
        if lookup.max_norm is not None:
            squares = ops.maximum(ops.sum(vectors * vectors, 2, keepdims=True), max(lookup.max_norm**2, 1e-30))
            vectors = vectors * lookup.max_norm * ops.rsqrt(squares)
        return ops.sum(vectors * inputs[_FACTORS.format(lookup.bag)][:, :, None], 1)

    def save_own_variables(self, store: Any) -> None:
        """The tables, and a mark of the learned vocabularies."""
        super().save_own_variables(store)
        if self._halves is not None:
            store[_MARK] = self._halves.mark

    def load_own_variables(self, store: Any) -> None:
        """Refuse weights of other vocabularies."""
        saved = {name: store[name] for name in store.keys()}  # noqa: SIM118
        mark = saved.pop(_MARK, None)
        # After a refusal Keras tries again with nothing, and shows only that error.
        if self._halves is not None and (mark is not None or (self.tables and not saved)):
            self._halves.check_mark(mark)
        super().load_own_variables(saved)

    def compute_output_shape(self, input_shape: Any) -> tuple[Any, int]:
        """The number of rows, and of features."""
        return next(iter(input_shape.values()))[0], self._halves.width

    def to_layer(self) -> layers.DenseFeatures:
        """A new plain layer with the trained tables, for saving or serving."""
        self.build(None)
        return self._halves.with_tables(self._trained_tables())

    def _trained_tables(self) -> list[Array]:
        return [np.asarray(keras.ops.convert_to_numpy(table), np.float32) for table in self.tables]

    def _copy_back(self) -> None:
        """Unless the given layer was adapted again, and so has other ids."""
        if self._halves is not None and self._given._encoder is self._given_encoder:
            self._given.set_weights(self._trained_tables())
            self._given.classes = self._given.classes or self._layer.classes

    def get_config(self) -> dict[str, Any]:
        """The columns travel as a saved layer without its tables, which Keras saves itself."""
        self._layer._write(file := io.BytesIO(), with_tables=False)
        return {**keras.layers.Layer.get_config(self), "features": base64.b64encode(file.getvalue()).decode()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        layer = layers.DenseFeatures._read(
            io.BytesIO(base64.b64decode(config["features"])), "The model's feature layer"
        )
        return cls(**config | {"features": layer})


class PreparedDataset(keras.utils.PyDataset):  # type: ignore[misc, name-defined]
    """Keras asks for batches by number, and gets the dataset's next one. A length that is unknown is counted once."""

    def __init__(
        self,
        dataset: data.Dataset,
        features: DenseFeatures | None = None,
        batch_size: int | None = None,
        encode: Callable[[Any], Array] | None = None,
    ) -> None:
        super().__init__()
        if is_batched(dataset) and batch_size is not None:
            raise InvalidArgumentError("The dataset is batched already. Leave batch_size out.")
        self._dataset = dataset if is_batched(dataset) else dataset.batch(batch_size or _USUAL_BATCH_SIZE)
        count = math.inf if is_endless(self._dataset) else self._dataset._plan.count
        self._count = sum(1 for _ in self._dataset) if count is None else count
        if not self._count:
            raise InvalidArgumentError("The dataset has no elements.")
        self._features, self._labels = features, encode or LabelEncoder(features and features._layer.classes)
        self._batches: Any = iter(())

    @property
    def num_batches(self) -> int | None:
        return None if self._count == math.inf else int(self._count)

    def on_epoch_begin(self) -> None:
        if self._count != math.inf:
            self._batches = iter(())

    def __getitem__(self, index: int) -> Any:
        if (element := next(self._batches, None)) is None:
            self._batches = iter(self._dataset)
            element = next(self._batches)
        return self.converted(element, self._features, self._labels)

    @staticmethod
    def converted(element: Any, features: DenseFeatures | None, encode: Callable[[Any], Array]) -> tuple[Any, ...]:
        """An element of a dataset as Keras takes it."""
        x, *rest = element if isinstance(element, tuple) else (element,)
        arrays = [keras.tree.map_structure(how, part) for how, part in zip((encode, np.asarray), rest, strict=False)]
        return features.prepare(x) if features is not None else keras.tree.map_structure(np.array, x), *arrays


class Sequential(keras.Sequential):  # type: ignore[misc, name-defined]
    """Keras's `Sequential`, whose `fit`, `evaluate` and `predict` also take a `Dataset`, a frame or a dict of columns.

    `fit` adapts a first `DenseFeatures` layer that is not fitted yet, and learns the classes of text labels.
    """

    @property
    def _features(self) -> DenseFeatures | None:
        return self.layers[0] if self.layers and isinstance(self.layers[0], DenseFeatures) else None

    def _prepared(self, x: Any, y: Any, options: dict[str, Any]) -> tuple[Any, Any]:
        if isinstance(x, data.Dataset):
            return PreparedDataset(x, self._features, options.pop("batch_size", None), self._encode_labels()), y
        if self._features is None or not _is_raw(x):
            return x, y
        prepared = self._features.prepare(x)
        if options and not len(next(iter(prepared.values()))):  # A direct call has no options, and takes no rows too.
            raise InvalidArgumentError("The table has no rows, and Keras needs at least one. Skip empty tables.")
        return prepared, None if y is None else self._encode_labels()(y)

    def _encode_labels(self) -> Callable[[Any], Array]:
        encode = LabelEncoder(self._features and self._features._layer.classes)
        loss, units = getattr(self, "loss", None), getattr(self.layers[-1], "units", None) if self.layers else None
        return lambda labels: _suited(encode(labels), encode.classes, loss, units)

    def __call__(self, inputs: Any, *args: Any, **options: Any) -> Any:
        return super().__call__(self._prepared(inputs, None, {})[0], *args, **options)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **options: Any) -> Any:
        """As in Keras. Afterwards the plain layer behind a first `DenseFeatures` has the trained tables."""
        options = _by_name(keras.Model.fit, (x, y), args, options)
        if self._features is not None and (isinstance(x, data.Dataset) or _is_raw(x)):
            split = options.get("validation_split") if options.get("validation_data") is None else None
            _learn(self._features._layer, x, y, split)
        if (held_out := options.get("validation_data")) is not None:
            own = {"batch_size": options.get("validation_batch_size")}
            if isinstance(held_out, data.Dataset):
                options["validation_data"] = self._prepared(held_out, None, own)[0]
            elif isinstance(held_out, tuple | list):
                options["validation_data"] = (*self._prepared(*held_out[:2], own), *held_out[2:])  # type: ignore[call-arg]
        x, y = self._prepared(x, y, options)
        try:
            return super().fit(x, y, **options)
        finally:
            if self._features is not None:
                self._features._copy_back()

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **options: Any) -> Any:
        """As in Keras."""
        options = _by_name(keras.Model.evaluate, (x, y), args, options)
        return super().evaluate(*self._prepared(x, y, options), **options)

    def predict(self, x: Any, *args: Any, **options: Any) -> Any:
        """As in Keras. The labels of a dataset are not read."""
        options = _by_name(keras.Model.predict, (x,), args, options)
        if isinstance(x, data.Dataset) and isinstance(x.element_spec, tuple):
            x = x.map(lambda features, *_: features)
        return super().predict(self._prepared(x, None, options)[0], **options)


def _by_name(method: Any, given: tuple[Any, ...], args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    """The arguments after the `given` ones, by the names that Keras has for them."""
    bound = inspect.signature(method).bind(None, *given, *args, **options).arguments
    return {"batch_size": None} | dict(list(bound.items())[1 + len(given) :][: len(args)]) | options


def _suited(labels: Array, classes: Sequence[Any] | None, loss: Any, units: int | None) -> Array:
    """The labels, if the loss can take them. Some back ends would train on any."""
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    kind, advice = name.lower().replace("_", ""), "Use 'sparse_categorical_crossentropy', with a unit for each class."
    low, high = (0, len(classes) - 1) if classes else (labels.min(initial=0), labels.max(initial=0))
    found = (
        f"the {len(classes)} classes {reprlib.repr(classes)}" if classes else f"the label {low if low < 0 else high}"
    )
    if kind in _BINARY_LOSSES and (low < 0 or high > 1):
        raise InvalidArgumentError(f"The loss {name!r} takes two classes, or labels from 0 to 1; got {found}. {advice}")
    if kind in _ONE_HOT_LOSSES and labels.shape[1:] in ((), (1,)):
        raise InvalidArgumentError(f"The loss {name!r} takes one-hot rows; got {found}. {advice}")
    if kind == "sparsecategoricalcrossentropy" and units is not None and high >= units:
        ignored = loss.get_config().get("ignore_class") if hasattr(loss, "get_config") else None
        if classes or (labels[labels >= units] != ignored).any():
            raise InvalidArgumentError(f"The last layer has {units} unit(s), too few for {found}. Give it {high + 1}.")
    return labels


def _learn(layer: layers.DenseFeatures, x: Any, y: Any, validation_split: float | None) -> None:
    """Columns learn from the training rows only, and classes from all labels."""
    if validation_split and isinstance(x, data.Dataset):
        raise InvalidArgumentError("validation_split takes a frame. Split a Dataset yourself, for validation_data.")
    source = x if y is None else (x, y)
    labels = split_element(x.element_spec)[1] if isinstance(x, data.Dataset) else y
    if not layer.is_fitted:
        chosen = layer.classes
        layer.adapt(_training_rows(layer, x, validation_split) if validation_split else source)
        layer.classes = chosen or layer.classes
    if layer.classes is None and labels is not None and (y is not None or getattr(labels, "dtype", None) == "string"):
        layer._learn_classes(source)


def _training_rows(layer: layers.DenseFeatures, table: Any, validation_split: float) -> data.Dataset:
    """Keras holds the last rows out."""
    rows = data.Dataset.from_tensor_slices({key: fetch(table, key) for key in batch_keys(layer.feature_columns)})
    return rows.take(math.floor(len(rows) * (1.0 - validation_split)))


for _kind in (DenseFeatures, Sequential):
    keras.saving.register_keras_serializable("numtensor")(_kind)
