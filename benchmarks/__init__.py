"""Benchmarks and long checks. Each has a make target, and none runs in CI."""
