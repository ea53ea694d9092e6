"""Rebuilds, from a checked entry, what `fullgraph_capture` and the backend give `aot_compile`.

PyTorch then puts its artifact together as ever, so the job can save it and load it without us.
"""

import dataclasses
import types
from typing import Any, NamedTuple

import torch

from compile_cache.core.lookup import Lookup
from compile_cache.hooks.frames.check.bound_entry import BoundEntry
from compile_cache.hooks.frames.load import loading


class Captured(NamedTuple):
    output: Any  # a CaptureOutput
    compiled: Any


def rebuild(bound: BoundEntry, lookup: Lookup, function: types.FunctionType) -> Captured:
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    entry, frame, convert = bound.entry, bound.frame, torch._dynamo.convert_frame
    assert entry.rewritten
    code = loading.rewritten_code(bound, entry.rewritten)
    [graph] = [added for added in entry.globals if added.kind == "graph"]
    compiled = loading.load_program(entry.programs[0], bound, lookup)
    for added in entry.globals:
        if added is not graph:
            frame.globals[bound.renamed.get(added.name, added.name)] = bound.value_of(added)
    aliases = {it.name: it.target for it in entry.globals if it.kind == "import"}
    shapes = ShapeEnv()
    output_graph = torch._dynamo.output_graph.OutputGraphCommon(
        loading.guards_state(bound), aliases, shapes
    )
    output_graph.export_metadata.graph_input_idx_to_local_source = _global_inputs(bound, code)

    class Output(convert.GraphCaptureOutput):  # type: ignore[name-defined,misc]
        def build_guards(self, code: types.CodeType, hooks: Any, save: bool, **kwargs: Any) -> Any:
            return loading.check_function(bound, output_graph, save_guards=save, **kwargs)

    known = {
        "output_graph": output_graph,
        "import_sources": aliases,
        "traced_code": [frame.code, *(bound.names.met[at].__code__ for at in entry.inlined)],
        "bytecode": code,
        "pycode": [],
        "closure": function.__closure__ or (),
        "argdefs": function.__defaults__,
        "kwdefaults": function.__kwdefaults__,
        "f_globals": frame.globals,
    }
    output = Output(**{field.name: known[field.name] for field in dataclasses.fields(Output)})
    mode = torch._subclasses.FakeTensorMode(shape_env=shapes)
    handed = convert.BackendInput(bound.renamed[graph.name], _on_devices(bound), [], mode, {})
    return Captured(convert.CaptureOutput(output, handed), compiled)


def _tensors(bound: BoundEntry) -> list[tuple[Any, Any]]:
    found = zip(bound.entry.sources, bound.sources, bound.values, strict=True)
    return [(source, value) for stored, source, value in found if stored.sizes is not None]


def _global_inputs(bound: BoundEntry, code: types.CodeType) -> dict[int, Any]:
    name_of = torch._dynamo.source.get_global_source_name
    return dict(enumerate(it for it, _ in _tensors(bound) if name_of(it) in code.co_names))


def _on_devices(bound: BoundEntry) -> Any:
    """Returns a graph that only shows the devices, which PyTorch notes in its artifact."""
    graph = torch.fx.Graph()
    for device, tensor in {value.device.type: value for _, value in _tensors(bound)}.items():
        graph.placeholder(device).meta["example_value"] = tensor
    graph.output(())
    return torch.fx.GraphModule({}, graph)
