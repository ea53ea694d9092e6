"""Talking to the server, without ever holding the job up."""
