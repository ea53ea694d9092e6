"""Back ends store the cache's entries. The client knows one only through `base.Backend`."""

from compile_cache.backends.base import Backend, Count
from compile_cache.backends.http import HttpBackend
from compile_cache.settings import Settings


def open_backend(settings: Settings, count: Count) -> Backend:
    """Returns the back end that the URL names. It sends no request yet."""
    return HttpBackend(settings, count)
