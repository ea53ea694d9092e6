"""Notes where an operator was registered without reading source files, as 2.11 to 2.16 do.

Dynamo's import registers dozens, and each has `inspect` resolve the path of every module.
"""

import sys
from types import ModuleType

from compile_cache.hooks import patching


def install(module: ModuleType) -> None:
    patching.expect(module, "get_source", "stacklevel")
    # A wrapper would add frames, and the level counts them.
    patching.replace(module, "get_source", get_source)


def get_source(stacklevel: int) -> str:
    frame = sys._getframe(stacklevel)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
