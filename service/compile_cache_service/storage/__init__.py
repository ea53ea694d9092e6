"""The storage interfaces (`BlobStore`, `Index`, `EventLog`, `Tables`) and their implementations.

The blob store is the truth, and the index can be rebuilt from it. `factory` opens either SQLite and
a folder, or Redis and S3. The layers above see only a `Backend`.
"""
