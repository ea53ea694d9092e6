"""What operators ask of the cache: listing, pinning, purging and exporting entries."""
