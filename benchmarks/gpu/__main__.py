"""Time numtensor on a GPU beside PyTorch and CuPy, and print Markdown tables."""

import argparse
import importlib
import os
import sys

import numtensor as nt

TABLES = ["layers", "pipelines", "ops"]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", choices=TABLES, help="print one table")
    only = parser.parse_args().only
    if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1" or not nt.config.list_physical_devices("GPU"):
        sys.exit("These benchmarks need a real GPU, the `cuda` extra, and PyTorch and CuPy for CUDA.")
    for table in [only] if only else TABLES:
        importlib.import_module(f"benchmarks.gpu.{table}").compare()


if __name__ == "__main__":
    main()
