"""Generated inputs, and the feature columns for them in any library with TensorFlow's names."""

import numpy as np
import pandas as pd

AGES = [18, 25, 30, 35, 40, 45, 50, 55, 60, 65]
THAL = ["fixed", "normal", "reversible"]
HEART_NUMBERS = {"age": 78, "trestbps": 200, "chol": 564, "thalach": 202, "slope": 4, "ca": 4}
CLICK_BUCKETS, CLICK_DIMENSION = 20_000, 16
CLICK_CROSSES = [("c0", "c1"), ("c5", "c12"), ("c9", "c20"), ("c18", "c25")]
CENSUS_CATEGORIES = [9, 16, 7, 15, 6, 5, 2, 42]


def fixed_table(shape, dtype=None, **_):
    """The same embedding weights for every contestant."""
    return np.random.default_rng(0).standard_normal(tuple(shape), np.float32)


def heart(rows):
    random = np.random.default_rng(1)
    frame = pd.DataFrame({name: random.integers(0, high, rows) for name, high in HEART_NUMBERS.items()})
    return frame.assign(oldpeak=random.uniform(0, 6, rows), thal=random.choice(np.array(THAL, object), rows))


def heart_columns(fc):
    age = fc.bucketized_column(fc.numeric_column("age"), AGES)
    thal = fc.categorical_column_with_vocabulary_list("thal", THAL)
    columns = [fc.numeric_column(name) for name in [*HEART_NUMBERS, "oldpeak"]]
    columns += [age, fc.indicator_column(thal), fc.embedding_column(thal, 8, initializer=fixed_table)]
    return [*columns, fc.indicator_column(fc.crossed_column([age, thal], 1000))]


def clicks(rows, repeat_words=1):
    """13 numbers, and 26 Zipf-distributed strings of `8 * repeat_words` characters with 10 to 100,000 values."""
    random = np.random.default_rng(2)
    table = {f"n{index}": random.random(rows, np.float32) for index in range(13)}
    for index, distinct in enumerate(np.geomspace(10, 100_000, 26).astype(int)):
        words = np.array([f"{word:08x}" * repeat_words for word in random.integers(0, 2**32, distinct)], object)
        shares = 1 / np.arange(1, distinct + 1) ** 1.05
        table[f"c{index}"] = random.choice(words, rows, p=shares / shares.sum())
    return pd.DataFrame(table)


def clicks_columns(fc):
    ids = [fc.categorical_column_with_hash_bucket(f"c{index}", CLICK_BUCKETS) for index in range(26)]
    ids += [fc.crossed_column(list(keys), CLICK_BUCKETS) for keys in CLICK_CROSSES]
    embeddings = [fc.embedding_column(column, CLICK_DIMENSION, initializer=fixed_table) for column in ids]
    return [fc.numeric_column(f"n{index}") for index in range(13)] + embeddings


def census_vocabularies():
    """Words of 4 to 26 letters, like those of the UCI Adult table."""
    random = np.random.default_rng(3)
    letters = list("abcdefghijklmnopqrstuvwxyz-")
    lengths = [np.clip(random.normal(12, 5, count), 4, 26).astype(int) for count in CENSUS_CATEGORIES]
    return {f"s{i}": sorted("".join(random.choice(letters, n)) for n in sizes) for i, sizes in enumerate(lengths)}


def census(rows):
    random = np.random.default_rng(4)
    table = {f"n{index}": random.integers(0, 100, rows) for index in range(6)}
    table |= {key: random.choice(np.array(words, object), rows) for key, words in census_vocabularies().items()}
    return pd.DataFrame(table)


def census_columns(fc):
    ids = [fc.categorical_column_with_vocabulary_list(key, words) for key, words in census_vocabularies().items()]
    return [fc.numeric_column(f"n{index}") for index in range(6)] + [fc.indicator_column(column) for column in ids]


def baskets(rows):
    """Lists of 1 to 50 item ids."""
    random = np.random.default_rng(5)
    lengths = random.integers(1, 51, rows)
    return random.integers(0, 100_000, lengths.sum()), np.concatenate([[0], lengths.cumsum()])


def basket_columns(fc):
    return [fc.embedding_column(fc.categorical_column_with_identity("items", 100_000), 32, initializer=fixed_table)]
