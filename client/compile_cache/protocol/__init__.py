"""What the client and the service say to each other; see docs/protocol.md."""
