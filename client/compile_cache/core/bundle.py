"""Packs named files into a blob, which is one msgpack map compressed as one zstd frame."""

import msgspec
import zstandard

from compile_cache.errors import DamagedEntry
from compile_cache.protocol.limits import MAX_BLOB_BYTES

Files = dict[str, bytes]

MAX_UNPACKED_BYTES = 2 * MAX_BLOB_BYTES
# The job waits while a result is compressed. A kernel is small enough for the slow level, which
# matters, as kernels are most of what a fresh machine downloads.
_BINARIES = (".so", ".cubin", ".hsaco")
_KERNEL_BYTES = 256 << 10
_KERNEL_LEVEL, _LEVEL = 19, 9


def pack(files: Files) -> bytes:
    plain = msgspec.msgpack.encode(files)
    is_kernel = len(plain) <= _KERNEL_BYTES and any(name.endswith(_BINARIES) for name in files)
    packed = zstandard.compress(plain, _KERNEL_LEVEL if is_kernel else _LEVEL)
    if len(plain) > MAX_UNPACKED_BYTES or len(packed) > MAX_BLOB_BYTES:
        raise ValueError(f"the result is too large to store ({len(plain):,} bytes)")
    return packed


def unpack(blob: bytes) -> Files:
    try:
        # zstd allocates what the frame declares, and fails if more comes out.
        if not 0 <= zstandard.frame_content_size(blob) <= MAX_UNPACKED_BYTES:
            raise DamagedEntry("the entry would unpack to more than the limit")
        return msgspec.msgpack.decode(zstandard.decompress(blob), type=Files)
    except (zstandard.ZstdError, msgspec.DecodeError) as error:
        raise DamagedEntry(f"the entry cannot be unpacked: {error}") from None
