"""Speed and memory beside numtensor's peers. Run `python -m benchmarks`."""
