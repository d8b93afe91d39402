"""Saving and loading, and looking a table over."""

import tempfile
from pathlib import Path

import joblib
import polars as pl

from benchmarks import contestants
from benchmarks.contestants import drain
from benchmarks.sweep import inputs
from benchmarks.sweep.data import BATCH, STORED
from benchmarks.sweep.interfaces import NUMBERS, WORDS, through
from benchmarks.sweep.jobs import Job, on_pandas, on_polars

VOCABULARIES = {"a word for each row": lambda rows: inputs.text(rows, inputs.MILLION)}
TABLES = {shape: STORED[shape] for shape in ("mixed table", "500 columns", "200-byte text")}


def saving_and_loading(kind, shapes, **libraries):
    """Each library has three functions: to make its object from a frame, to save that, and to load it."""

    def spelling(make, save, load, loading):
        def prepare(frame):
            folder, made = tempfile.TemporaryDirectory(), make(frame)
            save(made, path := str(Path(folder.name, "saved")))
            return lambda folder=folder: [load(path) if loading else save(made, path)]

        return prepare

    return {
        f"{kind}.{verb}": Job(shapes, {name: spelling(*own, verb == "load") for name, own in libraries.items()})
        for verb in ("save", "load")
    }


def _nt():
    return contestants.numtensor()[0]


def fitted_layer(frame):
    fc = _nt().feature_column
    return _nt().layers.DenseFeatures(fc.indicator_column(fc.categorical_column_with_vocabulary("a"))).adapt(frame)


def fitted_encoder(frame):
    from sklearn.preprocessing import OneHotEncoder

    return OneHotEncoder().fit(frame[["a"]])


def report_by_polars(data):
    histograms = [data[key].hist(bin_count=10) for key in NUMBERS]
    return [data.null_count(), *histograms, *(data[key].value_counts() for key in WORDS)]


JOBS = saving_and_loading(
    "layer",
    VOCABULARIES,
    numtensor=(fitted_layer, lambda layer, path: layer.save(path), lambda path: _nt().layers.DenseFeatures.load(path)),
    joblib=(fitted_encoder, joblib.dump, joblib.load),
)
JOBS |= saving_and_loading(
    "Dataset",
    TABLES,
    numtensor=(
        lambda frame: _nt().data.Dataset.from_tensor_slices(frame),
        lambda rows, path: rows.save(path),
        lambda path: drain(_nt().data.Dataset.load(path).batch(BATCH)),
    ),
    Polars=(pl.from_pandas, pl.DataFrame.write_ipc, lambda path: drain(pl.read_ipc(path).iter_slices(BATCH))),
)
JOBS["layer.report"] = Job(
    inputs.MIXED,
    through(lambda _, layer, frame: lambda: [layer.report(frame)]) | {"Polars": on_polars(report_by_polars)},
)
JOBS["infer_columns"] = Job(
    inputs.MIXED,
    {
        "numtensor": on_pandas(lambda frame: [_nt().feature_column.infer_columns(frame)]),
        "pandas": on_pandas(lambda frame: [frame.isna().sum(), frame.nunique()]),
        "Polars": on_polars(lambda data: [data.null_count(), data.select(pl.all().n_unique())]),
    },
)
