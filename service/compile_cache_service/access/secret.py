"""Makes, recognises, hashes and hides the secrets of tokens."""

import hashlib
import re
import secrets

# The prefix lets secret scanners, and `redact`, recognise a token.
_PREFIX = "cct_"
_TOKEN = re.compile(rf"{_PREFIX}[0-9a-f]{{64}}")
_PART_OF_TOKEN = re.compile(rf"{_PREFIX}[0-9a-f]{{8,}}", re.IGNORECASE)
# Longer than any job's name that happens to start so, such as cct_20261226.
_MOST_OF_TOKEN = re.compile(rf"{_PREFIX}[0-9a-f]{{32}}", re.IGNORECASE)


def new_token() -> str:
    return _PREFIX + secrets.token_hex(32)


def is_token(text: str) -> bool:
    return _TOKEN.fullmatch(text) is not None


def holds_token(text: str) -> bool:
    return _MOST_OF_TOKEN.search(text) is not None


def hash_of(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would add nothing but latency.
    return hashlib.sha256(secret.encode()).hexdigest()


def redact(text: str) -> str:
    """Hides any token in the text. A message may quote input into which one was pasted."""
    return _PART_OF_TOKEN.sub(f"{_PREFIX}[hidden]", text)
