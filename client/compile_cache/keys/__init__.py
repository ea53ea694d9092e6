"""Hashes values and code for keys, without importing torch. docs/keys.md says what keys cover."""
