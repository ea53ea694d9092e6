"""Defines the result of keying a graph or a frame."""

from dataclasses import dataclass, field
from typing import Any

from compile_cache.protocol.parts import Parts


@dataclass(frozen=True, kw_only=True)
class GraphKey:
    """Holds a key's parts, and the facts behind them that later steps need.

    A graph that another entry names by its digest has no parts, and only some of the facts.
    """

    # This is True for AOTAutograd's graphs and for frames. Inductor's graphs are traced already.
    before_tracing: bool
    parts: Parts = field(default_factory=dict)
    decompositions: Any = None  # the table that the backend hands to AOTAutograd
    # These are this process's names for the graph's process groups, in the key's order.
    groups: list[str] = field(default_factory=list)
    gpu: int | None = None  # the home GPU; see home_gpu.py
    # These are the values in this call, and the names, of the symbolic sizes among the inputs.
    hints: list[int] = field(default_factory=list)
    symbols: list[str] = field(default_factory=list)
    # These dependencies need no record, since the parts cover them.
    covered: frozenset[str] = frozenset()
    # The parts only outline these changes to the compiler. Each counts in full if it runs.
    watched: dict[str, Any] = field(default_factory=dict)
    # This says where aliased inputs lie in their storage, which matters only if one is mutated.
    shared_storage: Parts = field(default_factory=dict)
    has_rank: bool = False  # the parts hold this rank's place in a mesh or a group
    has_storage_offsets: bool = False
    # These are the digests of the graph's code and of its constants.
    code_digests: list[str] = field(default_factory=list)
    # These fields of PyTorch's own hash details went into the parts as they are.
    pytorch_fields: frozenset[str] = frozenset()
    attention_order: str = ""
