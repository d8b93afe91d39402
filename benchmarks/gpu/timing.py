"""Timing work that a GPU finishes after its call has returned."""

import numpy as np

import numtensor as nt
from benchmarks.measuring import best_seconds

QUEUED_CALLS = 10  # Between waits for the GPU, as a training loop would queue them.


def seconds(function, calls=QUEUED_CALLS):
    def run():
        for _ in range(calls):
            function()
        nt.config.synchronize()

    run()
    return best_seconds(run, 0.05) / calls


def against(ours, peers, calls=QUEUED_CALLS):
    """The fastest peer's time over ours, that peer's name, and our seconds."""
    own = seconds(ours, calls)
    best, name = min((seconds(peer, calls), name) for name, peer in peers.items())
    return best / own, name, own


def print_row(name, ours, peers, calls=QUEUED_CALLS):
    ratio, peer, own = against(ours, peers, calls)
    print(f"| {name} | {ratio:.1f}x{' (miss)' * (ratio < 2)} | {own * 1e3:,.3f} | {peer} |", flush=True)


def assert_alike(ours, theirs, name):
    """Of a tensor and another library's array, by their first and last rows."""
    theirs = nt.from_dlpack(theirs)
    assert ours.shape == theirs.shape, name
    for part in (slice(500), slice(-500, None)) if ours.ndim else [...]:
        np.testing.assert_allclose(ours[part], theirs[part], rtol=2e-3, atol=1e-4, err_msg=name)
