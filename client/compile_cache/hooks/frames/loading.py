"""Checks a stored frame against the live one, and installs it as if Dynamo had just traced it."""

import functools
import itertools
import types
from contextlib import ExitStack
from typing import Any

import torch

from compile_cache.hooks.frames import dynamism, graph_loading, graphs, resumes
from compile_cache.hooks.frames.entry import Changed, Entry, Global, Program, Rewritten, Skipped
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.identities import STATIC_MARK
from compile_cache.hooks.frames.scene import DIGEST_BYTES, Finding, Scene, digest
from compile_cache.hooks.frames.state import Attributes
from compile_cache.lookup import Lookup

_TENSOR_TABLES = ("_parameters", "_buffers")


def check(frame: Frame, entry: Entry) -> Scene:
    """Raises Changed unless tracing would read here what it read for the entry."""
    scene = Scene(frame, entry)
    with torch._C.DisableTorchFunction():
        _compare(scene)
        if entry.rewritten and not all(
            eval(guard, scene.scope) for guard in _shape_guards(scene, entry.rewritten)
        ):
            raise Changed("it is stored for other sizes or numbers")
    return scene


def _compare(scene: Scene) -> None:
    agreed = 0
    try:
        for found, expected in itertools.zip_longest(scene.survey(), scene.entry.findings):
            if found is None or digest(found[1]) != expected:
                raise Changed(f"{_subject(scene, found, expected or b'')} changed")
            agreed += 1
    except Changed as change:
        change.agreed = agreed
        raise


def _subject(scene: Scene, found: Finding | None, expected: bytes) -> str:
    if found is None:
        return "what it calls"
    subject, description = scene.subject(found[0]), found[1]
    if type(description) is not Attributes:
        return subject
    name = description.first_changed(expected[DIGEST_BYTES:])
    return f"{subject}.{name}" if name else f"the state of {subject}"


def install(scene: Scene, lookup: Lookup) -> Any:
    """What Dynamo's `_compile` returns. A failure leaves nothing behind."""
    entry = scene.entry
    with dynamism.observing(scene):
        if entry.rewritten:
            return _install_code(scene, entry.rewritten, lookup)
        assert entry.skipped
        return _skip(entry.skipped)


def _skip(skipped: Skipped) -> Any:
    actions = torch._dynamo.types.FrameAction.__members__
    strategy = torch._dynamo.types.FrameExecStrategy(
        actions[skipped.action], actions[skipped.recursive_action]
    )
    return torch._dynamo.types.ConvertFrameReturn(strategy, skipped.applies_to_code)


def _install_code(scene: Scene, rewritten: Rewritten, lookup: Lookup) -> Any:
    dynamo, frame = torch._dynamo, scene.frame
    scene.resumes = [resumes.make(scene, resume) for resume in scene.entry.resumes]
    fields = {name: scene.decode(value) for name, value in rewritten.fields.items()}
    fields["co_names"] = tuple(scene.renamed.get(name, name) for name in fields["co_names"])
    code = frame.code.replace(**fields)
    values = {added.name: _value_of(added, scene, lookup) for added in scene.entry.globals}
    with ExitStack() as undo:
        cleanups = []
        for name, value in values.items():
            if name in scene.renamed:
                cleanup = dynamo.utils.CleanupHook.create(frame.globals, scene.renamed[name], value)
                cleanups.append(undo.callback(cleanup))
            else:
                frame.globals[name] = value
        guards = _build_guards(scene, rewritten)
        lookup.check_unspoiled()
        undo.pop_all()
    _mark_static(scene)
    dynamo.utils.CleanupManager.instance[code] = cleanups
    dynamo.utils.orig_code_map[code] = frame.code
    dynamo.convert_frame.output_codes.add(code)
    region = f"Torch-Compiled Region: {frame.compile_id}"
    guarded = dynamo.types.GuardedCode(code, guards, frame.compile_id, region)
    return dynamo.types.wrap_guarded_code(guarded)


def _mark_static(scene: Scene) -> None:
    seen: set[Any] = set()
    for place, value in zip(scene.entry.places, scene.values, strict=True):
        if place.static_mark:
            tensors = [value]
            if isinstance(value, torch.nn.Module):
                modules = torch.nn.Module.named_modules(value, seen)
                held = [vars(m).get(name, {}) for _, m in modules for name in _TENSOR_TABLES]
                tensors = [tensor for table in held for tensor in table.values()]
            for tensor in tensors:
                if tensor is not None and not hasattr(tensor, STATIC_MARK):
                    setattr(tensor, STATIC_MARK, place.static_mark)


def _value_of(added: Global, scene: Scene, lookup: Lookup) -> Any:
    if added.kind == "graph":
        return _load_program(scene.entry.programs[int(added.target)], scene.frame, lookup)
    if not added.kind.startswith("resume"):
        return scene.value_of(added)
    code, home = scene.resumes[int(added.target)], scene.frame.globals
    if added.kind == "resume code":
        return code
    # Not a Python function, which Dynamo would want to trace.
    make = functools.partial(types.FunctionType, code, home, added.name, None)
    return make(None) if added.kind == "resume" else make


def _load_program(program: Program, frame: Frame, lookup: Lookup) -> Any:
    with torch._inductor.config.patch(frame.backend.config):
        loaded = [graph_loading.load(lookup, *graph, frame.backend) for graph in program.graphs]
    joined = graphs.join(loaded, program.steps)
    return torch._dynamo.disable(graphs.clearing_modes(joined) if program.clears_modes else joined)


def _shape_guards(scene: Scene, rewritten: Rewritten) -> list[str]:
    guards = rewritten.shape_guards
    for theirs, ours in scene.renamed.items():
        guards = [guard.replace(f"G[{theirs!r}]", f"G[{ours!r}]") for guard in guards]
    return guards


def _build_guards(scene: Scene, rewritten: Rewritten) -> Any:
    """PyTorch's own builder pins each value that is here now, addresses included."""
    dynamo, frame = torch._dynamo, scene.frame
    places = list(zip(scene.sources, scene.entry.places, strict=True))
    guards = torch._guards.GuardsSet()
    for source, place in places:
        for found in place.checks or ():
            if found.is_guard:
                create = getattr(dynamo.guards.GuardBuilder, found.kind)
                if found.arguments:
                    create = functools.partial(create, **scene.arguments(found))
                guards.inner.add(torch._guards.Guard(source, create))
    state = dynamo.output_graph.OutputGraphGuardsState(
        local_scope=frame.locals,
        global_scope=frame.globals,
        torch_function_mode_stack=torch.overrides._get_current_function_mode_stack(),
        guard_on_key_order={source for source, place in places if place.keeps_key_order},
        input_source_to_sizes_strides={
            source: {"size": place.sizes, "stride": place.strides} for source, place in places
        },
        dual_level=torch.autograd.forward_ad._current_level,
        functorch_layers=[],
        current_device=torch.utils._device.CURRENT_DEVICE,
        global_state_guard=torch._C._dynamo.guards.GlobalStateGuard(),
        _guards=guards,
        _aotautograd_guards=[],
        skip_guards_check=True,
    )
    if hasattr(state, "fx_annotation"):
        state.fx_annotation = torch.fx.traceback._get_current_annotation()
    shapes = torch.fx.experimental.symbolic_shapes._ShapeGuardsHelper(
        _shape_guards(scene, rewritten)
    )
    manager = dynamo.guards.CheckFunctionManager(
        frame.code,
        state,
        frame.cached,
        frame.hooks.guard_fail_fn,
        shape_code_parts=dynamo.guards.ShapeCodeParts(shapes, shapes, None, True, []),
    ).guard_manager
    if not manager.check(frame.locals):
        raise Changed("its guards do not hold")
    return manager
