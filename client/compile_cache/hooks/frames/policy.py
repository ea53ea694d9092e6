"""Lists every reason for which a frame is traced and not stored.

What is known before tracing is checked here. The rest is raised where the trace shows it, always
through `frame_bypass`. `audited.py` lists what a trace may use.
"""

import enum
from collections.abc import Iterator
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks import cache_switches, compat, registry
from compile_cache.hooks.frames import audited
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.graph_key import hoisted
from compile_cache.hooks.graphs import artifact_users

_CALL_OUTSIDE = "Make that call outside the compiled function."
_SET_APART = "Move that part out of the compiled function, or under torch.compiler.disable."
_ENTER_INSIDE = "Enter it inside the compiled function."
_UNSHARE = "Pass inputs that do not share storage."
_REPORT = "Report it, with your release of torch."
# Each asks for something that only tracing does.
_DEBUG_OPTIONS = (
    "repro_after replay_record_enabled verify_correctness debug_backend_override"
    " debug_inductor_config_override debug_dynamo_config_override".split()
)


class Refusal(enum.Enum):
    """Each member is a reason, with blanks for its details, and a remedy unless it is the usual."""

    # The job's settings.
    UNAUDITED_RELEASE = (
        "the client's checks have not been audited on {}",
        "Upgrade the client, or set COMPILE_CACHE_FRAMES=on to accept the risk.",
    )
    DEBUG_OPTION = "the Dynamo option {} is set", "Unset it."
    OTHER_BACKEND = "the backend is not Inductor", "Use the default backend, or one that calls it."
    UNKNOWN_TABLE = "a table of this PyTorch's compiler is unknown", "Upgrade the client."
    AOT_CACHE_OFF = "PyTorch's AOTAutograd cache is off", "Turn enable_autograd_cache on."
    GUARD_EXPORT = "the job exports its guards", "Drop guard_export_fn."
    COMPILER_COLLECTIVES = "ranks trace in step", "Turn enable_compiler_collectives off."
    FUNCTION_MODE = "it runs under a torch function mode", _ENTER_INSIDE
    TRANSFORM = "it runs under a function transform", "Compile the transformed function."
    ANNOTATION = "it runs under an FX annotation", _ENTER_INSIDE
    STANCE = "a stance is set", "Use the default stance."
    SAVED_TENSOR_HOOKS = (
        "it runs under hooks for saved tensors",
        "Give plain functions as the hooks.",
    )
    LAZY_MODULE = "tracing initialises a lazy module", "Call the model once before."
    NO_TRACE_FUNCTION = "a debugger and a profiler leave no way to watch its trace", "Turn one off."
    PARTLY_WATCHED = "a part of its trace was not watched", "Run it without a debugger."

    # What the trace used.
    UNAUDITED_VARIABLE = "it uses what Dynamo traces as a {}, which has not been audited"
    UNAUDITED_CALL = "it calls {}, which Dynamo answers in a way that a reader cannot check"
    COMPTIME = "it runs code at compile time"
    OWN_INITIALISER = (
        "tracing runs an optimizer's own _init_group",
        "Give that method another name, so that Dynamo traces it.",
    )
    READS_OPTIMIZER_STATE = (
        "it reads an optimizer's state, which tracing then changes",
        "Read it outside the compiled function.",
    )
    CHANGES_GROUPS = (
        "tracing makes a process group or DTensor's RNG tracker, which all ranks must do alike",
        "Make the mesh, and run one random operation on a DTensor, before the first compile.",
    )
    RANDOM = "it draws Python's random numbers", "Draw them outside, or use torch.rand."
    SPECIALISED_MODULE = (
        "it is specialised to one module object",
        "Leave Dynamo to inline modules, as it does by default.",
    )
    OPAQUE_OBJECT = "it uses the opaque class {}", "Pass tensors and plain values in its place."
    MAKES_A_CLASS = "it makes a class", "Define it at module level."
    TENSOR_SUBCLASS = (
        "it uses the tensor subclass {}, which PyTorch cannot trace",
        "Give it __tensor_flatten__ and __tensor_unflatten__.",
    )
    SPARSE_TENSOR = "it uses a tensor that is not dense", "Pass dense tensors."
    RECURSION_LIMIT = "it reads the recursion limit, which compiling raises"
    COMPUTES_WITH_ID = "it computes with the id() of an object", "Use the object itself."
    SET_ORDER = (
        "it walks a set, whose order differs between processes",
        "Sort the set, use a tuple, or for strings set PYTHONHASHSEED.",
    )

    # What really ran while Dynamo traced.
    OPENS_A_FILE = "tracing opens a file", "Read it outside the compiled function."
    ASSUMED_CONSTANT = (
        "tracing runs {} and assumes its result is constant",
        "Compute the result outside, and pass it in.",
    )
    INSTANCE_CHECK = "tracing may run the {} of {}"
    UNKEYABLE_CALL = "tracing runs {}, and {}", _CALL_OUTSIDE
    TOO_MANY_CALLS = "tracing runs {}, among more than {} calls of the user's code", _CALL_OUTSIDE
    GENERATOR = "tracing runs {}, a generator whose state cannot be read", _CALL_OUTSIDE
    UNREACHABLE_CALLEE = "tracing runs {}, which no other process could find", _CALL_OUTSIDE
    UNREACHABLE_ARGUMENT = (
        "tracing runs {}, on an object that no other process could find",
        _CALL_OUTSIDE,
    )

    # What a reader could not check or rebuild.
    UNKNOWN_GUARD = "it has a {} guard"
    GUARD_ON_UNKNOWN_SOURCE = "it has a guard on a {}"
    UNKNOWN_SOURCE = "it reads a value through a {}"
    MOVED_VALUE = "it read a value that is not found there now"
    NOT_FOUND_AGAIN = "what it read cannot be found again: {}"
    UNFINGERPRINTABLE = "it depends on {}"
    USES_UNREACHABLE = "it uses {}, which no other process could find"
    HOLDS_UNREACHABLE = "it holds {}, which no other process could find"
    HOLDS_AN_ID = "it keeps the id() of an object", "Use the object itself."
    HOLDS_A_SECRET = (
        "it holds text made from a variable's value, which may be a secret",
        "Make that text outside the compiled function.",
    )
    UNKNOWN_GLOBAL = "its code refers to a {} of this process"
    ALIAS_GUARDS = "its guards depend on how inputs alias", _UNSHARE
    WRITES_TO_ALIASES = "it writes to inputs that share storage", _UNSHARE
    NESTED_GRAPH_BREAK = (
        "it breaks its graph inside an inlined call",
        "Turn nested_graph_breaks off.",
    )

    # Its graphs.
    BACKEND_FAILED = "its backend failed", "See PyTorch's warning."
    BACKEND_READS_INPUTS = (
        "its backend uses `{}` of an example input, which a hit would not do",
        "Have the backend read only sizes, strides, dtypes and devices.",
    )
    BACKEND_CHANGES_STATE = (
        "its backend changes the program's state, which a hit would not do",
        "Keep counters and settings out of the backend.",
    )
    BACKEND_RESULT = (
        "its backend returns something other than what Inductor compiled",
        "Return the result of compile_fx, or under aot_compile a SerializableCallable.",
    )
    NOT_AHEAD_OF_TIME = (
        "vLLM does not compile this model ahead of time, and so cannot save it whole",
        "Leave VLLM_USE_AOT_COMPILE and VLLM_DISABLE_COMPILE_CACHE unset. There is no remedy for "
        "a model for which vLLM turns that off itself.",
    )
    BACKEND_OPTION = (
        "its backend sets the Inductor option {}, which a hit would need for the backward",
        "Set that option outside the backend.",
    )
    GRAPH_BYPASSED = (
        "its graph bypasses the AOTAutograd layer",
        "Mend the fault that the job warned of.",
    )
    GRAPH_INPUT = "its graph takes a {}"
    GRAPH_CONSTANT = "its graph holds a {} of this process"
    GRAPH_DETAIL = "its graph depends on PyTorch's {}, which a frame's key lacks", _REPORT
    CUDAGRAPH_OVERRIDE = (
        "it overrides the use of CUDA graphs",
        "Choose CUDA graphs by the mode of torch.compile.",
    )
    UNTRACED_MODULE = "its graph calls a module that Dynamo did not trace"
    WRAPPED_GRAPH = "its graph is not run just as AOTAutograd compiled it", _REPORT
    DDP_JOIN = (
        "DDP joins its buckets in a way that cannot be stored",
        "Set torch._dynamo.config.optimize_ddp to False.",
    )

    def __init__(self, reason: str, remedy: str = _SET_APART) -> None:
        self.reason = reason
        self.remedy = f"{remedy} The frame is traced, and its graphs can still hit."


# These give better reasons for the commonest of Dynamo's variable classes that are not allowed.
_BY_VARIABLE = {
    "Random": Refusal.RANDOM,
    "NNModule": Refusal.SPECIALISED_MODULE,
    "CollectionsNamedTupleFunction": Refusal.MAKES_A_CLASS,
}


def frame_bypass(refusal: Refusal, *details: object) -> Bypass:
    return Bypass(refusal.reason.format(*details), refusal.remedy)


def check_before_tracing(frame: Frame, *, on_any_release: bool) -> None:
    if not on_any_release and (release := compat.unaudited_release()):
        raise frame_bypass(Refusal.UNAUDITED_RELEASE, release)
    cache_switches.check_graph_cache_enabled()
    artifact_users.check_not_precompiling()
    for name in _DEBUG_OPTIONS:
        if getattr(torch._dynamo.config, name, None):
            raise frame_bypass(Refusal.DEBUG_OPTION, name)
    for refusal, applies in _circumstances(frame):
        if applies:
            raise frame_bypass(refusal)


def _circumstances(frame: Frame) -> Iterator[tuple[Refusal, Any]]:
    dynamo = torch._dynamo
    is_inductor = type(frame.backend) is torch._TorchCompileInductorWrapper
    yield Refusal.OTHER_BACKEND, not (is_inductor or frame.has_own_backend)
    lacks_tables = "graph_key.compiler_tables" in registry.broken
    yield Refusal.UNKNOWN_TABLE, lacks_tables
    yield Refusal.AOT_CACHE_OFF, not torch._functorch.config.enable_autograd_cache
    yield Refusal.GUARD_EXPORT, frame.hooks.guard_export_fn
    yield Refusal.COMPILER_COLLECTIVES, dynamo.distributed.get_compile_pg()
    modes = {type(mode) for mode in torch.overrides._get_current_function_mode_stack()}
    yield Refusal.FUNCTION_MODE, modes - {torch.utils._device.DeviceContext}
    yield Refusal.TRANSFORM, torch._C._functorch.peek_interpreter_stack()
    yield Refusal.ANNOTATION, torch.fx.traceback.current_meta.get("custom")
    yield Refusal.STANCE, dynamo.eval_frame._stance.stance != "default"
    saved = torch._functorch._aot_autograd.utils
    is_traced = saved.saved_tensors_hooks_are_inlineable(saved.top_saved_tensors_hooks())
    yield Refusal.SAVED_TENSOR_HOOKS, is_traced


def check_variable(kind: type) -> None:
    name = audited.variable_name(kind.__name__)
    if name not in audited.VARIABLES or not kind.__module__.startswith("torch._dynamo.variables."):
        raise frame_bypass(_BY_VARIABLE.get(name, Refusal.UNAUDITED_VARIABLE), kind.__name__)


def check_opaque(variable: Any) -> None:
    """Admits the opaque classes that are hoisted, and torch.distributed's meshes and the like."""
    if audited.variable_name(type(variable).__name__) in audited.OPAQUE_VARIABLES:
        value = getattr(variable.value, "real_obj", variable.value)
        kind = value if isinstance(value, type) else type(value)
        is_distributed = kind.__module__.startswith(("torch.distributed.", "torch._C._distributed"))
        if not (is_distributed or hoisted.class_of(kind)):
            raise frame_bypass(Refusal.OPAQUE_OBJECT, kind.__qualname__)


def check_builtin(function: Any) -> None:
    """Raises Bypass unless the builtin is audited, an exception, or a built-in type's method."""
    is_exception = isinstance(function, type) and issubclass(function, BaseException)
    is_method = isinstance(getattr(function, "__self__", None), type)
    is_method |= hasattr(function, "__objclass__")
    if not (is_exception or is_method or function.__name__ in audited.BUILTINS):
        raise unaudited_call(function)


def unaudited_call(function: Any) -> Bypass:
    name = getattr(function, "__name__", type(function).__name__)
    return frame_bypass(Refusal.UNAUDITED_CALL, name)
