"""Describes graphs, operators and the state of the compiler as the parts of a key."""
