"""The cache's server: `api` calls `cache`, which calls `storage`."""
