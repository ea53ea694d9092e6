"""Thin HTTP routes over the cache."""
