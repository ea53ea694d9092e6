"""Reads COMPILE_CACHE_URL as people type it: servers, buckets and paths, with commas between."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from compile_cache.paths import expanded

SEPARATOR = ","
MAX_LOCATIONS = 8
_BUCKETS = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "azure": "az"}
_SCHEMES = "http://, https://, s3://, gs://, az:// or file://, or be a path"


def parse(text: str) -> str:
    """Returns the locations in their one spelling. No message echoes what may be a password."""
    pieces = (piece.strip().strip("'\"").strip() for piece in re.split(r"[,\n]", text))
    found = list(dict.fromkeys(map(_parse_one, filter(None, pieces))))
    if not 0 < len(found) <= MAX_LOCATIONS:
        raise ValueError(f"the URL must name 1 to {MAX_LOCATIONS} places")
    return SEPARATOR.join(found)


def split(url: str) -> list[str]:
    return url.split(SEPARATOR)


def is_server(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def is_path(location: str) -> bool:
    return location.startswith("/")


def _parse_one(text: str) -> str:
    scheme, has_scheme, rest = text.partition("://")
    if not has_scheme:
        if typo := re.match(r"(?i)(https?|s3|gs|az|file)(:/|//)", text):
            raise ValueError(f"the URL must start with {typo[1].lower()}://, with both slashes")
        return _path(text) if _looks_like_a_path(text) else _server(f"http://{text}")
    if (scheme := scheme.lower()) == "file":
        if not (path := re.sub(r"(?i)^localhost(?=/)", "", rest)).startswith(("/", "~", ".")):
            raise ValueError("the URL of a folder needs three slashes, as in file:///mnt/cache")
        return _path(unquote(path))
    if scheme in _BUCKETS:
        return _bucket(_BUCKETS[scheme], rest)
    return _server(text)


def _looks_like_a_path(text: str) -> bool:
    """A bare word has always meant a host, so only a file, or a name with a folder, is a path."""
    if text.startswith(("/", "~", ".")):
        return True
    first, slash, _ = text.partition("/")
    return ":" not in text and (os.path.isdir(first) if slash else os.path.isfile(text))  # noqa: PTH112, PTH113


def _path(text: str) -> str:
    # Links are not followed, since a dead mount would hang the job here.
    path = os.path.normpath(Path(expanded(text)).absolute()) if "\0" not in text else SEPARATOR
    if SEPARATOR in path:
        raise ValueError("the URL names a path with a comma or a null in it")
    return "/" + path.lstrip("/")


def _bucket(scheme: str, rest: str) -> str:
    name, *folders = rest.split("/")
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or {".", ".."} & {*folders}:
        raise ValueError(f"the URL must look like {scheme}://bucket/prefix, with no credentials")
    return "/".join([f"{scheme}://{name.lower()}", *filter(None, folders)])


def _server(text: str) -> str:
    try:
        parts = urlsplit(text)
        port = parts.port
    except ValueError:
        raise ValueError("the URL has a malformed host or port") from None
    if parts.scheme not in ("http", "https"):
        raise ValueError(f"the URL must start with {_SCHEMES}, not with {parts.scheme}://")
    if "@" in parts.netloc:
        raise ValueError("the URL must not hold a password; use COMPILE_CACHE_TOKEN")
    if not parts.hostname or port == 0 or re.search(r"\s", text) or parts.query or parts.fragment:
        raise ValueError("the URL must look like http://host:port, or be a path such as ./cache")
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"
