"""The routes. Each checks the caller's rights, reads the request and calls a lower layer."""
