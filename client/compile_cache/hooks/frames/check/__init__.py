"""Decides whether a stored frame fits the live one."""
