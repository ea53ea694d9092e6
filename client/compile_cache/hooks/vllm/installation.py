"""Describes this vLLM: its version, its source, its plug-ins and its environment switches."""

import functools
import hashlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from compile_cache.hooks.vllm import plug_ins
from compile_cache.keys import libraries
from compile_cache.keys.key import opaque
from compile_cache.protocol.parts import Parts

# Such a variable or setting says where a replica is, where its files are, or how long it waits.
LABEL = re.compile(
    r"""(.*_)?(root|dir|path|file|url|revision|host|hostname|addr|ips?|port|port_list|seed)
    | (.*_)?timeout\w* | vllm_(cpu_omp_threads_bind|process_name_prefix)""",
    re.VERBOSE | re.IGNORECASE,
)
_MODELS = ("models/", "model_executor/models/")
# vLLM's compiler runs nothing from these. What a model runs is checked as it was traced.
_NOT_THE_COMPILER = ("benchmarks/", "entrypoints/", *_MODELS)


def parts() -> Parts:
    vllm = sys.modules["vllm"]
    found = {"vLLM's version": str(vllm.__version__)}
    for name, value in vllm.envs.compile_factors().items():
        if value is not None and not LABEL.fullmatch(name):
            found[f"${name}"] = str(value) if type(value) is bool else opaque(repr(value))
    for name, package in plug_ins.loaded.items():
        found[f"the vLLM plug-in {name}"] = opaque(libraries.identity_of(package))
    return found


def _root() -> Path:
    return Path(str(sys.modules["vllm"].__file__)).parent


def _files_in(folder: str) -> list[str]:
    root = _root()
    return sorted(path.relative_to(root).as_posix() for path in (root / folder).rglob("*.py"))


def _digest(files: Iterable[str]) -> str:
    root = _root()
    return opaque(
        b"".join(it.encode() + hashlib.sha256((root / it).read_bytes()).digest() for it in files)
    )


@functools.cache
def model_parts() -> Parts:
    return {f"the code in vllm/{folder}": _digest(_files_in(folder)) for folder in _MODELS}


@functools.cache
def compiler_parts() -> Parts:
    folders: dict[str, Any] = {}
    for name in _files_in(""):
        if not name.startswith(_NOT_THE_COMPILER):
            folders.setdefault(name.partition("/")[0], []).append(name)
    return {f"the code in vllm/{name}": _digest(files) for name, files in folders.items()}
