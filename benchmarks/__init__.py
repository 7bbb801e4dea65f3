"""Speed and memory targets, measured beside the peers. Run `python -m benchmarks [suite ...]`."""
