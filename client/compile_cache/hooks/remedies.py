"""Says what to change when PyTorch itself will not cache a graph."""

from compile_cache.errors import Bypass, Unfingerprintable

UNPICKLABLE = (
    "the compiled result cannot be pickled",
    "Define tensor subclasses at module level, and keep their metadata picklable.",
)
STEPS_DOWN = "The graph is traced again, and what Inductor compiled from it is still reused."

# A remedy is picked by a phrase in PyTorch's reason for the bypass.
_REMEDIES = {
    "pass": "Make the pass a torch._inductor.custom_graph_pass.CustomGraphPass with a uuid().",
    "uuid()": "Give it a uuid(), as CustomRuntimeEstimator and CustomKnapsackSolver have.",
    "freezing enabled": f"Nothing: frozen weights are folded on each machine. {STEPS_DOWN}",
    "mkldnn": "Pass dense tensors.",
    "HigherOrderOperator": "Move that operator out of the compiled function.",
    "Reduce unsupported": "Register backward hooks outside the compiled function.",
    "constant folding": "Turn aot_inductor.use_runtime_constant_folding off.",
    "bisector": "Finish bisecting.",
    "shape env": "Compile through torch.compile.",
    "not enabled": "Unset TORCHINDUCTOR_FX_GRAPH_CACHE.",
}
_OTHERWISE = "Move what it names out of the compiled function, or into a torch.library.custom_op."


def unkeyable(subject: str, error: Unfingerprintable, remedy: str) -> Bypass:
    """Makes the bypass for a value that cannot be hashed. `remedy` is for the user's own code."""
    if not (library := error.library):
        return Bypass(f"{subject} depends on {error}", remedy)
    return Bypass(
        f"{subject} depends on {error}, in {library}",
        f"Set COMPILE_CACHE_VOUCH_FOR={library}, if that cannot change what is compiled.",
    )


def from_pytorch(reason: str) -> Bypass:
    remedy = next((text for phrase, text in _REMEDIES.items() if phrase in reason), _OTHERWISE)
    return Bypass(f"PyTorch does not cache it: {' '.join(reason.split())}", remedy)
