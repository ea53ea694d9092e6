"""Holds the shortcuts that make a hit start sooner. No result depends on them."""
