"""The result of keying a graph or a frame."""

from dataclasses import dataclass, field
from typing import Any

from compile_cache.protocol.parts import Parts


@dataclass(frozen=True, kw_only=True)
class GraphKey:
    """Holds a key's parts, and the facts behind them that later steps need.

    A graph that another entry names by its digest has no parts, and only some of the facts.
    """

    # True for AOTAutograd's graphs and for frames. Inductor's graphs are traced already.
    before_tracing: bool
    parts: Parts = field(default_factory=dict)
    # The table that the backend hands to AOTAutograd.
    decompositions: Any = None
    # This process's names for the graph's process groups, in the key's order.
    groups: list[str] = field(default_factory=list)
    # The symbolic sizes among the inputs: their values in this call, and their names.
    hints: list[int] = field(default_factory=list)
    symbols: list[str] = field(default_factory=list)
    # The dependencies that need no record, since the parts cover them.
    covered: frozenset[str] = frozenset()
    # Changes to the compiler that the parts only outline. They count in full if they run.
    watched: dict[str, Any] = field(default_factory=dict)
    # Where inputs that share storage lie in it, which matters only if one is written to.
    shared_storage: Parts = field(default_factory=dict)
    has_storage_offsets: bool = False
    # The digests of the graph's code and of its constants.
    code_digests: list[str] = field(default_factory=list)
    # The fields of PyTorch's own hash details that went into the parts as they are.
    pytorch_fields: frozenset[str] = frozenset()
    attention_order: str = ""
