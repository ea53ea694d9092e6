"""Checks the switches that disable caching. It does not import torch, as a job may have none."""

import sys

from compile_cache.core import session
from compile_cache.errors import Bypass


def pytorch_caches_are_off() -> bool:
    config = sys.modules.get("torch._inductor.config") or sys.modules.get("torch.compiler.config")
    return bool(getattr(config, "force_disable_caches", False))


def check_caches_enabled() -> None:
    if pytorch_caches_are_off():
        raise Bypass(
            "PyTorch's caches are switched off",
            "Unset TORCHINDUCTOR_FORCE_DISABLE_CACHES, or the option force_disable_caches.",
        )


def check_graph_cache_enabled() -> None:
    check_caches_enabled()
    if not sys.modules["torch"]._inductor.config.fx_graph_cache:
        raise Bypass("PyTorch's graph cache is switched off", "Unset TORCHINDUCTOR_FX_GRAPH_CACHE.")


def check_builds_are_cached() -> None:
    check_caches_enabled()
    if (active := session.current()) and active.settings.mode == "verify":
        raise Bypass("verify mode builds every kernel", "Run the job in another mode.")
