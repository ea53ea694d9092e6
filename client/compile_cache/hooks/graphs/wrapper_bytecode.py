"""Stores the bytecode of a graph's Python wrapper, which for a deep model is slow to parse."""

import hashlib
import importlib.util
import marshal
import sys
from types import CodeType, ModuleType
from typing import Any

from compile_cache.core.bundle import Files
from compile_cache.hooks import compiling, patching
from compile_cache.hooks.graphs.graph import InductorGraph

# Python compiles about 3 MB a second, so below this the bytecode is not worth its download.
_MIN_SOURCE_LENGTH = 32 << 10


def install(compile_tasks: ModuleType) -> None:
    if "compile" not in patching.expect(compile_tasks, "_reload_python_module").__code__.co_names:
        raise patching.SeamChanged("_reload_python_module does not call compile")
    patching.wrap_builtin(compile_tasks, "compile", _compile)


def files_for(graph: InductorGraph, source: str) -> Files:
    name = _file_name(source)
    code = graph.bytecode.get(name)
    return {name: marshal.dumps(_moved(code, "<graph>"))} if code else {}


def _compile(original: patching.Original, source: Any, path: str, mode: str, **options: Any) -> Any:
    graph = compiling.innermost(InductorGraph)
    if graph is None or len(source) < _MIN_SOURCE_LENGTH:
        return original(source, path, mode, **options)
    name = _file_name(source)
    if graph.offered and (stored := graph.offered.candidate.files.get(name)):
        return _moved(marshal.loads(stored), path)
    code = graph.bytecode[name] = original(source, path, mode, **options)
    return code


def _file_name(source: str) -> str:
    """Names all that bytecode depends on. Loading may rewrite the source, and -O drops asserts."""
    digest = hashlib.sha256(source.encode()).hexdigest()
    return f"{digest}.{importlib.util.MAGIC_NUMBER.hex()}.{sys.flags.optimize}.bytecode"


def _moved(code: CodeType, path: str) -> CodeType:
    """Returns the code with another file name, so that tracebacks name this machine's file."""
    constants = (_moved(each, path) if type(each) is CodeType else each for each in code.co_consts)
    return code.replace(co_filename=path, co_consts=tuple(constants))
