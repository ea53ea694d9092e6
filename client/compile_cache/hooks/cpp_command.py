"""What PyTorch would run to build a C++ kernel, and that command as it reads on any machine."""

import inspect
import re
import shlex
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.keys.key import opaque
from compile_cache.protocol.parts import Parts

_OWN_INCLUDE = re.compile(r'^\s*#\s*include\s*["<](/[^">]*)', re.M)


@dataclass(frozen=True)
class BuildPlan:
    # PyTorch's name for the kernel, which holds this machine's paths.
    name: str
    binary: Path
    commands: list[list[str]]


def plan_of(loader: Callable[[], Any]) -> BuildPlan:
    """Reads the plan out of the function that CppCodeCache.load_async returns."""
    closure = inspect.getclosurevars(loader).nonlocals
    _, builders = closure["worker_fn"].args
    return BuildPlan(
        name=closure["key"],
        binary=Path(closure["binary_path"]),
        commands=[shlex.split(builder.get_command_line()) for builder in builders],
    )


def kernel_parts(plan: BuildPlan, sources: list[str]) -> Parts:
    for source in sources:
        if header := _OWN_INCLUDE.search(source):
            raise _outside_file(header[1])
    # The compiler itself is keyed by its version.
    commands = [[_portable(word, plan) for word in command[1:]] for command in plan.commands]
    return {
        "the kernel's source": opaque("\0".join(sources)),
        "the compiler's command line": opaque(repr(commands)),
    }


def _portable(word: str, plan: BuildPlan) -> str:
    if word.startswith(f"{plan.binary.parent.parent}/"):
        return "<generated>" + "".join(Path(word).suffixes)
    if word.startswith("/") and Path(word).is_file():
        raise _outside_file(word)
    for name, root in (
        ("<torch>", str(Path(torch.__file__).parent)),
        ("<python>", sysconfig.get_path("include")),
        ("<python>", sysconfig.get_config_var("LIBDIR")),
        ("<python>", sys.prefix),
        ("<python>", sys.base_prefix),
    ):
        if root:
            word = re.sub(re.escape(root) + r"(?=/|$)", name, word)
    return word


def _outside_file(path: str) -> Bypass:
    return Bypass(
        f"the kernel is built with {Path(path).name}, a file that its key cannot see",
        "Nothing: the kernel is built on each machine.",
    )
