"""Decides which layer's explanation stands for a function's miss or bypass in all layers."""

from compile_cache.protocol.admin import Explanation
from compile_cache.protocol.events import GRAPH_KINDS


def subject_of(why: Explanation) -> tuple[str, ...] | None:
    """Returns what the explanations of one change share, or None if this one stands alone."""
    if why.kind not in GRAPH_KINDS or why.outcome not in ("miss", "bypass"):
        return None
    # A bypass that passes to the layers above takes its remedy along.
    remedy = why.remedy if why.outcome == "bypass" else ""
    return why.namespace, why.function.removesuffix(" (backward)"), why.outcome, remedy


def precedence(why: Explanation) -> int:
    """The lowest stands. An outer layer speaks in the user's terms, but a bypass begins within."""
    depth = GRAPH_KINDS.index(why.kind)
    if why.outcome == "bypass":
        return len(GRAPH_KINDS) - depth
    return depth + len(GRAPH_KINDS) * (why.cause in ("first_seen", "unknown"))
