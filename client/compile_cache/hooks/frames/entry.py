"""Defines the stored form of a frame. `record/encoder.py` writes each `Constant` field."""

import math
from typing import Any, Literal

from msgspec import Struct, field

KIND = "frame"
FILE = "frame.msgpack"
ARTIFACT = "artifact.bin"  # what a SerializableCallable made of itself
# The format is in the key, so that a client reads only entries whose digests it computes alike.
FORMAT = "5"

Constant = Any
# A global may be a source's value, its class, a weak reference to it, its function's globals, or
# the module that is its home.
Derivation = Literal["value", "class", "weakref", "scope", "home"]
# In a resume function's code, the values of these fields end in its line number.
NAME_FIELDS = ("co_name", "co_qualname")


class EntryMismatch(Exception):
    """Tracing here would not give what the entry holds. The message says why."""

    # This many digests agreed first, which shows the nearest variant.
    agreed: float = math.inf


class UnknownText(EntryMismatch):
    """No value here has the digest that the entry holds in place of a string."""


class StoredGuard(Struct, array_like=True):
    """Holds one of Dynamo's guards, without the value that it expects."""

    kind: str
    arguments: dict[str, Constant]
    # This is False for what Dynamo assumes once it has traced, which is checked only on loading.
    is_installed: bool


class StoredSource(Struct, array_like=True):
    """Holds one of Dynamo's sources, such as `L['x'].weight`, with the guards on its value."""

    kind: str
    fields: list[Constant]
    # This is None for a source that only leads to others.
    guards: list[StoredGuard] | None = None
    # A tensor has these two, with None for each dynamic dimension.
    sizes: list[int | None] | None = None
    strides: list[int | None] | None = None
    # Tracing marks a module's tensors as staying at one address.
    static_mark: str | None = None
    keeps_key_order: bool = False
    dynamism: str | None = None  # what automatic dynamic shapes made of it, if they were asked
    may_be_absent: bool = False  # see compat.is_on_the_attribute_itself


class Probe(Struct, array_like=True):
    """Records one way in which tracing read the process, so that a reader can repeat it.

    place, checks: `target` is a source's number, and `detail` lists positions among its guards.
    object: a function, class or module that Dynamo read without noting where it found it.
    call: a function that Dynamo called, with its arguments and keywords, and any assumed answer.
    attribute: an object whose own getter Dynamo ran, with the attribute's name.
    execution: a function of the user's that really ran, with its arguments.
    order: the source of a set that was walked, or None for one that the hash seed orders.
    import: a module's name, and the names taken from it.
    optimizer: an optimizer that Dynamo changed, and the arguments of its `_init_group` calls.
    """

    kind: Literal[
        "place",
        "checks",
        "object",
        "call",
        "attribute",
        "execution",
        "order",
        "import",
        "optimizer",
    ]
    target: Constant
    detail: Constant = None


class Global(Struct, array_like=True):
    """Describes a name that Dynamo added to the frame's globals."""

    name: str
    kind: (
        Literal["import", "module", "builtins", "graph", "resume", "resume maker", "resume code"]
        | Derivation
    )
    # This is a module's name, or a position among the entry's programs, resumes or sources.
    target: str | int = ""


class Resume(Struct, array_like=True):
    """Holds a resume function, which is the code that follows a graph break."""

    line: int  # counted from the frame's first line
    # Dynamo generated the resume function from these arguments.
    arguments: Constant
    # These are arguments for CodeType.replace. The names lack their trailing line number.
    fields: dict[str, Constant]


class Step(Struct, array_like=True):
    """Holds one node of the graph that joins DDP's buckets. Its arguments are earlier steps."""

    kind: Literal["input", "graph", "item", "output"]
    arguments: list[int] = []
    index: int = 0


class StoredGraph(Struct, array_like=True):
    """Names an AOTAutograd entry, and what its loader would have taken from Dynamo's graph."""

    key: str
    shape_guards: str  # these tell its variant from the others
    groups: list[str]
    shared_storage: dict[str, str]  # as in GraphKey; the frame's digests have checked it
    gpu: Constant  # its home GPU, as a device
    # The graph holds these tensors, as it does an optimizer's, and they precede its arguments.
    held: list[Constant]
    # The entry borrows the classes and metadata of these inputs; see graphs/entry_pickle.py.
    lenders: list[Constant]


class Program(Struct, omit_defaults=True):
    """Describes what the backend returned: one graph, or DDP's buckets and the steps between."""

    graphs: list[StoredGraph]
    steps: list[Step] = []
    wrappers: list[str] = []  # from compat.GRAPH_WRAPPERS, outermost first
    # Compiled autograd passes a list of tensors first, which the graph takes over and frees.
    steals_inputs: bool = False
    # A backend of the program's own compiled it under these Inductor options.
    options: dict[str, Constant] = {}
    # In place of graphs, this names the SerializableCallable that loads the entry's artifact.
    loader: tuple[str, str] | None = None


class Rewritten(Struct):
    fields: dict[str, Constant]  # arguments for CodeType.replace
    shape_guards: list[str]
    # This is the line table of the function's own code, which a comment or a blank line changes.
    original_lines: bytes


class Skipped(Struct):
    """Records that Dynamo gave up, and left the frame to run eagerly."""

    action: str
    recursive_action: str
    applies_to_code: bool


class Entry(Struct, kw_only=True):
    """Holds all that a reader needs to check a frame and to install it."""

    globals: list[Global]
    sources: list[StoredSource] = field(name="places")
    # The probes are in the order of the trace.
    probes: list[Probe] = []
    mentions: list[int]  # checksums of the names and strings that the traced code used
    # The numbers in these attributes are inputs of the graph, and so may differ.
    symbolic: list[str] = []
    graph_code: list[Constant] = []  # the code and objects that AOTAutograd traced through
    # Each of `BoundEntry.observations` has a digest, followed by any hints of what is in it.
    digests: list[bytes] = field(default_factory=list, name="findings")
    resumes: list[Resume] = []
    programs: list[Program] = []
    rewritten: Rewritten | None = None
    skipped: Skipped | None = None
    # For `aot_compile`, these are the numbers of the functions that Dynamo inlined.
    inlined: list[int] = []
