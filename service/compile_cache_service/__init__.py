"""The cache's server.

Imports run one way. `api` calls `access` and `reports`, and all three call down towards `cache` and
`storage`. `server` puts the layers together and runs them.
"""
