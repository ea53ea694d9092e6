"""Explains why a lookup did not hit, by comparing its key with those that are stored."""
