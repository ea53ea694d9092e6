"""Examines this interpreter's PyTorch for `cachectl doctor`, in a process of its own."""

import importlib
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from compile_cache import hooks
from compile_cache.errors import Bypass
from compile_cache.findings import Finding, failed, ok, skipped, warning
from compile_cache.hooks import registry

_OTHER_RELEASE = "Upgrade torch-compile-cache, or use torch 2.11 to 2.16 with its own Triton."
_NO_COMPILE_VARIABLES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")


def main(report: str, active_at_start: bool) -> None:
    """Writes each check's result at once, so that those before a crash are kept."""
    with Path(report).open("wb", buffering=0) as file:
        for finding in _examine(active_at_start):
            file.write(msgspec.json.encode(finding) + b"\n")


def _examine(active_at_start: bool) -> Iterator[Finding]:
    has_triton = bool(importlib.util.find_spec("triton"))
    try:
        import torch
    except Exception as error:
        yield failed(
            "torch",
            f"{sys.executable} cannot import torch: {error}",
            "Run doctor in the job's environment, or name the job's interpreter with --python.",
        )
        return
    yield _activation(active_at_start)
    hooks.install()
    _import_hooked_modules()
    yield _torch_seams(str(torch.__version__))
    yield _triton_seams(has_triton, torch.cuda.is_available())
    yield from _compilers(has_triton, torch.cuda.is_available())
    found = list(_switches(has_triton))
    yield from found or [ok("switches", "no PyTorch setting disables caching")]


def _activation(active_at_start: bool) -> Finding:
    if active_at_start:
        return ok("hook", f"active from the start of {sys.executable}")
    fix = "Install the package with a plain `pip install` into this interpreter."
    if hooks.install.cache_info().currsize:
        detail = "active only from `import torch`, so Triton used before that is not cached"
        return warning("hook", detail, fix)
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        fix += " Or unset TORCH_DEVICE_BACKEND_AUTOLOAD."
    return failed(
        "hook", f"not active in {sys.executable}", f"{fix} Or call compile_cache.enable()."
    )


def _import_hooked_modules() -> None:
    for name, hook in registry.HOOKS.items():
        if name.startswith("vllm."):
            continue  # Importing vLLM takes many seconds, and most jobs do not have it.
        try:
            for module in hook.modules:
                importlib.import_module(module)
        except Exception as error:
            registry.broken.setdefault(name, error)


def _is_tritons(hook: str) -> bool:
    return any(module.startswith("triton.") for module in registry.HOOKS[hook].modules)


def _changed(check: str, subject: str, broken: list[str]) -> Finding:
    causes = "; ".join(dict.fromkeys(str(registry.broken[hook]) for hook in broken))
    if off := dict.fromkeys(layer for hook in broken for layer in registry.layers_needing(hook)):
        detail = f"{subject} has changed ({causes}), so these layers are off: {', '.join(off)}"
        return failed(check, detail, _OTHER_RELEASE)
    detail = f"{subject} has every layer, but a hook that only helps does not fit ({causes})"
    return warning(check, detail, "To have its help, upgrade torch or torch-compile-cache.")


def _torch_seams(version: str) -> Finding:
    if broken := [hook for hook in registry.broken if not _is_tritons(hook)]:
        return _changed("torch", f"torch {version}", broken)
    from compile_cache.hooks import compat

    detail = f"torch {version} has everything that the client hooks into"
    if (release := compat.unaudited_release()) is None:
        return ok("torch", detail)
    fix = (
        "Run a job once with COMPILE_CACHE_FRAMES=on and COMPILE_CACHE_MODE=verify, which checks "
        "each hit, and then keep frames on."
    )
    return warning("torch", f"{detail}, but {release} is untested, so frames are off", fix)


def _triton_seams(has_triton: bool, has_gpu: bool) -> Finding:
    if not has_triton:
        if has_gpu:
            fix = "Install the Triton that this torch requires."
            return failed("triton", "there is a GPU, but no Triton to compile for it", fix)
        return skipped("triton", "not installed, and there is no GPU")
    subject = f"Triton {getattr(sys.modules.get('triton'), '__version__', '(not importable)')}"
    if broken := [hook for hook in registry.broken if _is_tritons(hook)]:
        return _changed("triton", subject, broken)
    return ok("triton", f"{subject} has everything that the client hooks into")


def _compilers(has_triton: bool, has_gpu: bool) -> Iterator[Finding]:
    from torch._inductor.cpp_builder import get_cpp_compiler
    from torch._inductor.exc import InvalidCxxCompiler

    if has_triton and has_gpu and not any(map(shutil.which, _c_compilers())):
        detail = "Triton finds no C compiler, so a job runs only if the cache holds its helpers"
        yield warning("compiler", detail, "Install gcc, or name one in CC.")
    # Graphs on a GPU seldom hold C++.
    fault = warning if has_gpu else failed
    try:
        compiler = get_cpp_compiler()
    except (InvalidCxxCompiler, OSError):
        detail = "Inductor finds no C++ compiler, so a job runs only if the cache holds its kernels"
        yield warning("compiler", detail, "Install g++, or name another compiler in CXX.")
        return
    tried = subprocess.run(
        [compiler, "-fsyntax-only", "-xc++", f"-I{sysconfig.get_path('include')}", "-"],
        input="#include <Python.h>\n",
        capture_output=True,
        text=True,
        errors="replace",
    )
    if tried.returncode:
        cause = next((line for line in tried.stderr.splitlines() if "error" in line), "it failed")
        fix = "Install Python's headers (python3-dev), or name a working compiler in CXX."
        yield fault("compiler", f"{compiler} cannot compile against Python: {cause}", fix)
    elif not shutil.which("openssl"):
        detail = "Inductor hashes its precompiled header with the openssl program, which is missing"
        yield warning("compiler", detail, "Install openssl.")
    else:
        yield ok("compiler", f"{shutil.which(compiler)} compiles against Python's headers")


def _c_compilers() -> list[str]:
    return [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]


def _switches(has_triton: bool) -> Iterator[Finding]:
    """Reports the settings that disable caching, by the hooks' own checks where there are any."""
    import torch

    from compile_cache.hooks import cache_switches
    from compile_cache.hooks.profiles import pgo

    for name in _NO_COMPILE_VARIABLES:
        if os.environ.get(name) == "1":
            yield failed("switches", f"{name} turns torch.compile off", f"Unset {name}.")
    yield from _bypassed(failed, cache_switches.check_graph_cache_enabled)
    if not torch._functorch.config.enable_autograd_cache:
        detail = "the AOTAutograd cache is switched off, so every graph is traced again"
        yield warning("switches", detail, "Unset TORCHINDUCTOR_AUTOGRAD_CACHE.")
    if torch._inductor.config.freezing:
        detail = "with freezing, every graph is traced again"
        yield warning("switches", detail, "Unset TORCHINDUCTOR_FREEZING unless you need it.")
    if tag := torch.compiler.config.cache_key_tag:
        detail = f"graphs are shared only with jobs whose cache key tag is {tag!r}"
        yield warning("switches", detail, "Unset TORCH_COMPILE_CACHE_KEY_TAG unless that is meant.")
    if torch.compiler.config.job_id:
        yield from _bypassed(warning, pgo.check_switches)
    if has_triton and "triton.kernels" not in registry.broken:
        yield from _triton_switches()


def _triton_switches() -> Iterator[Finding]:
    import triton

    from compile_cache.hooks.triton import key as triton_key

    yield from _bypassed(failed, lambda: triton_key.check_compiler_is_stock(None))
    if "TRITON_CACHE_AUTOTUNING" in os.environ and not triton.knobs.autotuning.cache:
        detail = "Triton's autotuning cache is switched off"
        yield warning("switches", detail, "Unset TRITON_CACHE_AUTOTUNING.")


def _bypassed(
    as_finding: Callable[[str, str, str], Finding], check: Callable[[], None]
) -> Iterator[Finding]:
    try:
        check()
    except Bypass as bypass:
        yield as_finding("switches", bypass.reason, bypass.remedy)
