"""Signs manifests with Ed25519, and says why one is not to be loaded.

A signature covers a statement: a digest of each field. So a server may drop `parts`, or a field
that is newer than itself, and every reader can still check the fields that it acts on.
"""

import base64
import hashlib
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from compile_cache.protocol.entries import Manifest, Signature

ALGORITHM = "ed25519"
# This prefix keeps anything else that the key has signed from passing for a manifest.
_PURPOSE = b"torch-compile-cache manifest 1\0"
_PUBLIC_KEY = re.compile(rf"{ALGORITHM}:([A-Za-z0-9+/]{{43}})=?", re.IGNORECASE)

UNSIGNED = "it is not signed"
UNTRUSTED = "it is signed by a key that is not trusted"
ALTERED = "its signature does not match"


def ed25519() -> ModuleType:
    try:
        from cryptography.hazmat.primitives.asymmetric import ed25519
    except ImportError:
        raise ValueError("signing needs `pip install 'torch-compile-cache[signing]'`") from None
    return ed25519


def format_public_key(key: bytes) -> str:
    return f"{ALGORITHM}:{base64.b64encode(key).decode()}"


def parse_public_keys(text: str) -> tuple[bytes, ...]:
    """Parses keys that are separated by commas, spaces or lines. `#` starts a comment."""
    words = re.findall(r"""[^\s,;"']+""", re.sub(r"#.*", "", text))
    if not words:
        raise ValueError("it holds no key")
    keys = []
    for number, word in enumerate(words, 1):
        # The text is never echoed: it may be a private key, given by mistake.
        if not (match := _PUBLIC_KEY.fullmatch(word)):
            raise ValueError(f"key {number} is not a public key as `cachectl keygen` prints one")
        keys.append(base64.b64decode(match[1] + "="))
    return tuple(keys)


def new_private_key() -> bytes:
    """Returns a new key in the form that `openssl genpkey -algorithm ed25519` writes."""
    key = ed25519().Ed25519PrivateKey.generate()
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    return bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


def read_private_key(path: Path) -> Any:
    key_type = ed25519().Ed25519PrivateKey
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        key = load_pem_private_key(path.read_bytes(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, key_type):
        raise ValueError(f"{path} is not an Ed25519 private key in PEM form, without a password")
    return key


def _digests(manifest: Manifest) -> dict[str, bytes]:
    """Hashes each signed field. Structs are spelt out, since a newer client may extend them."""
    writer = manifest.writer
    fields = {
        "format": manifest.format,
        "kind": manifest.kind,
        "key": manifest.key,
        "variant": manifest.variant,
        "blob": (manifest.blob.digest, manifest.blob.size),
        "needs": [(ref.kind, ref.key) for ref in manifest.needs],
        "dependencies": manifest.dependencies,
        "details": manifest.details,
        "function": manifest.function,
        "compile_seconds": float(manifest.compile_seconds),
        "writer": (writer.job, writer.rank, writer.host, writer.torch_version),
    }
    return {
        name: hashlib.sha256(msgspec.msgpack.encode(value, order="sorted")).digest()
        for name, value in fields.items()
    }


class Keyring:
    """Signs the manifests that this job writes, and checks the signatures of those it reads."""

    def __init__(self, signing_key_file: Path | None, trusted: tuple[bytes, ...]) -> None:
        """Loads the keys. A signer checks too, so that it never signs what others planted."""
        self._private = read_private_key(signing_key_file) if signing_key_file else None
        self._own = self._private.public_key().public_bytes_raw() if self._private else b""
        self._trusted = {
            key: ed25519().Ed25519PublicKey.from_public_bytes(key)
            for key in filter(None, (*trusted, self._own))
        }

    def sign(self, manifest: Manifest) -> Manifest:
        if self._private is None:
            return manifest
        statement = msgspec.msgpack.encode(_digests(manifest))
        value = self._private.sign(_PURPOSE + statement)
        signature = Signature(ALGORITHM, self._own, statement, value)
        return msgspec.structs.replace(manifest, signature=signature)

    def objection_to(self, manifest: Manifest) -> str:
        """Returns why the variant must not be loaded, or "" if it may be."""
        if not self._trusted:
            return ""
        from cryptography.exceptions import InvalidSignature

        if (signature := manifest.signature) is None:
            return UNSIGNED
        if signature.algorithm != ALGORITHM or signature.public_key not in self._trusted:
            return UNTRUSTED
        try:
            key = self._trusted[signature.public_key]
            key.verify(signature.value, _PURPOSE + signature.statement)
            signed = msgspec.msgpack.decode(signature.statement, type=dict[str, bytes])
        except (InvalidSignature, msgspec.DecodeError):
            return ALTERED
        return "" if _digests(manifest).items() <= signed.items() else ALTERED
