"""Installs the code, globals, graphs and guards of a frame that has been checked."""

import functools
import importlib
import types
from contextlib import ExitStack
from typing import Any

import torch

from compile_cache.core.lookup import Lookup
from compile_cache.hooks import compat
from compile_cache.hooks.frames import backends
from compile_cache.hooks.frames.check.bound_entry import BoundEntry
from compile_cache.hooks.frames.check.identities import STATIC_MARK
from compile_cache.hooks.frames.entry import EntryMismatch, Global, Program, Rewritten, Skipped
from compile_cache.hooks.frames.load import bytecode_hooks, graph_loading, resumes
from compile_cache.hooks.frames.load.line_numbers import Lines
from compile_cache.keys.ownership import attribute_at

_TENSOR_TABLES = ("_parameters", "_buffers")


def install(bound: BoundEntry, lookup: Lookup) -> Any:
    """Returns what Dynamo's `_compile` would. A failure leaves nothing behind."""
    entry = bound.entry
    if entry.rewritten:
        return _install_code(bound, entry.rewritten, lookup)
    assert entry.skipped
    return _skip(entry.skipped)


def _skip(skipped: Skipped) -> Any:
    actions = torch._dynamo.types.FrameAction.__members__
    strategy = torch._dynamo.types.FrameExecStrategy(
        actions[skipped.action], actions[skipped.recursive_action]
    )
    return torch._dynamo.types.ConvertFrameReturn(strategy, skipped.applies_to_code)


def rewritten_code(bound: BoundEntry, rewritten: Rewritten) -> types.CodeType:
    frame = bound.frame
    lines = Lines(frame.code, rewritten.original_lines)
    bound.resumes = [resumes.make(bound, resume, lines) for resume in bound.entry.resumes]
    fields = {name: bound.decode(value) for name, value in rewritten.fields.items()}
    fields["co_names"] = tuple(bound.renamed.get(name, name) for name in fields["co_names"])
    return lines.moved(frame.code.replace(**fields))


def _install_code(bound: BoundEntry, rewritten: Rewritten, lookup: Lookup) -> Any:
    dynamo, frame = torch._dynamo, bound.frame
    code = rewritten_code(bound, rewritten)
    values = {added.name: _value_of(added, bound, lookup) for added in bound.entry.globals}
    with ExitStack() as undo:
        cleanups = []
        for name, value in values.items():
            if name in bound.renamed:
                cleanup = dynamo.utils.CleanupHook.create(frame.globals, bound.renamed[name], value)
                cleanups.append(undo.callback(cleanup))
            else:
                frame.globals[name] = value
        guards = check_function(bound, guards_state(bound)).guard_manager
        lookup.check_unspoiled()
        code = bytecode_hooks.run(frame, code)
        undo.pop_all()
    dynamo.utils.CleanupManager.instance[code] = cleanups
    dynamo.utils.orig_code_map[code] = frame.code
    dynamo.convert_frame.output_codes.add(code)
    region = f"Torch-Compiled Region: {frame.compile_id}"
    guarded = dynamo.types.GuardedCode(code, guards, frame.compile_id, region)
    return dynamo.types.wrap_guarded_code(guarded)


def mark_static(bound: BoundEntry) -> None:
    seen: set[Any] = set()
    for stored, value in zip(bound.entry.sources, bound.values, strict=True):
        if stored.static_mark:
            tensors = [value]
            if isinstance(value, torch.nn.Module):
                modules = torch.nn.Module.named_modules(value, seen)
                held = [vars(m).get(name, {}) for _, m in modules for name in _TENSOR_TABLES]
                tensors = [tensor for table in held for tensor in table.values()]
            for tensor in tensors:
                if tensor is not None and not hasattr(tensor, STATIC_MARK):
                    setattr(tensor, STATIC_MARK, stored.static_mark)


def _value_of(added: Global, bound: BoundEntry, lookup: Lookup) -> Any:
    if added.kind == "graph":
        program = bound.entry.programs[int(added.target)]
        return torch._dynamo.disable(load_program(program, bound, lookup))
    if not added.kind.startswith("resume"):
        return bound.value_of(added)
    code, home = bound.resumes[int(added.target)], bound.frame.globals
    if added.kind == "resume code":
        return code
    # A partial is used, because Dynamo would try to trace a Python function.
    make = functools.partial(types.FunctionType, code, home, added.name, None)
    return make(None) if added.kind == "resume" else make


def load_program(program: Program, bound: BoundEntry, lookup: Lookup) -> Any:
    if program.loader:
        return _deserialize(*program.loader, bound.artifact)
    backend = bound.frame.backend
    if bound.frame.has_own_backend:
        backend = torch._TorchCompileInductorWrapper(None, None, None)
        backend.config = {name: bound.decode(value) for name, value in program.options.items()}
    with torch._inductor.config.patch(backend.config):
        loaded = [
            graph_loading.load(lookup, graph, bound, backend, steals_inputs=program.steals_inputs)
            for graph in program.graphs
        ]
    joined = graph_loading.join(loaded, program.steps)
    for wrapper in reversed(program.wrappers):
        context = attribute_at(torch, compat.GRAPH_WRAPPERS[wrapper][1])
        joined = _within(context, joined)
    return joined


def _deserialize(module: str, name: str, artifact: bytes) -> Any:
    kind = attribute_at(importlib.import_module(module), name)
    load = functools.partial(kind.deserialize_compile_artifacts, artifact)
    framework = backends.current.framework
    with torch._inductor.config.patch(enable_autograd_for_aot=True):  # as PyTorch's loader does
        return framework.deserialize(load) if framework else load()


def _within(context: Any, compiled: Any) -> Any:
    def run_within(*args: Any) -> Any:
        with context():
            return compiled(*args)

    return run_within


def guards_state(bound: BoundEntry) -> Any:
    dynamo, frame = torch._dynamo, bound.frame
    builtins = (bound.renamed[it.name] for it in bound.entry.globals if it.kind == "builtins")
    sources = list(zip(bound.sources, bound.entry.sources, strict=True))
    guards = torch._guards.GuardsSet()
    for source, stored in sources:
        for found in stored.guards or ():
            if found.is_installed:
                create = getattr(dynamo.guards.GuardBuilder, found.kind)
                if found.arguments:
                    create = functools.partial(create, **bound.arguments(found))
                guards.inner.add(torch._guards.Guard(source, create))
    state = dynamo.output_graph.OutputGraphGuardsState(
        local_scope=frame.locals,
        global_scope=frame.globals,
        torch_function_mode_stack=torch.overrides._get_current_function_mode_stack(),
        guard_on_key_order={source for source, stored in sources if stored.keeps_key_order},
        input_source_to_sizes_strides={
            source: {"size": stored.sizes, "stride": stored.strides} for source, stored in sources
        },
        dual_level=torch.autograd.forward_ad._current_level,
        functorch_layers=[],
        current_device=torch.utils._device.CURRENT_DEVICE,
        global_state_guard=torch._C._dynamo.guards.GlobalStateGuard(),
        _guards=guards,
        _aotautograd_guards=[],
        skip_guards_check=True,
        name_of_builtins_dict_key_in_fglobals=next(builtins, None),
    )
    compat.add_fx_annotation(state)
    return state


def check_function(bound: BoundEntry, state: Any, **saving: bool) -> Any:
    """Rebuilds the guards with Dynamo's own builder, which pins the values and ids found here.

    An entry has every guard, and the job's filter chooses among them as it would after a trace.
    """
    dynamo, frame, rewritten = torch._dynamo, bound.frame, bound.entry.rewritten
    assert rewritten
    shapes = torch.fx.experimental.symbolic_shapes._ShapeGuardsHelper(bound.shape_guards(rewritten))
    function = dynamo.guards.CheckFunctionManager(
        frame.code,
        state,
        frame.cached,
        frame.hooks.guard_fail_fn,
        frame.hooks.guard_filter_fn,
        shape_code_parts=dynamo.guards.ShapeCodeParts(shapes, shapes, None, True, []),
        **saving,
    )
    if not function.guard_manager.check(frame.locals):
        raise EntryMismatch("its guards do not hold")
    return function
