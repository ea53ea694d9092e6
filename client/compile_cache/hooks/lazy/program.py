"""Defines the stored form of an extracted lazy graph."""

import hashlib

import msgspec

from compile_cache.core.bundle import Files

# A later format takes another name.
_FILE = "lazy-v1"


class UnsupportedGraph(Exception):
    """The function does something that replaying its graph would not do."""


class TensorType(msgspec.Struct, frozen=True):
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Constant(msgspec.Struct, frozen=True):
    """Holds a tensor with no dimensions."""

    dtype: str
    data: bytes


class Program(msgspec.Struct, frozen=True):
    lazy_hash: str
    # This TorchScript IR returns each input as it ends up, and then the outputs.
    code: str
    inputs: list[TensorType]
    # Each parameter of the code is the position of an input, or a constant.
    operands: list[int | Constant]
    outputs: list[TensorType]
    returns_tuple: bool

    @property
    def hash(self) -> str:
        """Hashes the whole program. PyTorch's own hash is the same for x * 2.5 and x * 3.5."""
        return hashlib.sha256(msgspec.msgpack.encode(self)).hexdigest()[:32]

    def to_files(self) -> Files:
        return {_FILE: msgspec.msgpack.encode(self)}

    @classmethod
    def from_files(cls, files: Files) -> "Program":
        return msgspec.msgpack.decode(files[_FILE], type=cls)
