"""Installs a stored frame as if Dynamo had just traced it."""
