"""A store in a Google Cloud Storage bucket or an Azure container, through obstore."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from compile_cache.errors import ServerDenial, ServerError
from compile_cache.store_format.records import Stat

# Obstore's threads do not survive a fork, and a call in the child would wait for ever.
_IMPORTED_IN = os.getpid()


class CloudBucket:
    def __init__(self, url: str) -> None:
        if os.getpid() != _IMPORTED_IN:
            raise ServerDenial(f"{url} cannot be reached from a forked process; have it spawned")
        try:
            import obstore.store
        except ImportError:
            raise ServerDenial(f"{url} needs: pip install 'torch-compile-cache[clouds]'") from None
        self._denials = (
            obstore.exceptions.PermissionDeniedError,
            obstore.exceptions.UnauthenticatedError,
        )
        retries: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
        with self._errors():
            self._store: Any = obstore.store.from_url(url, retry_config=retries)

    def get(self, name: str) -> bytes | None:
        with self._errors(), suppress(FileNotFoundError):
            return bytes(self._store.get(name).bytes())
        return None

    def stat(self, name: str) -> Stat | None:
        with self._errors(), suppress(FileNotFoundError):
            found = self._store.head(name)
            return Stat(found["size"], found["last_modified"].timestamp())
        return None

    def put(self, name: str, data: bytes) -> None:
        with self._errors():
            self._store.put(name, data)

    def delete(self, name: str) -> None:
        with self._errors(), suppress(FileNotFoundError):
            self._store.delete(name)

    def names(self, prefix: str, after: str = "") -> Iterator[str]:
        # It lists only whole folders, so a key's variants are picked from its shard.
        with self._errors():
            for page in self._store.list(prefix.rpartition("/")[0], chunk_size=1000):
                found = (item["path"] for item in page)
                yield from (name for name in found if name.startswith(prefix) and name > after)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            kind = ServerDenial if isinstance(error, self._denials) else ServerError
            raise kind(" ".join(str(error).partition("\n\nDebug")[0].split())) from None
