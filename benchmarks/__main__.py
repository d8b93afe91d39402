"""Time numtensor beside its peers, and print Markdown tables."""

import argparse
import fnmatch

import numpy as np

from benchmarks import eager_ops, pipelines, scaling
from benchmarks.measuring import in_new_process
from benchmarks.workloads import WORKLOADS, measure


def compare(name, with_peers):
    workload = WORKLOADS[name]
    names = list(workload.contestants)[: None if with_peers else 1]
    results = {contestant: in_new_process(measure, name, contestant) for contestant in names}
    ours = results.pop("numtensor")
    for peer, result in results.items():
        if result.digest is not None:
            np.testing.assert_allclose(ours.digest, result.digest, rtol=1e-4, atol=1e-3, err_msg=f"{name}: {peer}")
    ratio = min((result.seconds for result in results.values()), default=np.nan) / ours.seconds
    peers = "; ".join(f"{peer} {result}" for peer, result in sorted(results.items(), key=lambda item: item[1].seconds))
    verdict = f"{ratio:.1f}x" + (" (miss)" if ratio < workload.target else "")
    print(f"| {name} | {verdict} | {workload.target}x | {ours} | {peers} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "patterns",
        nargs="*",
        default=["*"],
        help=f"globs over: {', '.join([*WORKLOADS, *scaling.CHECKS, 'eager_ops', 'transformations'])}",
    )
    parser.add_argument("--no-peers", action="store_true", help="time only numtensor")
    arguments = parser.parse_args()

    def chosen(names):
        return [name for name in names if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.patterns)]

    if names := chosen(WORKLOADS):
        print("| Workload | Ratio | Target | numtensor: ms (build ms, peak MB) | Peers |\n|---|---|---|---|---|")
        for name in names:
            compare(name, not arguments.no_peers)
    if chosen(["eager_ops"]):
        eager_ops.compare()
    if chosen(["transformations"]):
        pipelines.compare()
    if names := chosen(scaling.CHECKS):
        print("\n| Check | Ratio | Limit |\n|---|---|---|")
        for name in names:
            ratio, limit = in_new_process(scaling.CHECKS[name])
            print(f"| {name} | {ratio:.2f}{' (miss)' if ratio > limit else ''} | {limit} |", flush=True)


if __name__ == "__main__":
    main()
