"""Defines how namespaces, kinds, keys and digests are spelt."""

import hashlib
import re
from typing import Annotated

from msgspec import Meta

from compile_cache.protocol.limits import MAX_LABEL_LENGTH, MAX_TEXT_LENGTH

DEFAULT_NAMESPACE = "default"
NAMESPACE_PATTERN = r"\A[a-z0-9][a-z0-9._-]{0,62}\Z"
DIGEST_PATTERN = r"\Asha256-[0-9a-f]{64}\Z"
_NAMESPACE = re.compile(NAMESPACE_PATTERN)

Namespace = Annotated[str, Meta(pattern=NAMESPACE_PATTERN)]
# Kinds are an open set, so that a server accepts the layers of a newer client.
Kind = Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9_]{0,31}\Z")]
KeyId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
VariantId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
Digest = Annotated[str, Meta(pattern=DIGEST_PATTERN)]
Label = Annotated[str, Meta(max_length=MAX_LABEL_LENGTH)]
Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
# The upper bounds also refuse NaN and infinity, and keep sums within 64 bits.
Seconds = Annotated[float, Meta(ge=0, le=1e11)]
Count = Annotated[int, Meta(ge=0, le=1 << 48)]


def digest_of(data: bytes) -> str:
    return f"sha256-{hashlib.sha256(data).hexdigest()}"


def parse_namespace(text: str) -> str:
    """Returns the namespace that a person meant by `text`, or raises ValueError."""
    name = text.strip().lower()
    if not _NAMESPACE.match(name):
        raise ValueError(
            f"the namespace {text!r} must be 1 to 63 letters, digits, dots, dashes or "
            "underscores, starting with a letter or digit"
        )
    return name
