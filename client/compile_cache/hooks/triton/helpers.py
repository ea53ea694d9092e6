"""Serves the C extensions that Triton builds as it runs: `cuda_utils` and kernel launchers."""

import ctypes
import inspect
import os
import shutil
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

from compile_cache.core import toolchains
from compile_cache.core.local import write_atomically
from compile_cache.core.lookup import Candidate, Lookup
from compile_cache.core.session import Session
from compile_cache.errors import Bypass
from compile_cache.hooks import cache_switches, collective_timeout, compiling, layers, patching
from compile_cache.hooks.triton import dynamo_disable
from compile_cache.keys.key import opaque
from compile_cache.keys.platform import compiler_name, extension_parts
from compile_cache.protocol.entries import Ref
from compile_cache.protocol.parts import Parts

KIND = "triton_helper"
_BINARY = "helper.so"
# These arguments are paths on this machine. What is found there is keyed instead.
_PLACES = ("src", "srcdir", "library_dirs", "include_dirs")

# This process has used these helpers, so a reader of its graphs is likely to want them too.
used: list[Ref] = []


def install(module: ModuleType) -> None:
    patching.expect(module, "_build", "name", *_PLACES, "libraries")
    dynamo_disable.wrap(module, "platform_key", _platform_key)
    dynamo_disable.wrap(module, "_build", _build)


def _platform_key(original: patching.Original) -> Any:
    """Extends Triton's key, so that hosts and namespaces that share its folder share no binary."""
    if (session := layers.session_for("triton_helper")) is None:
        return original()
    return f"{original()},{extension_parts()},{session.settings.namespace}"


def _build(
    original: patching.Original, name: str, src: str, srcdir: str, *args: Any, **kwargs: Any
) -> Any:
    if (session := layers.session_for("triton_helper")) is None:
        return original(name, src, srcdir, *args, **kwargs)
    lookup = Lookup(session, KIND, name, nested=compiling.is_loading_for(session))

    language = "C"

    def make_parts() -> Parts:
        nonlocal language
        cache_switches.check_builds_are_cached()
        call = inspect.signature(original).bind(name, src, srcdir, *args, **kwargs)
        call.apply_defaults()
        language = call.arguments.get("language", "c").upper()
        return _helper_parts(call.arguments) | {"the C compiler": _compiler_name(session, language)}

    def load(candidate: Candidate) -> str:
        binary = Path(srcdir, name + sysconfig.get_config_var("EXT_SUFFIX"))
        write_atomically(binary, candidate.files[_BINARY], executable=True)
        ctypes.CDLL(str(binary))  # Triton would fail the job on one that does not load
        return str(binary)

    if lookup.set_key(make_parts):
        used.append(lookup.ref)
    return lookup.load_or_build(
        load,
        lambda: original(name, src, srcdir, *args, **kwargs),
        lambda built: {_BINARY: Path(built).read_bytes()},
        lease=collective_timeout.lease_options(),
        needs=lambda: toolchains.offer(session, language, _compiler(language) or "", {}),
    )


def _helper_parts(build: dict[str, Any]) -> Parts:
    import triton

    from compile_cache.hooks.triton import key as triton_key

    if triton.knobs.build.impl:
        raise Bypass("the job builds Triton's helpers in its own way", "Unset knobs.build.impl.")
    package = Path(triton.__file__).resolve().parent
    headers = [Path(folder).resolve() for folder in build["include_dirs"]]
    if not headers or not all(folder.is_relative_to(package) for folder in headers):
        raise Bypass(
            f"{build['name']} is not built from Triton's own headers",
            "Nothing: only Triton's own helpers are cached.",
        )
    options = {name: value for name, value in build.items() if name not in _PLACES}
    return {
        **triton_key.build_parts(),
        **extension_parts(),
        "the helper's source": opaque(Path(build["src"]).read_bytes()),
        "the helper's build options": opaque(repr(options)),
    }


def _compiler(language: str) -> str | None:
    """Finds the compiler that Triton would pick."""
    variable, *usual = ("CC", "gcc", "clang") if language == "C" else ("CXX", "g++", "clang++")
    names = [os.environ[variable]] if variable in os.environ else usual
    return next(filter(None, map(shutil.which, names)), None)


def _compiler_name(session: Session, language: str) -> str:
    if program := _compiler(language):
        return compiler_name(program)
    borrowed = toolchains.borrow(session, language, {})
    return borrowed.name if borrowed else "missing"
