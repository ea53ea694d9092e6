"""Makes a Triton kernel's key from Triton's own key, in named parts, and what that leaves out."""

import functools
import sys
from typing import Any

import triton

from compile_cache.errors import Bypass, Unfingerprintable
from compile_cache.hooks import remedies
from compile_cache.hooks.triton import build_id
from compile_cache.hooks.triton import settings as triton_settings
from compile_cache.keys.fingerprint import fingerprint
from compile_cache.keys.key import opaque
from compile_cache.keys.ownership import is_fixed_function
from compile_cache.protocol.parts import Parts

# Under these knobs, listed with their variables, a compile must really run.
_FORCING_KNOBS = {
    "always_compile": "TRITON_ALWAYS_COMPILE",
    "dump_ir": "TRITON_KERNEL_DUMP",
    "use_ir_loc": "USE_IR_LOC",
}
_MAKERS = {"cuda": "nvidia", "hip": "amd"}


def build_parts() -> Parts:
    return {"the Triton version": triton.__version__, "the Triton build": build_id.of_triton()}


def target_parts(target: Any) -> Parts:
    """Describes the GPU target, with the tools and settings that build kernels for it."""
    parts = {"the GPU architecture": f"{target.backend} {target.arch}"}
    if target.backend == "cuda":
        parts |= triton_settings.assembler_parts(target.arch)
    return parts | triton_settings.parts(_MAKERS.get(target.backend, target.backend))


def refresh_assembler(backend: Any) -> None:
    """Makes Triton's key follow the ptxas in use, which Inductor may switch midway.

    Triton 3.6 to 3.9 memoise the version of the first ptxas that they saw.
    """
    module = sys.modules[type(backend).__module__]
    if hasattr(module, "get_ptxas"):
        ptxas = module.get_ptxas(backend.target.arch).path
        _forget(module.get_ptxas_version, type(backend).hash, ptxas=ptxas)


@functools.lru_cache(maxsize=1)
def _forget(*memos: Any, ptxas: str) -> None:
    """Clears Triton's memoised hashes whenever `ptxas` is not what it was last time."""
    for remembered in memos:
        if hasattr(remembered, "cache_clear"):
            remembered.cache_clear()


def check_compiler_is_stock(options: Any) -> None:
    for knob, variable in _FORCING_KNOBS.items():
        if getattr(triton.knobs.compilation, knob, False):
            raise Bypass(f"{variable} asks for a real compile", f"Unset {variable}.")
    if getattr(options, "ir_override", None):
        raise Bypass("the kernel's IR is replaced from a file", "Remove its ir_override option.")
    triton_settings.check_is_stock()


def kernel_parts(source: Any, backend: Any, options: Any, own_key: str) -> Parts:
    parts = build_parts() | target_parts(backend.target)
    parts["the GPU assembler"] = opaque(backend.hash())
    parts["the kernel"] = f"{source.name}.{source.ext}"
    if function := getattr(source, "fn", None):  # else it is a file of IR, all in Triton's key
        parts |= code_parts(function)
        parts |= {f"the type of {name}": str(kind) for name, kind in source.signature.items()}
        for path, value in source.constants.items():
            name = ".".join([function.arg_names[path[0]], *map(str, path[1:])])
            parts |= value_part(f"the constant {name}", value)
    for name, value in vars(options).items():
        if type(value) in (bool, int):
            parts[f"the Triton option {name}"] = str(value)
    # Whatever a release adds to its own key is keyed too.
    return parts | {"Triton's own key": opaque(own_key)}


def code_parts(function: Any) -> Parts:
    """Describes the kernel's code. Triton's hash omits `module.NAME` reads and default values."""
    return {
        "the kernel's source or line": opaque(function.cache_key),
        **value_part("what the kernel calls or reads", function),
    }


def value_part(subject: str, value: Any) -> Parts:
    if value is None or type(value) in (bool, int, float):
        return {subject: repr(value)}
    try:
        return {subject: fingerprint(value, _stand_in)}
    except Unfingerprintable as error:
        remedy = "Pass it to the kernel as a plain constexpr argument."
        raise remedies.unkeyable(subject, error, remedy) from None


def _stand_in(value: Any) -> Any:
    if isinstance(value, triton.runtime.jit.JITCallable):
        # Triton's and Inductor's own functions read nothing but what is in their source.
        code = None if is_fixed_function(value.fn) else value.fn
        return value.src, code, getattr(value, "noinline", None)
    if isinstance(value, triton.language.constexpr):
        return "constexpr", value.value
    if isinstance(value, triton.language.dtype):
        return "dtype", repr(value), str(value)
    return NotImplemented
