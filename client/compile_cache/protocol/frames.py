"""Frames a lookup's answer: each message follows its length, as four big-endian bytes."""

import struct

import msgspec

FRAME_LENGTH = struct.Struct(">I")


def frame(message: msgspec.Struct) -> bytes:
    body = msgspec.msgpack.encode(message)
    return FRAME_LENGTH.pack(len(body)) + body
