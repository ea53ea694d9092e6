"""Defines the message of `cachectl doctor`'s round trip."""

from msgspec import Struct


class Probe(Struct):
    """`POST /v1/namespaces/NAMESPACE/probe` stores this, reads it back and deletes it."""

    content: bytes
