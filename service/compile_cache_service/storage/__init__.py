"""The storage contracts (BlobStore, Index, EventLog) and their implementations."""
