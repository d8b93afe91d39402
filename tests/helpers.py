import os
import subprocess
import sys
import textwrap

import numpy as np

import numtensor as nt
from numtensor import feature_column as fc

AGES = [18, 25, 30, 35, 40, 45, 50, 55, 60, 65]
THAL = ["fixed", "normal", "reversible"]


def counting_table(shape, dtype=None):
    """Embedding weights 1, 2, 3, ... in row order."""
    return np.arange(1, shape[0] * shape[1] + 1, dtype=np.float32).reshape(shape)


def encode(columns, **batch):
    return nt.layers.DenseFeatures(columns)(batch).numpy()


def counts(column, **batch):
    return encode(fc.indicator_column(column), **batch).tolist()


def ids(column, **batch):
    """Each row's ids in ascending order."""
    matrix = nt.layers.DenseFeatures(fc.indicator_column(column)).sparse(batch).tolil()
    return [np.repeat(row, np.int64(times)).tolist() for row, times in zip(matrix.rows, matrix.data, strict=True)]


def heart_layer():
    age = fc.bucketized_column(fc.numeric_column("age"), AGES)
    thal = fc.categorical_column_with_vocabulary_list("thal", THAL)
    cross = fc.indicator_column(fc.crossed_column([age, thal], 1000))
    columns = [fc.numeric_column("chol"), age, fc.indicator_column(thal), fc.embedding_column(thal, 8), cross]
    return nt.layers.DenseFeatures(columns, seed=0)


def start_python(script, **environment):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def output_of(process, timeout=200):
    output, _ = process.communicate(timeout=timeout)
    assert process.returncode == 0
    return output.strip()
