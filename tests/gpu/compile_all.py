"""Run by test_ptx.py, with the simulator off: use each kernel in each family of dtypes, but only compile it.

Prints a line of JSON for each kernel and signature.
"""

import json
import re
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
from numba import cuda

import numtensor as nt
from numtensor import feature_column as fc
from numtensor.kernels import bulk
from numtensor.kernels.broadcasting import Link
from numtensor.kernels.gpu import elementwise, launching, runtime, simulated_driver
from numtensor.ops.elementwise import Elementwise
from numtensor.tensor.op import OPS

FAMILIES = ["bool", "int8", "int32", "int64", "uint64", "float16", "float32", "float64"]
PART, PARTS = map(int, sys.argv[1:])
seen = set()


def compile_only(kernel, gpu, tasks, arguments):
    signature = launching.signature_of(arguments)
    if (kernel, signature) in seen:
        return
    seen.add((kernel, signature))
    for capability in [(8, 0), (9, 0)] if len(seen) % PARTS == PART else []:
        ptx, _ = cuda.compile_ptx(kernel.body, signature, cc=capability)
        found = {
            "target": re.search(r"\.target (\w+)", ptx)[1],
            "undefined": re.findall(r"\.extern \.func[^;]*", ptx),
            "math": sorted(set(re.findall(r"\b(?:(?:rem|shr)\.[su]\d+|fma)", ptx))),
        }
        print(json.dumps({"name": kernel.body.__name__, "arguments": len(signature), **found}), flush=True)


def every_rule(x):
    """All the elementwise ops of a dtype, in one chain that uses each result."""
    links, last = [], 0
    for op in OPS.values():
        if isinstance(op, Elementwise) and x.dtype.kind in op.kinds and op.name not in ("cast", "select"):
            count = getattr(op.numpy, "nin", None) or op.numpy.__code__.co_argcount or 1 + (op.name == "atan2")
            links.append(Link(op.name, (last, 0, 1)[:count], op.result_dtype([x.dtype])))
            links.append(Link("cast", (len(links) + 1,), x.dtype))
            last = len(links) + 1
    links += [Link("cast", (last,), np.dtype(bool)), Link("select", (last + 1, last, 0), x.dtype)]
    elementwise.run_chain(tuple(links), [x[::2, ::2], np.ones((), x.dtype)])


def use_ops():
    ids = nt.constant([0, 0, 0, 0]).gpu()
    for dtype in FAMILIES:
        x = nt.constant(np.zeros((4, 4), dtype)).gpu()
        every_rule(x._data)
        nt.cast(x, "uint8" if "float" in dtype else "float16")
        (nt.reduce_any if dtype == "bool" else nt.reduce_max)(x)
    for dtype in ["int64", "uint64", "float32", "float64"]:
        x = nt.constant(np.zeros((4, 4), dtype)).gpu()
        (
            nt.reduce_sum(x),
            nt.reduce_prod(x),
            x @ x,
            nt.cumsum(x),
            nt.math.cumprod(x),
            nt.argmax(x),
            nt.range(x[0, 0], 3, dtype=dtype),
        )
        nt.ops.reductions.segments("sum", x, ids, 2), nt.ops.reductions.segments("max", x, ids, 2)
    bulk.fold_into("add", nt.zeros([4]).gpu()._data.copy(), ids._data, np.zeros(4))
    for dtype in ["int8", "int64"]:
        nt.gather(nt.zeros([1], dtype).gpu(), nt.cast(ids, dtype))
        rows = nt.data.Dataset.from_tensor_slices(nt.ragged.constant([[1], []], dtype)).to_device("GPU:0")
        list(rows.padded_batch(2))
    nt.function(lambda x: x * x + x)(nt.zeros([2]).gpu())
    nt.where(ids), nt.strings.to_hash_bucket_fast(nt.constant(["a"]).gpu(), 7)
    with nt.device("GPU:0"):
        nt.ops.random.draws(ids._data.astype(np.int64), "bits", (1,), nt.uint64)
        for draw in (nt.random.uniform, nt.random.normal, nt.random.truncated_normal):
            draw([2]), draw([2], dtype="float64")


def use_layers():
    batch = {"text": ["a", "b"], "lists": [[1], [2, 0]], "pairs": [[1, 2], [2, 0]], "weights": [[1.0], [2.0, 3.0]]}
    batch |= {"coded": pd.Categorical(["a", "a"])} | {
        d: np.zeros(2, d) for d in ("int8", "uint64", "float32", "float64")
    }
    lists = fc.categorical_column_with_identity("lists", 3)
    columns = [
        fc.categorical_column_with_vocabulary_list("text", ["a"], default_value=1),
        fc.categorical_column_with_vocabulary_list("pairs", [1]),
        fc.categorical_column_with_hash_bucket("coded", 3),
        fc.weighted_categorical_column(lists, "weights"),
        fc.crossed_column([lists, "text"], 3),
    ]
    numbers = [fc.numeric_column(key) for key in list(batch)[-4:]]
    columns += [fc.categorical_column_with_hash_bucket(number.key, 3) for number in numbers]
    columns += [fc.bucketized_column(number, [0]) for number in numbers]
    embedded = [fc.embedding_column(column, 2) for column in columns]
    layer = nt.layers.DenseFeatures([*numbers, *embedded, fc.indicator_column(lists)])
    learned = fc.indicator_column(fc.categorical_column_with_vocabulary("text"))
    fitted = nt.layers.DenseFeatures([learned, *map(fc.normalized_column, numbers)])
    fitted.adapt(batch).adapt(batch | {"text": ["c", "d"]}, update=True)
    with nt.device("GPU:0"):
        layer(batch), fitted(batch)
        nt.layers.sparse_output.embedding_factors(layer._encoder, batch, "lists_weighted_by_weights_embedding")


with (
    mock.patch("numba.cuda.dispatcher.get_current_device", return_value=SimpleNamespace(compute_capability=(8, 0))),
    mock.patch.multiple(runtime, driver=simulated_driver, cuda=SimpleNamespace(gpus=[None]), SIMULATED=True),
    mock.patch.object(simulated_driver, "_GARBAGE", 0),
    mock.patch.object(runtime.Memory, "__del__", lambda memory: None),  # So that all results are zeros.
    mock.patch.object(launching.GpuKernel, "_launch", compile_only),
):
    use_ops()
    use_layers()
