"""Programs that show the cache at work."""
