"""Describes graphs, operators and the state of the compiler as key parts; see docs/keys.md."""
