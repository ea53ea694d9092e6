"""Defines the messages between the client and the service; see docs/protocol.md."""
