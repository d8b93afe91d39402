"""How datasets, columns and layers show in a notebook."""

from xml.etree import ElementTree

import pandas as pd
import pytest

import numtensor as nt
from numtensor import feature_column as fc

HOSTILE = "<img src=x onerror=alert(1)>"
FRAME = pd.DataFrame({HOSTILE: ["<b>&", "$x$"], "n": [1.0, 3.0]})
WORDS = fc.categorical_column_with_vocabulary(HOSTILE)
COLUMNS = [fc.indicator_column(WORDS), fc.normalized_column(fc.numeric_column("n"))]


def text_of(value):
    root = ElementTree.fromstring(f"<div>{value._repr_html_()}</div>")
    assert {node.tag for node in root.iter()} <= set("div table caption thead tr th td code span".split())
    return "|".join(root.itertext())


def test_a_layer_shows_its_places_and_what_it_learned():
    layer = nt.layers.DenseFeatures(COLUMNS)
    assert "not fitted yet" in text_of(layer)
    text = text_of(layer.adapt((FRAME, ["<i>", "no"])))
    assert all(part in text for part in [HOSTILE, "0:3", "3:4", "'<b>&'", "mean 2, deviation 1", "['<i>', 'no']"])
    assert HOSTILE in text_of(layer.report(FRAME))


@pytest.mark.parametrize(
    ("column", "shown"),
    [
        (WORDS, "not yet"),
        (fc.categorical_column_with_vocabulary_list(HOSTILE, range(50_000)), "[0, 1, 2, 3, 4, 5, ...]"),
        (fc.crossed_column([HOSTILE, "n"], 1000), "1,000 ids"),
        (fc.derived_column(HOSTILE, lambda n: n, "n"), "<lambda>"),
        (fc.bucketized_column(fc.datetime_column(HOSTILE, "hour"), num_buckets=3), "num_buckets=3"),
        (fc.sequence_categorical_column_with_identity(HOSTILE, 3), "fc.sequence_categorical_column_with_identity("),
        (fc.shared_embeddings([fc.categorical_column_with_hash_bucket(HOSTILE, 9)], 4)[0], "fc.shared_embeddings("),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_column_shows_its_call(column, shown):
    assert HOSTILE in text_of(column) and shown in text_of(column)


def test_a_dataset_shows_its_parts_and_steps_without_running():
    rows = nt.data.Dataset.from_tensor_slices(FRAME)
    assert all(part in text_of(rows.batch(1)) for part in [HOSTILE, "2 elements", "(None,)", "batch("])
    assert "endless" in text_of(rows.repeat()) and "dataset" in text_of(rows.window(2))
    assert "unknown" in text_of(nt.data.Dataset.from_generator(pytest.fail, nt.int32))


def test_a_wide_table_is_cut():
    assert "and 440 more" in text_of(nt.layers.DenseFeatures(fc.numeric_column(f"x{n}") for n in range(500)))
