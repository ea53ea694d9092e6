"""Names the nodes of compiled autograd's graph alike in every process.

The graph's Python code is the frame that Dynamo compiles. Torch 2.11 to 2.16 name its variables by
a count of the process's compiles, and by whether the backward was compiled or loaded.
"""

from types import ModuleType
from typing import Any

from compile_cache.hooks import layers, patching


def install(module: ModuleType) -> None:
    patching.wrap(module.AutogradCompilerInstance, "create_graph_module", _create_graph_module)


def _create_graph_module(original: patching.Original, self: Any, id: str) -> Any:
    session = layers.session_for("frame")
    if session and session.settings.frames is not False:
        graph = self.fx_tracer.graph
        for position, node in enumerate(graph.nodes):
            if node.op not in ("placeholder", "output"):
                stem = graph._target_to_str(node.target) if node.op == "call_function" else node.op
                node.name = f"{stem if stem.isidentifier() else node.op}_at_{position}"
    return original(self, id)
