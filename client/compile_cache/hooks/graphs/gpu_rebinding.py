"""Moves an entry from its writer's GPU to the reader's, without touching the writer's.

Generated code, kernels' metadata and a few fields hold the index in torch 2.11 to 2.16. An entry
whose code may hold it anywhere else is pinned to its GPU instead.
"""

import ast
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from compile_cache.hooks.graph_key import home_gpu
from compile_cache.hooks.graph_key.dependencies import GPU_INDEX
from compile_cache.hooks.graphs.graph import Graph

_DETAIL = "GPU"
_INDEX = re.compile(
    r"(cuda:|type='cuda', index=|(?:_DeviceGuard|set_device|get_raw_stream)\(|_generators\[)(\d+)"
)
_MAY_BE_AN_INDEX = re.compile(r"(?i)(device|stream|gpu|cuda)\w*['\"]?\s*[(\[=:,]\s*\d+\s*[,)\]}]")
_KERNEL = re.compile(r"async_compile\.triton\('\w+', ('''.*?'''), device_str", re.DOTALL)
_COMMENT = re.compile(r"(?m)^\s*#.*$")


@dataclass(frozen=True)
class Move:
    writers: int
    ours: int

    def index(self, index: Any) -> Any:
        return self.ours if index == self.writers else index

    def device(self, *args: Any) -> torch.device:
        device = torch.device(*args)
        return torch.device("cuda", self.ours) if home_gpu.is_home(device, self.writers) else device

    def text(self, text: str) -> str:
        return _INDEX.sub(lambda found: f"{found[1]}{self.index(int(found[2]))}", text)

    def storage(self, content: bytes) -> Any:
        places = {f"cuda:{self.writers}": f"cuda:{self.ours}"}
        return torch.load(io.BytesIO(content), map_location=places, weights_only=False)

    @property
    def loaders(self) -> dict[tuple[str, str], Callable[..., Any]]:
        """Returns what to call in place of the functions that unpickle devices and constants."""
        return {
            ("torch", "device"): self.device,
            ("torch.storage", "_load_from_bytes"): self.storage,
        }

    def apply(self, entry: Any) -> None:
        """Rebinds what the `loaders` have not."""
        if hasattr(entry, "source_code"):
            self._inductor_graph(entry)
            return
        metadata = entry.runtime_metadata
        metadata.graphsafe_rng_state_index = self.index(metadata.graphsafe_rng_state_index)
        if entry.serialized_bw_module:
            module = entry.serialized_bw_module.args[0]
            module["_code"] = self.text(module["_code"])
            for subgraph in (inner for it in module["_modules"].values() for inner in it.modules()):
                self._subgraph(subgraph)

    def _subgraph(self, gm: Any) -> None:
        def moved(value: Any) -> Any:
            return self.device(value) if type(value) is torch.device else value

        for node in gm.graph.nodes:
            node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), moved)
        gm.recompile()

    def _inductor_graph(self, entry: Any) -> None:
        keys = {_key_of(source): _key_of(self.text(source)) for source in _kernel_sources(entry)}
        entry.source_code = self.text(entry.source_code)
        entry.cache_key = torch._inductor.codecache.code_hash(entry.source_code)
        entry.device_idxs = type(entry.device_idxs)(map(self.index, entry.device_idxs))
        if sources := getattr(entry, "kernel_sources", None):
            entry.kernel_sources = torch.utils._pytree.tree_map_only(str, self.text, sources)
        if bundle := entry._triton_bundle:
            for kernel in bundle.kernel_artifacts:
                vars(kernel)["device"] = self.index(kernel.device)
            for static in bundle.static_autotuners:
                vars(static)["cache_key"] = keys[static.cache_key]
                self._autotuner(static.kernel)

    def _autotuner(self, tuner: Any) -> None:
        tuner.device_props = tuner.device_props._replace(index=self.index(tuner.device_props.index))
        for meta in (tuner.triton_meta, *(result.compile_meta for result in tuner.compile_results)):
            meta["device"] = self.index(meta["device"])


def _key_of(kernel_source: str) -> str:
    """Returns the name under which generated code asks for a kernel that was loaded already."""
    from torch._inductor.async_compile import CompiledTritonKernels

    return str(CompiledTritonKernels.key(kernel_source))


def _kernel_sources(entry: Any) -> Iterator[str]:
    """From torch 2.16, a kernel may be defined in the module, with its own source kept apart."""
    yield from map(ast.literal_eval, _KERNEL.findall(entry.source_code))
    apart = torch.utils._pytree.tree_leaves(getattr(entry, "kernel_sources", None))
    yield from (source for source in apart if type(source) is str)


def needed_for(details: Any, gpu: int | None) -> Move | None:
    writers = next(map(int, details.get(_DETAIL, ())), None)
    return None if writers is None or gpu in (None, writers) else Move(writers, gpu)


def details_for(graph: Graph) -> dict[str, list[str]]:
    return {} if graph.key.gpu is None else {_DETAIL: [str(graph.key.gpu)]}


def pin_unless_rebindable(graph: Graph, compiled: Any) -> None:
    if graph.key.gpu is None or "cuda" not in compiled.device_types:
        return
    config, bundle = torch._inductor.config, compiled._triton_bundle
    static = {kernel.cache_key for kernel in bundle.static_autotuners} if bundle else set()
    if (
        config.cpp_wrapper
        or config.fx_wrapper
        or getattr(compiled, "_wrap_compiled_regions", False)  # it holds its graph, pickled apart
        or set(compiled.device_idxs) - {graph.key.gpu}
        or static - set(map(_key_of, _kernel_sources(compiled)))
        or _MAY_BE_AN_INDEX.search(_INDEX.sub("", _COMMENT.sub("", compiled.source_code)))
    ):
        graph.dependencies.add(GPU_INDEX)
