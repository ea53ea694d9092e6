"""Serves what vLLM learns of a model's class, for which it imports itself again in a subprocess.

On a fresh replica that takes longer than all the rest of a start.
"""

import dataclasses
import math
import sys
import threading
from types import ModuleType
from typing import Any

import msgspec

from compile_cache.core.leases import LeaseOptions
from compile_cache.core.lookup import Candidate, Lookup
from compile_cache.hooks import layers, patching
from compile_cache.hooks.vllm import installation
from compile_cache.protocol.parts import Parts

KIND = "model_info"
_FILE = "info.json"
_inspecting = threading.local()


def install(registry: ModuleType) -> None:
    patching.expect(registry, "_ModelInfo")
    patching.wrap(registry._LazyRegisteredModel, "inspect_model_cls", _inspect_model_cls)
    patching.wrap(registry, "_run_in_subprocess", _run_in_subprocess)


def _inspect_model_cls(original: patching.Original, self: Any) -> Any:
    _inspecting.model = self
    try:
        return original(self)
    finally:
        _inspecting.model = None


def _run_in_subprocess(original: patching.Original, fn: Any) -> Any:
    model: Any = getattr(_inspecting, "model", None)
    # A class from elsewhere may depend on code that is not imported here.
    is_vllms = model and model.module_name.startswith("vllm.")
    if not (is_vllms and (session := layers.session_for(KIND))):
        return original(fn)
    kind = sys.modules[type(model).__module__]._ModelInfo

    def make_parts() -> Parts:
        platform = type(sys.modules["vllm.platforms"].current_platform)
        return {
            "the model's class": f"{model.module_name}.{model.class_name}",
            "vLLM's platform": platform.__name__,
            "the version of Transformers": sys.modules["transformers"].__version__,
            **installation.parts(),
            **installation.model_parts(),
        }

    def load(candidate: Candidate) -> Any:
        fields = msgspec.json.decode(candidate.files[_FILE])
        return kind(**{k: tuple(v) if type(v) is list else v for k, v in fields.items()})

    lookup = Lookup(session, KIND, model.class_name)
    lookup.set_key(make_parts)
    return lookup.load_or_build(
        load,
        lambda: original(fn),
        lambda info: {_FILE: msgspec.json.encode(dataclasses.asdict(info))},
        lease=LeaseOptions(math.inf),
    )
