"""Every kernel goes through the real compiler, which needs no GPU. The simulator would hide faults of typing."""

import ast
import json
import sys
from pathlib import Path

import pytest

import numtensor as nt
from tests.helpers import output_of, start_python

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="CUDA's compiler does not run on macOS")
PARTS = 2
# Device strings are dictionaries in the layout with offsets; `cells` writes the output; sparse output is the CPU's.
NEVER_LAUNCHED = set(
    """read_fixed_text read_text_views clear write_one_hot write_embeddings combine_embeddings
    interleave stream_tile append_values""".split()
)


@pytest.fixture(scope="module")
def compiled():
    script = "import runpy, sys; sys.argv[1:] = {}, {}; runpy.run_path({!r})"
    path = str(Path(__file__).with_name("compile_all.py"))
    processes = [start_python(script.format(part, PARTS, path), NUMBA_ENABLE_CUDASIM="0") for part in range(PARTS)]
    return [json.loads(line) for process in processes for line in output_of(process, timeout=600).splitlines()]


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_every_kernel_compiles(compiled, target):
    defined = {
        node.name
        for path in (Path(nt.__file__).parent / "kernels").rglob("*.py")
        for node in ast.parse(path.read_text()).body
        if {"GpuKernel", "Step"} & set(map(ast.unparse, getattr(node, "decorator_list", ())))
    }
    assert {entry["name"] for entry in compiled if entry["target"] == target} == defined - NEVER_LAUNCHED | {"chain"}


def test_kernels_call_nothing_of_the_cpu(compiled):
    """Such a call compiles to PTX, and fails only when that is linked for a device."""
    assert not [(entry["name"], call) for entry in compiled for call in entry["undefined"]]


def test_products_are_rounded_before_sums(compiled):
    plain = [e for e in compiled if e["name"] == "_count_up" or (e["name"], e["arguments"]) == ("chain", 4)]
    assert plain and not any("fma" in entry["math"] for entry in plain)


@pytest.mark.parametrize("name", ["_hash_buckets", "hash_texts", "cross_each", "cross_all"])
def test_hashing_has_no_signed_remainder_or_shift(compiled, name):
    used = {instruction for entry in compiled if entry["name"] == name for instruction in entry["math"]}
    assert {"rem.u64", "shr.u64"} <= used <= {"rem.u32", "rem.u64", "shr.u32", "shr.u64"}
