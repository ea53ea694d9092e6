"""Small training steps, drawn at random, in which a number reaches the graph by a hidden route.

They use only matrix products with a number as `alpha`, so nothing needs a C++ build.
"""

from dataclasses import dataclass, replace

# Where the number lives, and the expression that reads it.
HOMES = {
    "literal": ("", "{n}"),
    "global": ("NUMBER = {n}", "NUMBER"),
    "dictionary": ("TABLE = {{'n': [{n}]}}", "TABLE['n'][0]"),
    "attribute": ("class Options: pass\noptions = Options()\noptions.n = {n}", "options.n"),
    "class": ("class Base:\n    n = {n}\nclass Derived(Base): pass", "Derived.n"),
    "closure": ("read = (lambda n: lambda: n)({n})", "read()"),
    "default": ("def read(n={n}):\n    return n", "read()"),
    "partial": ("import functools\nread = functools.partial(max, 0, {n})", "read()"),
    "environment": ("import os\nos.environ['NUMBER'] = '{n}'", "int(os.environ['NUMBER'])"),
    "module": ("import types\nconfig = types.ModuleType('config')\nconfig.n = {n}", "config.n"),
}
LIBRARY = "lib = torch.library.Library('{ns}', 'DEF')\nlib.define('step(Tensor x) -> Tensor')\n"
CUSTOM = """
@torch.library.custom_op('{ns}::step', mutates_args=())
def step(x: torch.Tensor) -> torch.Tensor:
    return x.clone()
step.register_fake(torch.empty_like)
"""
# How `scale` gets into the graph, as `step`.
ROUTES = {
    "inlined": "step = scale",
    "allow_in_graph": "step = torch.compiler.allow_in_graph(scale)",
    "composite": LIBRARY
    + "lib.impl('step', scale, 'CompositeImplicitAutograd')\nstep = torch.ops.{ns}.step",
    "backward": CUSTOM + "step.register_autograd(lambda ctx, grad: scale(grad))",
    "checkpoint": "torch.compiler.allow_in_graph(scale)\n"
    "step = lambda x: checkpoint(lambda y: scale(y), x, use_reentrant=False)",
    "function": "torch.compiler.allow_in_graph(scale)\n"
    "class Step(torch.autograd.Function):\n"
    "    forward = staticmethod(lambda ctx, x: x @ x)\n"
    "    backward = staticmethod(lambda ctx, grad: scale(grad))\n"
    "step = lambda x: Step.apply(x)",
}
TEMPLATE = """{padding}
import torch
from torch.utils.checkpoint import checkpoint
{home}
UNREAD = {unread}
def scale(x):
    {local} = x.detach()
    return torch.addmm({local}, x, {local}, beta=0, alpha={read})
{route}
def model({argument}):
    return step({argument})
def run(f):
    x = torch.arange({size} ** 2, dtype=torch.{dtype}).view({size}, {size}).requires_grad_()
    out = f(x)
    out.backward(torch.ones_like(out))
    return [str(out.dtype), out.tolist(), x.grad.tolist()]
got, want = run(torch.compile(model, fullgraph=True)), run(model)
"""


@dataclass(frozen=True)
class Program:
    home: str
    route: str
    n: int
    size: int
    dtype: str = "float32"
    argument: str = "x"
    local: str = "fixed"
    padding: int = 0
    unread: int = 0


CHANGES_OF_MEANING = [*(f"n by {route}" for route in ROUTES), "size", "dtype"]
CHANGES_OF_FORM = ["argument", "local", "padding", "unread"]


def draw(dice, change):
    route = (
        change.removeprefix("n by ") if change.startswith("n by ") else dice.choice(list(ROUTES))
    )
    return Program(dice.choice(list(HOMES)), route, n=dice.randint(2, 9), size=dice.randint(2, 4))


def apply(program, change):
    field = change.partition(" ")[0]
    value = getattr(program, field)
    new = "float64" if field == "dtype" else f"{value}_2" if isinstance(value, str) else value + 1
    return replace(program, **{field: new})


def source(program, index):
    home, read = (text.format(n=program.n) for text in HOMES[program.home])
    fields = vars(program) | {
        "home": home,
        "read": read,
        "route": ROUTES[program.route].format(ns=f"generated{index}"),
        "padding": "\n" * program.padding,
    }
    return TEMPLATE.format(**fields)
