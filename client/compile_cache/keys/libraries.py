"""Identifies the library that code comes from, and whether the user has vouched for it."""

import functools
import hashlib
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from compile_cache.keys.ownership import is_fixed_module

_CODE_SUFFIXES = (".py", ".so", ".pyd")

_vouched: set[str] = set()
# This maps a package that the client vouches for just now to all that its code can depend on.
_known: ContextVar[Mapping[str, str]] = ContextVar("known", default=types.MappingProxyType({}))


def normalised(name: str) -> str:
    return name.lower().replace("-", "_")


def vouch_for(names: Iterable[str]) -> None:
    """Sets the vouched-for libraries, each by its import name or its distribution name."""
    _vouched.clear()
    _vouched.update(names)
    if _vouched:
        from importlib.metadata import packages_distributions

        for package, distributions in packages_distributions().items():
            if not _vouched.isdisjoint(map(normalised, distributions)):
                _vouched.add(normalised(package))


@contextmanager
def knowing(package: str, identity: str) -> Iterator[None]:
    token = _known.set({package: identity})
    try:
        yield
    finally:
        _known.reset(token)


def is_vouched_for(package: str) -> bool:
    return normalised(package) in _vouched or package in _known.get()


def package_of(value: Any) -> str:
    """Returns the package that defines the value or its class, or "" for a fixed module."""
    kind = type(value)
    if kind is types.FunctionType:
        module = value.__globals__.get("__name__")
    elif issubclass(kind, types.ModuleType):
        module = object.__getattribute__(value, "__dict__").get("__name__")
    else:
        module = (value if issubclass(kind, type) else kind).__module__
    return "" if type(module) is not str or is_fixed_module(module) else module.partition(".")[0]


def _file_of(package: str) -> str:
    return str(getattr(sys.modules.get(package), "__dict__", {}).get("__file__") or "")


def is_library(package: str) -> bool:
    """Tells whether the package is an imported library, and not the job's script."""
    return package in sys.modules and package not in ("__main__", "__mp_main__")


def is_installed(package: str) -> bool:
    return "-packages" in _file_of(package)


def version_of(package: str) -> str:
    return str(getattr(sys.modules.get(package), "__dict__", {}).get("__version__", ""))


def identity_of(package: str) -> str:
    return _known.get().get(package) or _identity_by_files(package)


@functools.cache
def _identity_by_files(package: str) -> str:
    """Returns the library's version and a digest of its code that ignores the install path."""
    digest = hashlib.sha256()
    folders = list(map(Path, getattr(sys.modules.get(package), "__path__", ())))
    files = [
        (str(path.relative_to(folder)), path)
        for folder in folders
        for path in folder.rglob("*")
        if path.suffix in _CODE_SUFFIXES and path.is_file()
    ]
    if not folders and _file_of(package):
        files = [(package, Path(_file_of(package)))]
    for name, path in sorted(files):
        digest.update(ascii(name).encode() + hashlib.sha256(path.read_bytes()).digest())
    return f"{version_of(package)} {digest.hexdigest()}"
