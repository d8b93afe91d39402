"""Layers and a fused function on values that are on the GPU already."""

import cupy
import numpy as np
import torch

import numtensor as nt
from benchmarks import chains, tables
from benchmarks.gpu.timing import assert_alike, print_row, seconds
from numtensor import feature_column as fc

ROWS, VALUES, COPIED_BYTES = 1_000_000, 20_000_000, 1 << 30
# Which of PyTorch's spellings is the fastest depends on the sizes.
LOOKUPS = {
    "index_select": lambda table, ids: table.index_select(0, ids),
    "indexing": lambda table, ids: table[ids],
    "gather": lambda table, ids: table.gather(0, ids.long()[:, None].expand(-1, table.shape[1])),
}


def resident(table):
    return nt.data.Dataset.from_tensor_slices(table).to_device("GPU:0").batch(ROWS).get_single_element()


def ready_ids(layer, frame):
    """For PyTorch: the ids of each embedded column, and the numbers."""
    embedded = [column.categorical_column for column in layer.feature_columns if hasattr(column, "dimension")]
    ids = [nt.layers.DenseFeatures(fc.indicator_column(column)).sparse(frame).indices for column in embedded]
    numbers = frame[[column.key for column in layer.feature_columns[len(embedded) :]]].to_numpy()
    return torch.tensor(np.array(ids)).cuda(), torch.tensor(np.ascontiguousarray(numbers)).cuda()


def in_one_table(layer, ids):
    """PyTorch needs the fewest launches when all tables are one, and the ids a matrix of its rows."""
    firsts = torch.arange(len(ids), device="cuda", dtype=ids.dtype) * tables.CLICK_BUCKETS
    return torch.tensor(np.concatenate(layer.weights)).cuda(), (ids.T + firsts).long().contiguous()


def looked_up(lookup, table, ids, numbers):
    return torch.cat([lookup(table, ids.view(-1)).view(len(ids), -1), numbers], 1)


def clicks():
    frame, layer = tables.clicks(ROWS), nt.layers.DenseFeatures(tables.clicks_columns(fc))
    batch, (ids, numbers) = resident(frame), ready_ids(layer, frame)
    table, matrix = in_one_table(layer, ids)
    each = list(zip(table.split(tables.CLICK_BUCKETS), ids, strict=True))
    peers = {}
    for name, lookup in LOOKUPS.items():
        peers[f"PyTorch, {name} by column"] = lambda f=lookup: torch.cat([*(f(t, i) for t, i in each), numbers], 1)
        peers[f"PyTorch, {name}"] = lambda f=lookup: looked_up(f, table, matrix, numbers)
    for name, peer in peers.items():
        assert_alike(layer(batch), peer(), name)
    print_row("clicks, against ready-made ids", lambda: layer(batch), peers)

    source = (nt.zeros([COPIED_BYTES // 4]).gpu() + 1)._data
    bandwidth = 2 * COPIED_BYTES / seconds(source.copy)
    # Only what must be moved counts: the inputs, each table once, and the output.
    inputs = sum(getattr(column._data, "codes", column._data).nbytes for column in batch.values())
    speed = (inputs + table.nbytes + layer(batch)._data.nbytes) / seconds(lambda: layer(batch))
    return f"clicks moves {speed / 1e9:,.0f} GB/s, {speed / bandwidth:.0%} of a copy's {bandwidth / 1e9:,.0f} GB/s."


def census():
    frame, layer = tables.census(ROWS), nt.layers.DenseFeatures(tables.census_columns(fc))
    batch, words = resident(frame), tables.census_vocabularies()
    firsts = np.cumsum([6, *map(len, words.values())])
    codes = np.stack([np.searchsorted(words[key], frame[key].to_numpy(str)) for key in words], 1)
    places, numbers = torch.tensor(codes + firsts[:-1]).cuda(), torch.tensor(frame.iloc[:, :6].to_numpy()).cuda()

    def peer():
        out = torch.zeros(ROWS, firsts[-1], device="cuda")
        out[:, :6] = numbers
        return out.scatter_(1, places, 1.0)

    assert_alike(layer(batch), peer(), "census")
    print_row("census, against ready-made ids", lambda: layer(batch), {"PyTorch": peer})


def baskets():
    (items, splits), layer = tables.baskets(ROWS // 5), nt.layers.DenseFeatures(tables.basket_columns(fc))
    batch = {"items": nt.RaggedTensor.from_row_splits(items, splits).gpu()}
    arguments = [torch.tensor(array).cuda() for array in (items, layer.weights[0].numpy(), splits[:-1])]

    def peer():
        return torch.nn.functional.embedding_bag(*arguments)

    assert_alike(layer(batch), peer(), "baskets")
    print_row("baskets", lambda: layer(batch), {"PyTorch": peer})


def fused_math():
    values = np.random.default_rng(6).integers(0, 10_000, VALUES, np.int32)
    with nt.device("GPU:0"):
        ours = chains.contestant(values, None, "standardise", "numtensor")()
    x, y = torch.tensor(values).cuda(), cupy.asarray(values)
    peers = {
        "PyTorch": lambda: ((x.to(torch.float32).log1p() - 7.5) / 1.25).clip(-3, 3),
        "CuPy": lambda: cupy.clip((cupy.log1p(y.astype(cupy.float32)) - 7.5) / 1.25, -3, 3),
    }
    for name, peer in peers.items():
        assert_alike(ours(), peer(), name)
    print_row("fused_math", ours, peers)


def compare():
    print("| Call | Ratio | numtensor: ms | Fastest peer |\n|---|---|---|---|")
    remark = clicks()
    census()
    baskets()
    fused_math()
    print(f"\n{remark}\n")
