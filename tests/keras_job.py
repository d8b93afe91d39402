"""Run by test_interop.py, in a process where TensorFlow cannot be imported."""
# ruff: noqa: E402

import sys

sys.modules["tensorflow"] = None

import keras
import numpy as np
import pandas as pd
import pytest
from keras.layers import Dense

import numtensor as nt
from numtensor import feature_column as fc
from numtensor.demo import heart_shaped_table
from numtensor.errors import InvalidArgumentError
from numtensor.interop.keras import DenseFeatures, Sequential
from tests.test_interop import OTHER_WORDS, WORDS, adult_columns, read_adult, word_layer
from tests.test_saving import BATCH, every_kind_of_column

Dataset = nt.data.Dataset


def run(folder):
    keras.utils.set_random_seed(0)
    layer = every_kind_of_column()
    np.testing.assert_allclose(keras.ops.convert_to_numpy(DenseFeatures(layer)(BATCH)), layer(BATCH), 1e-5, 1e-6)

    frame = heart_shaped_table(90)
    labels = np.where(frame.thal == "normal", "well", "ill")
    rows = Dataset.from_tensor_slices((frame, labels))
    train, held_out = rows.take(70).shuffle(70, 0).batch(16), rows.skip(70).filter(lambda x, y: x["age"] > 0).batch(16)
    thal = fc.embedding_column(fc.categorical_column_with_vocabulary("thal"), 4)
    for eagerly in (True, False):
        features = DenseFeatures([fc.normalized_column(fc.numeric_column("age")), thal])
        model = Sequential([features, Dense(128, "relu"), Dense(128, "relu"), Dense(1, "sigmoid")])
        model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=["accuracy"], run_eagerly=eagerly)
        history = model.fit(train, validation_data=held_out, epochs=5, verbose=0).history
        assert int(model.optimizer.iterations.numpy()) == 25 and history["val_accuracy"][-1] == 1
    assert model.evaluate(held_out, verbose=0)[1] == model.evaluate(frame, labels, verbose=0)[1] == 1
    predicted = model.predict(rows.batch(7), verbose=0)
    assert ((predicted[:, 0] > 0.5) == (labels == "well")).all()

    model.save(f"{folder}/model.keras")
    loaded = keras.saving.load_model(f"{folder}/model.keras")
    np.testing.assert_allclose(loaded.predict(frame, verbose=0), predicted, atol=1e-5)
    np.testing.assert_allclose(keras.ops.convert_to_numpy(loaded(frame[:1])), predicted[:1], atol=1e-5)
    plain = loaded.layers[0].to_layer()
    np.testing.assert_allclose(plain(frame), keras.ops.convert_to_numpy(features(frame)), atol=1e-6)
    assert plain.classes == ["ill", "well"]

    before, stock = plain.get_weights()[0], keras.Sequential([features := DenseFeatures(plain), Dense(1)])
    stock.compile("sgd", "mse")
    stock.fit(features.dataset(train.repeat()), steps_per_epoch=3, epochs=2, verbose=0)
    assert np.abs(features.to_layer().get_weights()[0] - before).max() > 0
    held_out_rows_are_not_learned()
    a_model_keeps_its_ids(folder)
    labels_suit_the_loss()
    weights_suit_the_vocabulary(folder)
    print("done")


def compiled(layer, loss, units=1):
    model = Sequential([DenseFeatures(layer), Dense(units)])
    model.compile("sgd", loss)
    return model


def held_out_rows_are_not_learned():
    frame, layer = pd.DataFrame({"w": ["a", "b", "a", "late"]}), word_layer()
    model = compiled(layer, "sparse_categorical_crossentropy", 3)
    assert len(model.fit(frame, ["p", "q", "p", "r"], 2, 3, 0, None, 0.25).history["val_loss"]) == 3
    assert layer.feature_columns[0].categorical_column.vocabulary_list == ("a", "b")
    assert layer.classes == ["p", "q", "r"] and model.predict(frame, 32, 0).shape == (4, 3)
    np.testing.assert_array_equal(layer(frame), model.layers[0].to_layer()(frame))
    with pytest.raises(InvalidArgumentError, match="no rows"):
        model.predict(frame[:0])
    with pytest.raises(InvalidArgumentError, match="endless"):
        compiled(word_layer(), "mse").fit(Dataset.from_tensor_slices((frame, [1] * 4)).batch(2).repeat())


def a_model_keeps_its_ids(folder):
    model = compiled(layer := word_layer().adapt(WORDS), "mse")
    other = layer.adapt(OTHER_WORDS)(WORDS)
    model.fit(WORDS, np.arange(3.0), verbose=0)
    model.save(f"{folder}/words.keras")
    loaded = keras.saving.load_model(f"{folder}/words.keras")
    np.testing.assert_allclose(loaded.predict(WORDS, verbose=0), model.predict(WORDS, verbose=0), atol=1e-6)
    np.testing.assert_array_equal(layer(WORDS), other)


def weights_suit_the_vocabulary(folder):
    first, same, other = (Sequential([DenseFeatures(word_layer().adapt(own))]) for own in (WORDS, WORDS, OTHER_WORDS))
    first.layers[0].tables[0].assign(first.layers[0].tables[0] + 1)
    for model in (first, same, other):
        model.predict(WORDS, verbose=0)
    first.save_weights(path := f"{folder}/first.weights.h5")
    same.load_weights(path)
    np.testing.assert_allclose(same.predict(WORDS, verbose=0), first.predict(WORDS, verbose=0))
    with pytest.raises(ValueError, match="other vocabularies"):
        other.load_weights(path)


def labels_suit_the_loss():
    for loss, units, labels, message in [
        ("binary_crossentropy", 1, ["p", "q", "r"], "3 classes.*sparse_categorical"),
        (keras.losses.BinaryCrossentropy(), 1, [0, 1, 2], "label 2"),
        ("categorical_crossentropy", 3, ["p", "q", "r"], "one-hot.*sparse_categorical"),
        ("sparse_categorical_crossentropy", 2, ["p", "q", "r"], "Give it 3"),
    ]:
        for arguments in ((WORDS, labels), (Dataset.from_tensor_slices((WORDS, labels)),)):
            with pytest.raises(InvalidArgumentError, match=message):
                compiled(word_layer(), loss, units).fit(*arguments, verbose=0)


def adult(path):
    keras.utils.set_random_seed(0)
    train, test = read_adult(path)
    model = Sequential([DenseFeatures(adult_columns(train)), Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=["accuracy"])
    model.fit(Dataset.from_tensor_slices((train, train.income)).shuffle(len(train), 0).batch(256), epochs=3, verbose=0)
    print(model.evaluate(test, test.income, verbose=0)[1])
