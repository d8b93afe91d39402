"""The main job, end to end: `python -m numtensor.demo [CSV]`."""

import argparse
import sys
import time

import numpy as np
import pandas as pd

import numtensor as nt
from numtensor import feature_column as fc

_BATCH_SIZE = 256
_TIMED_ROWS = 200_000


def heart_shaped_table(rows: int, seed: int = 0) -> pd.DataFrame:
    """Random rows with the columns of the UCI heart-disease table that the demo uses, and some more."""
    random = np.random.default_rng(seed)
    ranges = {"age": (29, 78), "trestbps": (94, 201), "chol": (126, 565), "thalach": (71, 203), "slope": (1, 4)}
    table = {name: random.integers(low, high, rows) for name, (low, high) in {**ranges, "ca": (0, 4)}.items()}
    return pd.DataFrame(table).assign(
        oldpeak=random.uniform(0, 6.2, rows).round(1),
        thal=random.choice(np.array(["fixed", "normal", "reversible"], object), rows, p=[0.06, 0.56, 0.38]),
        target=random.integers(0, 2, rows),
    )


def run(frame: pd.DataFrame) -> None:
    """Encode `frame`, show its first row, and time shuffled batches of it."""
    age = fc.bucketized_column(fc.numeric_column("age"), [18, 25, 30, 35, 40, 45, 50, 55, 60, 65])
    thal = fc.categorical_column_with_vocabulary_list("thal", ["fixed", "normal", "reversible"])
    cross = fc.indicator_column(fc.crossed_column([age, thal], 1000))
    columns = [fc.numeric_column("chol"), age, fc.indicator_column(thal), fc.embedding_column(thal, 8), cross]
    layer = nt.layers.DenseFeatures(columns, seed=0)

    first_row = layer(frame.head(1)).numpy()[0]
    print(f"{len(frame):,} rows become {len(first_row):,} features each. Those of the first row that are not zero:")
    for name, value in zip(layer.feature_names, first_row, strict=True):
        if value:
            print(f"  {name:<32}{value:>10.4g}")

    epochs = -(-_TIMED_ROWS // len(frame))
    batches = nt.data.Dataset.from_tensor_slices(frame).shuffle(len(frame)).repeat(epochs).batch(_BATCH_SIZE)
    layer(next(iter(batches)))  # Kernels compile, or load from disk, on first use.
    start = time.perf_counter()
    for batch in batches:
        layer(batch).numpy()
    speed = epochs * len(frame) / (time.perf_counter() - start)
    print(f"{speed:,.0f} rows per second in shuffled batches of {_BATCH_SIZE}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m numtensor.demo", description="Turn a table into feature batches.")
    parser.add_argument("csv", nargs="?", help="a table with the columns age, chol and thal (default: a generated one)")
    path = parser.parse_args().csv
    try:
        frame = heart_shaped_table(303) if path is None else nt.data.read_csv(path).to_pandas()
        frame = frame.rename(columns=str.lower)
        if frame.empty:
            raise ValueError("It has no rows.")
        run(frame)
    except (nt.errors.OpError, ValueError) as error:
        sys.exit(f"{path}: {error}")


if __name__ == "__main__":
    main()
