"""What one server can carry, each figure beside its baseline. See docs/benchmarks.md."""
