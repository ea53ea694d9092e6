"""The stored form of a frame. `record/encoder.py` writes the fields that are a `Constant`."""

import math
from typing import Any, Literal

from msgspec import Struct, field

KIND = "frame"
FILE = "frame.msgpack"
# In the key, so that a client reads only entries whose checks it computes alike.
FORMAT = "4"

Constant = Any
# The fields of a resume function's code whose values end in its line number.
NAME_FIELDS = ("co_name", "co_qualname")


class EntryMismatch(Exception):
    """Tracing here would not give what the entry holds. The message says why."""

    # How many digests agreed first, which tells the nearest variant.
    agreed: float = math.inf


class UnknownText(EntryMismatch):
    """No value here has the digest that the entry holds in place of a string."""


class StoredGuard(Struct, array_like=True):
    """One of Dynamo's guards, without the value that it expects."""

    kind: str
    arguments: dict[str, Constant]
    # False for what Dynamo takes for granted once it has traced: that is checked on loading only.
    is_installed: bool


class StoredSource(Struct, array_like=True):
    """One of Dynamo's sources, such as `L['x'].weight`, with the guards on its value."""

    kind: str
    fields: list[Constant]
    # None for a source that only leads to others.
    guards: list[StoredGuard] | None = None
    # For a tensor, with None for each that is dynamic.
    sizes: list[int | None] | None = None
    strides: list[int | None] | None = None
    # Tracing marks a module's tensors as staying at one address.
    static_mark: str | None = None
    keeps_key_order: bool = False
    # What automatic dynamic shapes made of it, if they were asked.
    dynamism: str | None = None
    # See compat.is_on_the_attribute_itself.
    may_be_absent: bool = False


class Probe(Struct, array_like=True):
    """One thing that tracing did to learn of the process, and that a reader does again.

    place, checks: `target` is a source's number, and `detail` lists positions among its guards.
    object: a function, class or module that Dynamo read without noting where it found it.
    call: a function that Dynamo called, with its arguments and keywords.
    attribute: an object whose own getter Dynamo ran, with the attribute's name.
    execution: a function of the user's that really ran, with its arguments.
    order: the source of a set that was walked, or None for one that the hash seed orders.
    import: a module's name, and the names taken from it.
    """

    kind: Literal["place", "checks", "object", "call", "attribute", "execution", "order", "import"]
    target: Constant
    detail: Constant = None


class Global(Struct, array_like=True):
    """A name that Dynamo added to the frame's globals."""

    name: str
    kind: Literal["import", "module", "builtins", "graph", "resume", "resume maker", "resume code"]
    # A module's name, or a position among the entry's programs or resumes.
    target: str | int = ""


class Resume(Struct, array_like=True):
    """The code that follows a graph break."""

    # From the frame's first line.
    line: int
    # What Dynamo generated it from.
    arguments: Constant
    # Arguments of CodeType.replace. Its names end where its line number goes.
    fields: dict[str, Constant]


class Step(Struct, array_like=True):
    """Its arguments are the results of earlier steps."""

    kind: Literal["input", "graph", "item", "output"]
    arguments: list[int] = []
    index: int = 0


class Program(Struct):
    """What the backend returned: one graph, or DDP's buckets with the steps that join them."""

    # Each AOTAutograd entry's key, and the shape guards of its variant.
    graphs: list[tuple[str, str]]
    steps: list[Step] = []
    clears_modes: bool = False


class Rewritten(Struct):
    # Arguments of CodeType.replace.
    fields: dict[str, Constant]
    shape_guards: list[str]


class Skipped(Struct):
    """Dynamo gave up, and left the frame to run eagerly."""

    action: str
    recursive_action: str
    applies_to_code: bool


class Entry(Struct, kw_only=True):
    """Holds all that a reader needs to check a frame and to install it."""

    globals: list[Global]
    sources: list[StoredSource] = field(name="places")
    # In the order of the trace.
    probes: list[Probe] = []
    # Checksums of the names and strings that the traced code used.
    mentions: list[int]
    # Attributes whose numbers are inputs of the graph, and so may differ.
    symbolic: list[str] = []
    # The user's code that AOTAutograd traced.
    graph_code: list[Constant] = []
    # One for each of `BoundEntry.observations`, followed by any hints of what is in it.
    digests: list[bytes] = field(default_factory=list, name="findings")
    resumes: list[Resume] = []
    programs: list[Program] = []
    rewritten: Rewritten | None = None
    skipped: Skipped | None = None
