"""Watches Dynamo trace a frame, and turns what it read and made into an entry."""
