"""Keeps ranks from deadlocking on gloo while they agree on what a forward graph saves.

PyTorch runs those collectives under the Python dispatcher, which holds the GIL while each takes
gloo's work mutex. Gloo's worker may hold that mutex and want the GIL, to free earlier tensors.
The deadlock was seen on torch 2.13, and the function has the same signature in 2.11 to 2.16.
"""

from types import ModuleType
from typing import Any

from compile_cache.hooks import patching


def install(module: ModuleType) -> None:
    patching.wrap(module, "_sync_decision_cross_ranks", _sync_decision)


def _sync_decision(original: patching.Original, joint_graph: Any, saved_values: Any) -> Any:
    from torch._dispatch.python import no_python_dispatcher

    with no_python_dispatcher():
        return original(joint_graph, saved_values)
