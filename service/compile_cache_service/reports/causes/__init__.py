"""Ranks the causes of misses by the compile time that they cost."""
