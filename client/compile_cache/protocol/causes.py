"""Decides which layer's explanation stands for a function's miss or bypass in all layers."""

from compile_cache.protocol.admin import Explanation
from compile_cache.protocol.events import GRAPH_KINDS

# These reasons only point at the layer within, whose own reason says what happened.
GRAPH_IS_GONE = "it is stored, but a graph that it needs is not"
COMPILED_GRAPH_IS_GONE = "it is stored, but a compiled graph that it needs is not"


def subject_of(why: Explanation) -> tuple[str, ...] | None:
    """Returns what the explanations of one change share, or None if this one stands alone."""
    if why.kind not in GRAPH_KINDS or why.outcome not in ("miss", "bypass"):
        return None
    # A bypass that passes to the layers above takes its remedy along.
    remedy = why.remedy if why.outcome == "bypass" else ""
    return why.namespace, why.function.removesuffix(" (backward)"), why.outcome, remedy


def precedence(why: Explanation) -> int:
    """The lowest one's layer stands.

    An outer layer speaks in the user's terms, but a bypass begins within.
    """
    depth = GRAPH_KINDS.index(why.kind)
    if why.outcome == "bypass":
        return len(GRAPH_KINDS) - 1 - depth
    if why.reasons in ([GRAPH_IS_GONE], [COMPILED_GRAPH_IS_GONE]):
        return len(GRAPH_KINDS) + depth
    return 2 * len(GRAPH_KINDS) * (why.cause in ("first_seen", "unknown")) + depth


def names_no_change(place: int) -> bool:
    """Tells whether an explanation of this precedence can only say that the function is new."""
    return place >= 2 * len(GRAPH_KINDS)
