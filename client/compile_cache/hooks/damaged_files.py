"""Mends the files in Inductor's folder that a crash or a full disk has damaged.

In torch 2.11 to 2.16, `codecache.write` trusts any file that has the right hash for its name, and
`CacheBase.get_local_cache` raises on a file that is not JSON.
"""

from pathlib import Path
from types import ModuleType
from typing import Any

from compile_cache.core.local import write_atomically
from compile_cache.hooks import layers, patching


def install(module: ModuleType) -> None:
    patching.wrap(module, "write", _write)
    patching.wrap(module.CacheBase, "get_local_cache", _get_local_cache)


def mend(path: str | Path, content: str | bytes) -> None:
    """Rewrites the file if its content is wrong. An absent file is left for PyTorch to write."""
    wanted = content.encode() if isinstance(content, str) else content
    try:
        is_intact = Path(path).read_bytes().strip() == wanted.strip()
    except FileNotFoundError:
        return
    if not is_intact:
        write_atomically(Path(path), wanted)


def mend_code_of(compiled_graph: Any) -> None:
    from torch._inductor.codecache import get_path

    mend(get_path(compiled_graph.cache_key, "py")[2], compiled_graph.source_code)


def _write(original: patching.Original, content: str | bytes, *args: Any, **kwargs: Any) -> Any:
    name, path = original(content, *args, **kwargs)
    if layers.session_for("files"):
        mend(path, content)
    return name, path


def _get_local_cache(original: patching.Original, self: Any) -> Any:
    try:
        return original(self)
    except ValueError:  # it is not JSON
        return {}
