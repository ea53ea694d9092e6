"""Holds a process's session and what its lookups use: local copies, prefetch, leases, uploads."""
