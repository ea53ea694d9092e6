"""What the cache does by itself: eviction, garbage collection and rebuilding the index."""
