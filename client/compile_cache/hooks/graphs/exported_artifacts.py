"""Makes `torch.compiler.save_cache_artifacts` file graphs under PyTorch's own keys.

A machine without the client looks for no others. Each entry notes the key that PyTorch would have
made for it, since a job that hits may have no graph to make one from.
"""

import dataclasses
import pickle
import threading
from contextlib import nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any

from compile_cache.core import savings
from compile_cache.errors import without_frames
from compile_cache.hooks import patching
from compile_cache.log import logger

if TYPE_CHECKING:
    from compile_cache.hooks.graphs.graph import Graph

_DETAIL = "PyTorch's key"
_AOT = "aot_autograd"

# This maps each of our keys to PyTorch's own.
_pytorch_keys: dict[str, str] = {}


class _Thread(threading.local):
    is_making_key = False


_thread = _Thread()


def install(module: ModuleType) -> None:
    patching.expect(module.CacheArtifactManager, "_new_cache_artifacts")
    patching.expect(module.CacheArtifactManager, "record_artifact", "cls", "artifact_type", "key")
    patching.wrap(module.CacheArtifactManager, "serialize", _serialize)


def note_pytorch_key(graph: "Graph", *, loaded: bool) -> None:
    """Notes the key that PyTorch would have used. Call it before a compile changes the graph."""
    make, graph.make_pytorch_key = graph.make_pytorch_key, None
    if loaded and graph.offered:
        details = graph.offered.candidate.manifest.details
        is_moved = details.get("GPU", []) not in ([], [str(graph.key.gpu)])
        if details.get("groups", []) == graph.key.groups and not is_moved:  # else it was rebound
            graph.pytorch_key = next(iter(details.get(_DETAIL, ())), None)
    elif make:
        _thread.is_making_key = True
        try:
            # AOTAutograd's hit spares Inductor's key.
            with savings.timed_as_repeated() if graph.lookup.kind == "aot" else nullcontext():
                graph.pytorch_key = make()
        except Exception as error:  # PyTorch alone would not cache this graph
            # DDP's optimizer goes wrong if its frames outlive their calls.
            logger.debug("PyTorch has no key of its own for the graph: %s", without_frames(error))
        finally:
            _thread.is_making_key = False
    if graph.lookup.key and graph.pytorch_key:
        _pytorch_keys[graph.lookup.key] = graph.pytorch_key


def debug_lines(original: patching.Original, self: Any, inp: Any) -> Any:
    """Leaves out the lines that explain PyTorch's key. They take four times as long as the key."""
    return [] if _thread.is_making_key else original(self, inp)


def details_for(graph: "Graph") -> dict[str, list[str]]:
    return {_DETAIL: [graph.pytorch_key]} if graph.pytorch_key else {}


def record_trace(key: str, content: bytes) -> None:
    """Records an AOTAutograd entry that was loaded without PyTorch's lookup."""
    from torch.compiler._cache import CacheArtifactManager

    CacheArtifactManager.record_artifact(_AOT, key, content)


def _serialize(original: patching.Original, cls: Any) -> Any:
    for artifacts in cls._new_cache_artifacts.values():
        artifacts[:] = map(_refiled, artifacts)
    return original(cls)


def _refiled(artifact: Any) -> Any:
    key, content = str(artifact.key), artifact.content
    if artifact.type() == _AOT:
        try:
            entry = pickle.loads(content)
        except pickle.UnpicklingError:  # it borrows this process's objects; see entry_pickle
            return artifact
        for part in filter(None, (entry.compiled_fw, entry.compiled_bw)):
            if hasattr(part, "fx_graph_cache_info"):
                ours, *rest = part.fx_graph_cache_info
                part.fx_graph_cache_info = (_pytorch_keys.get(ours, ours), *rest)
        content = pickle.dumps(entry)
    return dataclasses.replace(artifact, key=_pytorch_keys.get(key, key), content=content)
