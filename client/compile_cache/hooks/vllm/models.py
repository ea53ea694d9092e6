"""Tells the frame layer what vLLM's backend depends on, and loads its result as vLLM would."""

import functools
import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from compile_cache.core import session
from compile_cache.hooks import patching, registry
from compile_cache.hooks.vllm import installation
from compile_cache.keys.key import opaque
from compile_cache.log import warn_once
from compile_cache.protocol.parts import Parts

if TYPE_CHECKING:
    from compile_cache.hooks.graph_key.values import Describer

# vLLM's operators are in namespaces that begin so.
_NAMESPACES = ("vllm::", "vllm_", "_C::", "_C_", "_moe_C", "_rocm_C", "_vllm_")


def install(decorators: ModuleType) -> None:
    try:
        if error := registry.broken.get("vllm.plug_ins"):
            raise error
        wrapper = patching.expect(decorators, "TorchCompileWithNoGuardsWrapper")
        patching.expect(decorators.envs, "compile_factors")
        patching.expect(decorators, "set_current_vllm_config", "vllm_config")
        patching.expect(decorators, "_verify_source_unchanged", "source_info", "vllm_config")
        patching.wrap(wrapper, "__init__", _init)
        patching.wrap(wrapper, "aot_compile", _aot_compile)
        patching.wrap(wrapper, "__call__", _call)
    except Exception as error:
        warn_once(
            "client",
            f"vLLM {sys.modules['vllm'].__version__} is not one that the client knows ({error}), "
            "so on a GPU its model is traced. Its graphs and kernels are still reused.",
        )
        raise


def _init(original: patching.Original, self: Any, *args: Any, **kwargs: Any) -> None:
    from compile_cache.hooks.frames import backends

    original(self, *args, **kwargs)
    backends.onlookers.add((_decorators().__name__, "patched_inline_call"))  # it lists the files
    if active := session.current():
        active.uploads_at_once = True  # a replica may be stopped at any time
        threading.Thread(target=_hash_source, name="compile-cache-vllm", daemon=True).start()


def _hash_source() -> None:
    """Runs while the weights load."""
    with suppress(OSError):  # the lookup will meet it again, and report it
        installation.compiler_parts()
        installation.model_parts()


class _Model:
    """Implements `backends.Framework` for one compiled module."""

    def __init__(self, module: Any) -> None:
        self.config = module.vllm_config
        self.file = Path(type(module).forward.__code__.co_filename)
        self.name = type(module).__name__
        self.has_hit = False

    @contextmanager
    def compiling(self) -> Iterator[None]:
        from compile_cache.hooks.frames import backends
        from compile_cache.hooks.graph_key.frameworks import Owner
        from compile_cache.hooks.vllm import key

        identity = functools.cache(functools.partial(key.identity, self.config))
        with backends.compiling_for(self, Owner("vllm", _NAMESPACES, identity)):
            yield
        # vLLM kills its workers as it stops, so they print no line at exit.
        if multiprocessing.parent_process() and (active := session.current()):
            active.print_summary(f", with {self.name} ready")

    def parts(self, backend: Any, describer: "Describer") -> Parts:
        from compile_cache.hooks.vllm import key

        # The frame's digests cover the model's code too, but this names the likeliest change.
        source = opaque(self.file.read_bytes()) if self.file.is_file() else ""
        return {f"the file {self.file.name}": source} | key.parts(self.config, backend, describer)

    def answers_for(self, backend: Any) -> bool:
        return type(backend).__module__.startswith("vllm.compilation.")

    def deserialize(self, load: Callable[[], Any]) -> Any:
        with _decorators().set_current_vllm_config(self.config):
            return load()

    def finish_hit(self, artifact: Any) -> None:
        compiled = artifact._artifacts.compiled_fn
        if hasattr(type(compiled), "finalize_loading"):
            # Without the traced files, vLLM would name its own folder by too little.
            _decorators()._verify_source_unchanged(artifact.source_info(), self.config)
            compiled.finalize_loading(self.config)
        self.has_hit = True


def _decorators() -> Any:
    return sys.modules["vllm.compilation.decorators"]


def _call(original: patching.Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Serves a model that is not compiled ahead of time. Its first call compiles it."""
    with nullcontext() if self.compiled else _Model(self).compiling():
        return original(self, *args, **kwargs)


def _aot_compile(original: patching.Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    with (model := _Model(self)).compiling():
        compiled = original(self, *args, **kwargs)
    if model.has_hit:  # vLLM cannot save again what it has loaded
        self.was_aot_compile_fn_loaded_from_disk = True
    return compiled
