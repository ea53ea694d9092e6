"""What the cache does, whichever storage it runs on."""
