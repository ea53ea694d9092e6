"""Gives Inductor a stand-in where there is no C++ compiler, so that stored kernels can load.

Inductor asks the compiler for its version even to name a binary that it will not build.
"""

import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from compile_cache.core import toolchains
from compile_cache.core.local import write_atomically
from compile_cache.core.session import Session
from compile_cache.hooks import layers, patching, toolchain
from compile_cache.keys.key import opaque
from compile_cache.protocol.entries import Ref

_LANGUAGE = "C++"
# Inductor chooses its flags by the answers to these.
_QUESTIONS = ("--version", "-v", "-dumpfullversion -dumpversion")
_STAND_IN = """#!{python} -IS
import sys
if (answer := {answers!r}.get(" ".join(sys.argv[1:]))) is None:
    sys.exit("This machine has no C++ compiler, and the compile cache lacks this kernel. "
             "`cachectl explain` says why it missed.")
sys.stdout.write(answer)
"""

_stand_ins: dict[str, str] = {}


def install(module: ModuleType) -> None:
    patching.wrap(module, "cpp_compiler_search", _cpp_compiler_search)


def offer(session: Session) -> list[Ref]:
    """Stores what a reader with no compiler needs to know of this one."""
    from torch._inductor.cpp_builder import get_cpp_compiler

    if is_stood_in():
        return []
    parts = toolchain.build_parts()
    return toolchains.offer(session, _LANGUAGE, get_cpp_compiler(), parts, _QUESTIONS)


def is_stood_in() -> bool:
    from torch._inductor.cpp_builder import get_cpp_compiler

    return get_cpp_compiler() in _stand_ins.values()


def _cpp_compiler_search(original: patching.Original, search: Any) -> Any:
    from torch._inductor.exc import InvalidCxxCompiler

    try:
        return _stand_ins.get(repr(search)) or original(search)
    except InvalidCxxCompiler:
        session = layers.session_for("cpp")
        compiler = session and toolchains.borrow(session, _LANGUAGE, toolchain.build_parts())
        if not (session and compiler):
            raise
    script = _STAND_IN.format(python=os.path.realpath(sys.executable), answers=compiler.answers)
    # Inductor also tells GCC from Clang by the program's name.
    path = session.settings.host_folder(opaque(script)) / Path(compiler.program).name
    write_atomically(path, script.encode(), executable=True)
    return _stand_ins.setdefault(repr(search), str(path))
