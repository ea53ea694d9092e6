"""Caches what Triton builds. These hooks also run in jobs that have no torch."""
