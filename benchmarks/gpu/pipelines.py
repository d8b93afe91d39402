"""Epochs whose batches end on the GPU, beside the same loops written in PyTorch, and copies each way."""

import collections
from functools import partial

import numpy as np
import torch

import numtensor as nt
from benchmarks import tables
from benchmarks.gpu import layers
from benchmarks.gpu.timing import print_row

ROWS, IMAGES, STREAMED = 1 << 20, 60_000, (1 << 18, 512)
Dataset = nt.data.Dataset


def print_epoch(name, ours, **peers):
    def epoch(make):
        return lambda: collections.deque(make(), 0)

    print_row(name, epoch(ours), {peer: epoch(make) for peer, make in peers.items()}, calls=1)


def shuffled(rows, size):
    return torch.randperm(rows, device="cuda").split(size)


def clicks():
    frame, layer = tables.clicks(ROWS), nt.layers.DenseFeatures(tables.clicks_columns(nt.feature_column))
    ids, numbers = layers.ready_ids(layer, frame)
    table, matrix = layers.in_one_table(layer, ids)
    there = Dataset.from_tensor_slices(frame).to_device("GPU:0").shuffle(ROWS)

    def theirs(lookup, size):
        return (layers.looked_up(lookup, table, matrix[rows], numbers[rows]) for rows in shuffled(ROWS, size))

    for size in (4096, 65_536):
        print_epoch(
            f"clicks in batches of {size:,}, against ready-made ids",
            lambda size=size: map(layer, there.batch(size)),
            **{f"PyTorch, {name}": partial(theirs, lookup, size) for name, lookup in layers.LOOKUPS.items()},
        )
    columns = dict(zip(frame, [*numbers.T.contiguous(), *ids], strict=False))
    print_epoch(
        "39 columns in batches of 4,096",
        lambda: there.batch(4096),
        PyTorch=lambda: ({key: column[r] for key, column in columns.items()} for r in shuffled(ROWS, 4096)),
    )


def images():
    pixels = np.random.default_rng(7).integers(0, 256, (IMAGES, 28, 28), np.uint8)
    ds = Dataset.from_tensor_slices(pixels).to_device("GPU:0").map(lambda x: nt.cast(x, nt.float32) / 255)
    ours, theirs = ds.shuffle(IMAGES).batch(128), torch.tensor(pixels).cuda()
    print_epoch(
        "images, scaled, in batches of 128",
        lambda: ours,
        PyTorch=lambda: (theirs[r] / 255 for r in shuffled(IMAGES, 128)),
    )


def copies():
    values = np.random.default_rng(8).random(STREAMED, np.float32)
    here, theirs = nt.constant(values), torch.from_numpy(values)
    streamed = Dataset.from_tensor_slices(here).batch(1024).prefetch_to_device("GPU:0")
    print_epoch(
        "512 MB streamed in batches of 2 MB",
        lambda: streamed,
        **{
            "PyTorch": lambda: (batch.cuda() for batch in theirs.split(1024)),
            "PyTorch, pinned": lambda: (batch.pin_memory().cuda(non_blocking=True) for batch in theirs.split(1024)),
        },
    )
    print_row("512 MB to the GPU", here.gpu, {"PyTorch": theirs.cuda}, calls=1)
    print_row("512 MB from the GPU", here.gpu().numpy, {"PyTorch": theirs.cuda().cpu}, calls=1)


def compare():
    print("| Epoch or copy | Ratio | numtensor: ms | Fastest peer |\n|---|---|---|---|")
    clicks()
    images()
    copies()
    print()
