"""Adds events up as they arrive, and reads the sums for the dashboard, cachectl and /metrics."""
