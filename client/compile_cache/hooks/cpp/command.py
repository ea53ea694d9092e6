"""Finds the commands that would build a C++ kernel, and strips this machine's paths from them."""

import functools
import re
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType

import torch

from compile_cache.errors import Bypass
from compile_cache.keys.key import opaque
from compile_cache.keys.ownership import cell_values
from compile_cache.protocol.parts import Parts

_OWN_INCLUDE = re.compile(r'#\s*include\s*["<](/[^">]*)')


@dataclass(frozen=True)
class BuildPlan:
    name: str  # PyTorch's key for the kernel, which depends on this machine's paths
    binary: Path
    commands: list[str]
    targets: tuple[Path, ...] = ()  # what each command makes


def plan_of(loader: FunctionType) -> BuildPlan:
    """Reads the plan out of the function that CppCodeCache.load_async returns."""
    closure = cell_values(loader)
    _, builders = closure["worker_fn"].args
    return BuildPlan(
        name=closure["key"],
        binary=Path(closure["binary_path"]),
        commands=[builder.get_command_line() for builder in builders],
        targets=tuple(Path(builder.get_target_file_path()) for builder in builders),
    )


def kernel_parts(plan: BuildPlan, sources: list[str]) -> Parts:
    for source in sources:
        if header := _OWN_INCLUDE.search(source):
            raise _outside_file(header[1])
    return {
        "the kernel's source": opaque("\0".join(sources)),
        "the compiler's command line": opaque(repr(portable_commands(plan))),
    }


def portable_commands(plan: BuildPlan) -> list[list[str]]:
    """Returns the commands without local paths, or the compiler, which is keyed by version."""
    generated = f"{plan.binary.parent.parent}/"
    return [
        [
            "<generated>" + "".join(Path(word).suffixes)
            if word.startswith(generated)
            else _portable(word)
            for word in command.split()[1:]
        ]
        for command in plan.commands
    ]


@functools.lru_cache(maxsize=1024)
def _portable(word: str) -> str:
    if word.startswith("/") and Path(word).is_file():
        raise _outside_file(word)
    for name, root in _install_roots():
        word = root.sub(name, word)
    return word


@functools.cache
def _install_roots() -> list[tuple[str, re.Pattern[str]]]:
    python = (
        sysconfig.get_path("include"),
        sysconfig.get_config_var("LIBDIR"),
        sys.prefix,
        sys.base_prefix,
    )
    roots = [
        ("<torch>", str(Path(torch.__file__).parent)),
        *(("<python>", root) for root in python),
    ]
    return [(name, re.compile(re.escape(root) + r"(?=/|$)")) for name, root in roots if root]


def _outside_file(path: str) -> Bypass:
    return Bypass(
        f"the kernel is built with {Path(path).name}, a file that its key cannot see",
        "Nothing: the kernel is built on each machine.",
    )
