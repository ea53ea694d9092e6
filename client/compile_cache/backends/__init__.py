"""Back ends store the cache's entries. The client knows one only through `base.Backend`."""
