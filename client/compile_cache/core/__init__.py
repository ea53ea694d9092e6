"""A process's session, and the way of a lookup: local copies, prefetching, leases and uploads."""
