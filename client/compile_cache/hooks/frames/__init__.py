"""Stores what Dynamo made of a frame, and installs it in another process; see docs/keys.md."""
