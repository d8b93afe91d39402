"""The GPU targets, beside PyTorch and CuPy where those are installed: `python -m benchmarks.gpu`."""

import importlib.util
import os
import sys

import numpy as np

import numtensor as nt
from benchmarks import chains, tables
from benchmarks.measuring import best_seconds

ROWS, VALUES, COPIED_BYTES = 1_000_000, 20_000_000, 1 << 30
_CALLS = 10  # Between waits for the GPU, as a training loop would queue them.


def seconds(function):
    def run():
        for _ in range(_CALLS):
            function()
        nt.config.synchronize()

    run()
    return best_seconds(run, 0.5) / _CALLS


def report(name, ratio, target, detail):
    print(f"| {name} | {ratio:.2f}{' (miss)' * (ratio < target)} | {target} | {detail} |", flush=True)


def beside(name, library, ours, make_peer, check):
    if importlib.util.find_spec(library) is None:
        print(f"| {name} | not run | 2 | {library} is not installed |")
        return
    peer = make_peer(importlib.import_module(library))
    check(nt.from_dlpack(peer()))
    theirs = seconds(peer)
    report(name, theirs / ours, 2, f"{ours * 1e3:.3f} ms against {theirs * 1e3:.3f} ms")


def clicks():
    frame, layer = tables.clicks(ROWS), nt.layers.DenseFeatures(tables.clicks_columns(nt.feature_column))
    batch = nt.data.Dataset.from_tensor_slices(frame).to_device("GPU:0").batch(ROWS).get_single_element()
    want = layer(frame.head(1000))
    np.testing.assert_array_equal(layer(batch)[:1000], want)
    ours = seconds(lambda: layer(batch))

    source = (nt.zeros([COPIED_BYTES // 4]).gpu() + 1)._data
    bandwidth = 2 * COPIED_BYTES / seconds(source.copy)
    # Only what must be moved counts: the inputs, each table once, and the output.
    inputs = sum(getattr(column._data, "codes", column._data).nbytes for column in batch.values())
    moved = inputs + sum(table._data.nbytes for table in layer.weights) + 4 * ROWS * want.shape[1]
    detail = f"{moved / ours / 1e9:,.0f} of {bandwidth / 1e9:,.0f} GB/s"
    report("clicks, share of the copy bandwidth", moved / ours / bandwidth, 0.5, detail)

    def by_hand(torch):
        table, parts = tables.fixed_table((tables.CLICK_BUCKETS, tables.CLICK_DIMENSION)), []
        for column in layer.feature_columns:
            if hasattr(column, "categorical_column"):
                ids = nt.layers.DenseFeatures(nt.feature_column.indicator_column(column.categorical_column)).sparse(
                    frame
                )
                parts.append((torch.tensor(table).cuda(), torch.tensor(ids.indices).cuda()))
            else:
                parts.append((torch.tensor(frame[[column.key]].to_numpy()).cuda(), None))
        return lambda: torch.cat([x if ids is None else x.index_select(0, ids) for x, ids in parts], 1)

    beside(
        "clicks, PyTorch from ready ids",
        "torch",
        ours,
        by_hand,
        lambda got: np.testing.assert_array_equal(got[:1000], want),
    )


def fused_math():
    values = np.random.default_rng(6).integers(0, 10_000, VALUES, np.int32)
    with nt.device("GPU:0"):
        function = chains.contestant(values, None, "standardise", "numtensor")()
    ours, want = seconds(function), function()[:1000]

    def in_torch(torch):
        x = torch.tensor(values).cuda()
        return lambda: ((x.to(torch.float32).log1p() - 7.5) / 1.25).clip(-3, 3)

    def in_cupy(cupy):
        x = cupy.asarray(values)
        return lambda: cupy.clip((cupy.log1p(x.astype(cupy.float32)) - 7.5) / 1.25, -3, 3)

    for library, peer in (("torch", in_torch), ("cupy", in_cupy)):
        beside(
            f"fused_math, {library}",
            library,
            ours,
            peer,
            lambda got: np.testing.assert_allclose(got[:1000], want, atol=1e-5),
        )


if __name__ == "__main__":
    if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1" or not nt.config.list_physical_devices("GPU"):
        sys.exit("These benchmarks need a real GPU and the `cuda` extra.")
    print("| Workload | Ratio | Target | |\n|---|---|---|---|")
    clicks()
    fused_math()
