"""Compares the cache with the ones that PyTorch ships. See docs/benchmarks.md."""
