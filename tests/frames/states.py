"""Pieces of Python state that a compiled function can depend on.

Each is the source of a module with a function `f`, in which `$` stands for 2 on one machine and
for 3 on the other. `undo` is a list of calls that restore the process.
"""

import re
import sys
import textwrap
import types

from tests.frames import training_states

_PRELUDE = """
import abc, collections, contextlib, dataclasses, enum, functools, inspect, operator, os, sys
import threading, types, typing, weakref
import numpy, torch
import torch.nn.functional as F
from torch import nn
from unittest import mock
undo = []
def patch(owner, name, value):
    patcher = mock.patch.object(owner, name, value, create=True)
    patcher.start()
    undo.append(patcher.stop)
def setenv(name, value):
    os.environ[name] = value
    undo.append(lambda: os.environ.pop(name))
def library(source):
    module = types.ModuleType(__name__ + "_library")
    sys.modules[module.__name__] = module
    exec(source, vars(module))
    return module
def double(x): return x * 2
def triple(x): return x * 3
chosen = double if $ == 2 else triple
"""

_STORED = """
# edited function
def f(x): return x * $
# edited helper
def helper(x): return x * $
def f(x): return helper(x)
# edited nested function
def helper():
    return lambda x: x * $
def f(x): return helper()(x)
# rebound helper
def f(x): return chosen(x)
# swapped code
def helper(x): return x
helper.__code__ = chosen.__code__
def f(x): return helper(x)
# global number
SCALE = $
def f(x): return x * SCALE
# global float
SCALE = $.0
def f(x): return x * SCALE
# global flag
FLAG = $ == 2
def f(x): return x * (2 if FLAG else 3)
# global string
MODE = "mode-$-of-many"
def f(x): return x * (2 if "2" in MODE else 3)
# returned global
LABEL = "label-number-$"
def f(x): return x * 2, LABEL
# global list
SIZES = [1] * $
def f(x): return x * len(SIZES)
# global dict value
TABLE = {"a": {"b": $}}
def f(x): return x * TABLE["a"]["b"]
# global dict key
TABLE = {"key$": 1}
def f(x): return x * (2 if "key2" in TABLE else 3)
# absent key
TABLE = {} if $ == 2 else {1: 3}
def f(x):
    try: return x * TABLE[1]
    except KeyError: return x * 2
# absent key of an object
class Key: pass
KEY = Key()
TABLE = {} if $ == 2 else {KEY: 3}
def f(x): return x * TABLE.get(KEY, 2)
# absent key of a default dict
TABLE = collections.defaultdict(lambda: 2, {} if $ == 2 else {"a": 3})
def f(x): return x * TABLE["a"]
# absent key that is set
TABLE = {} if $ == 2 else {"a": 3}
def f(x): return x * TABLE.setdefault("a", 2)
# absent key of a dict subclass
class Table(dict): pass
TABLE = Table({} if $ == 2 else {"a": 3})
def f(x):
    try: return x * TABLE["a"]
    except KeyError: return x * 2
# absent global
if $ == 3: SCALE = 3
def f(x):
    try: return x * SCALE
    except NameError: return x * 2
# absent global of a library
lib = library("def scale():\\n try: return SCALE\\n except NameError: return 2")
if $ == 3: lib.SCALE = 3
def f(x): return x * lib.scale()
# global dict order
TABLE = dict.fromkeys([2, 3] if $ == 2 else [3, 2])
def f(x): return x * next(iter(TABLE))
# ordered dict
TABLE = collections.OrderedDict(a=2, b=3)
TABLE.move_to_end("b" if $ == 2 else "a")
def f(x): return x * list(TABLE.values())[0]
# default dict
TABLE = collections.defaultdict(lambda: $)
def f(x): return x * TABLE["missing"]
# mapping proxy
TABLE = types.MappingProxyType({"key$": 1})
def f(x): return x * (2 if "key2" in TABLE else 3)
# global set
CHOICES = {$}
def f(x): return x * (2 if 2 in CHOICES else 3)
# range iterator
def f(x, steps=iter(range($, 9))): return x * next(steps)
# tuple iterator
def f(x, steps=iter((1,) * $)): return x * len(list(steps))
# int subclass
class Size(int): pass
SIZE = Size($)
def f(x): return x * int(SIZE)
# global tensor dtype
WEIGHT = torch.ones(8, dtype=torch.float32 if $ == 2 else torch.float64)
def f(x): return x * WEIGHT
# global tensor attribute
WEIGHT = torch.ones(8)
WEIGHT.scale = $
def f(x): return x * WEIGHT.scale
# tensor offset
WEIGHT = torch.ones(9)[$:][:4]
def f(x): return x * (2 if WEIGHT.storage_offset() == 2 else 3)
# tensor history
WEIGHT = torch.ones(8, requires_grad=True)
WEIGHT = WEIGHT if $ == 2 else WEIGHT + 1
def f(x): return x * (2 if WEIGHT.is_leaf else 3)
# numpy scalar
SCALE = numpy.float32($)
def f(x): return x * SCALE
# shadowed builtin
if $ == 3: abs = lambda n: 3
def f(x): return x * abs(-2)
# shadowed builtin in a library
lib = library("def scale(): return abs(-2)")
if $ == 3: lib.abs = lambda n: 3
def f(x): return x * lib.scale()
# library global
lib = library("SCALE = $\\ndef scale(): return SCALE")
def f(x): return x * lib.scale()
# library attribute exists
lib = library("extra = 1" if $ == 2 else "")
def f(x): return x * (2 if hasattr(lib, "extra") else 3)
# library attribute with a default
lib = library("" if $ == 2 else "extra = 3")
def f(x): return x * getattr(lib, "extra", 2)
# closure
def make(scale): return lambda x: x * scale
f = make($)
# closure of a helper
def make(scale): return lambda x: x * scale
helper = make($)
def f(x): return helper(x)
# closure of a method
def make(scale): return lambda self, x: x * scale
class Scaler: apply = make($)
def f(x): return Scaler().apply(x)
# closure of a special method
def make(settings): return lambda self, x: x * settings.scale
class Scaler: __call__ = make(types.SimpleNamespace(scale=$))
def f(x): return Scaler()(x)
# default
def helper(x, scale=$): return x * scale
def f(x): return helper(x)
# keyword default
def helper(x, *, scale=$): return x * scale
def f(x): return helper(x)
# default of a constructor
class Scaler:
    def __init__(self, scale=[$]): self.scale = scale[0]
def f(x): return x * Scaler().scale
# signature
def helper(scale=$): pass
def f(x): return x * inspect.signature(helper).parameters["scale"].default
# function attribute
def helper(): pass
helper.scale = $
def f(x): return x * helper.scale
# partial
helper = functools.partial(operator.mul, $)
def f(x): return helper(x)
# cached function
SCALE = $
@functools.lru_cache
def scale(): return SCALE
def f(x): return x * scale()
# decorator
def scaled(by):
    return lambda g: functools.wraps(g)(lambda x: g(x) * by)
@scaled($)
def helper(x): return x
def f(x): return helper(x)
# generator
def scales(): yield $
def f(x): return x * sum(scales())
# context manager
@contextlib.contextmanager
def scaling(): yield $
def f(x):
    with scaling() as scale: return x * scale
# environment item
setenv("STATE_ITEM", "$")
def f(x): return x * int(os.environ["STATE_ITEM"])
# environment get
setenv("STATE_GET", "$")
def f(x): return x * int(os.environ.get("STATE_GET", "5"))
# environment unset
if $ == 3: setenv("STATE_UNSET", "3")
def f(x): return x * int(os.getenv("STATE_UNSET", "2"))
# environment contains
if $ == 3: setenv("STATE_IN", "")
def f(x): return x * (3 if "STATE_IN" in os.environ else 2)
# arguments of the process
patch(sys, "state_scale", $)
def f(x): return x * sys.state_scale
# class attribute
class Settings: scale = $
def f(x): return x * Settings.scale
# inherited class attribute
class Base: scale = $
class Settings(Base): pass
def f(x): return x * Settings().scale
# overridden class attribute
class Base: scale = 2
class Settings(Base): pass
if $ == 3: Settings.scale = 3
settings = Settings()
def f(x): return x * settings.scale
# computed attribute name
class Settings: scale_one = $
def f(x): return x * getattr(Settings(), "scale_" + "one".lower())
# instance attribute
settings = types.SimpleNamespace(scale=$)
def f(x): return x * settings.scale
# slot
class Settings: __slots__ = ("scale",)
settings = Settings()
settings.scale = $
def f(x): return x * settings.scale
# patched method
class Scaler:
    def apply(self, x): return x * 2
if $ == 3: Scaler.apply = lambda self, x: x * 3
scaler = Scaler()
def f(x): return scaler.apply(x)
# method hidden by the instance
class Scaler:
    def apply(self, x): return x * 2
scaler = Scaler()
if $ == 3: scaler.apply = triple
def f(x): return scaler.apply(x)
# static and class methods
class Scaler:
    scale = staticmethod(chosen)
    @classmethod
    def apply(cls, x): return cls.scale(x)
def f(x): return Scaler.apply(x)
# property
class Settings:
    @property
    def scale(self): return $
settings = Settings()
def f(x): return x * settings.scale
# descriptor
class Constant:
    def __init__(self, value): self.value = value
    def __get__(self, owner, kind): return self.value
class Settings: scale = Constant($)
settings = Settings()
def f(x): return x * settings.scale
# getattr
class Settings:
    def __getattr__(self, name):
        if name != "scale": raise AttributeError(name)
        return $
settings = Settings()
def f(x): return x * settings.scale
# base class
class Two: scale = 2
class Three: scale = 3
class Settings(Two if $ == 2 else Three): pass
def f(x): return x * Settings.scale
# super
class Base:
    def apply(self, x): return x * $
class Scaler(Base):
    def apply(self, x): return super().apply(x)
scaler = Scaler()
def f(x): return scaler.apply(x)
# virtual subclass
class Small(abc.ABC): pass
class Thing: pass
if $ == 2: Small.register(Thing)
thing = Thing()
def f(x): return x * (2 if isinstance(thing, Small) else 3)
# truth of an object
class Thing: pass
if $ == 3: Thing.__bool__ = lambda self: False
thing = Thing()
def f(x): return x * (2 if thing else 3)
# same object
first = []
second = first if $ == 2 else []
def f(x): return x * (2 if first is second else 3)
# distinct objects
first = types.SimpleNamespace(n=0)
second = first if $ == 3 else types.SimpleNamespace(n=0)
def f(x):
    first.n, second.n = 2, 3
    return x * first.n
# sentinel
MISSING = object()
value = MISSING if $ == 2 else object()
def f(x): return x * (2 if value is MISSING else 3)
# enum member
class Size(enum.Enum): SMALL, LARGE = 2, 3
size = Size($)
def f(x): return x * (2 if size is Size.SMALL else 3)
# enum value
class Size(enum.Enum): ONLY = $
def f(x): return x * Size.ONLY.value
# dataclass default
@dataclasses.dataclass
class Settings: scale: int = $
def f(x): return x * Settings().scale
# frozen dataclass
@dataclasses.dataclass(frozen=True)
class Settings: scale: int
settings = Settings($)
def f(x): return x * settings.scale
# named tuple
Settings = collections.namedtuple("Settings", "scale other" if $ == 2 else "other scale")
settings = Settings(2, 3)
def f(x): return x * settings.scale
# weak reference
class Settings: scale = $
settings = Settings()
reference = weakref.ref(settings)
def f(x): return x * reference().scale
# thread local
local = threading.local()
local.scale = $
def f(x): return x * local.scale
# side effects
calls, totals = [], {"sum": 0}
STEP = $
def f(x):
    global last
    calls.append(STEP)
    totals["sum"] += STEP
    last = STEP
    return x * 2
def effects(): return calls, totals, last
# module attribute
class Net(nn.Module):
    def forward(self, x): return x * self.scale
f = Net()
f.scale = $
# module mode
class Net(nn.Module):
    def forward(self, x): return x * (2 if self.training else 3)
f = nn.Sequential(Net())
f[0].train($ == 2)
# module forward
class Net(nn.Module):
    def forward(self, x): return x * $
f = nn.Sequential(Net())
# module forward on the instance
f = nn.Sequential(nn.Identity())
if $ == 3: f[0].forward = triple
# patched module class
if $ == 3: patch(nn.Identity, "forward", lambda self, x: x * 3)
f = nn.Sequential(nn.Identity())
# module class patched with its sibling's
if $ == 3: patch(nn.Tanh, "forward", nn.Sigmoid.forward)
f = nn.Sequential(nn.Tanh())
# module call
class Net(nn.Identity): pass
if $ == 3: Net.__call__ = lambda self, x: x * 3
f = nn.Sequential(Net())
# module children
class Twice(nn.Module):
    def forward(self, x): return x * 2
f = nn.Sequential(*(Twice() for _ in range($ - 1)))
# module buffer
class Net(nn.Module):
    def forward(self, x): return x * (3 if hasattr(self, "extra") else 2)
f = Net()
if $ == 3: f.register_buffer("extra", torch.ones(1))
# forward hook added
f = nn.Sequential(nn.Identity())
if $ == 3: f[0].register_forward_hook(lambda module, args, out: out * 3)
# forward hook removed
f = nn.Sequential(nn.Identity())
if $ == 2: f[0].register_forward_hook(lambda module, args, out: out * 2)
# forward hook edited
f = nn.Sequential(nn.Identity())
f[0].register_forward_hook(lambda module, args, out: out * $)
# forward pre-hook
net = nn.Identity()
if $ == 3: net.register_forward_pre_hook(lambda module, args: args[0] * 3)
def f(x): return net(x) * 2
# global forward hook
net = nn.Identity()
if $ == 3: undo.append(nn.modules.module.register_module_forward_hook(lambda m, a, o: o * 3).remove)
def f(x): return net(x) * 2
# patched torch function
if $ == 3: patch(F, "relu", triple)
def f(x): return F.relu(x) * 2
# torch function in another's place
if $ == 3: patch(torch, "abs", torch.neg)
def f(x): return torch.abs(x)
# patched tensor method
if $ == 3: patch(torch.Tensor, "relu", lambda x: x * 3)
def f(x): return x.relu()
# backend flag
torch.backends.mha.set_fastpath_enabled($ == 2)
undo.append(lambda: torch.backends.mha.set_fastpath_enabled(True))
def f(x): return x * (2 if torch.backends.mha.get_fastpath_enabled() else 3)
# default dtype
torch.set_default_dtype(torch.float32 if $ == 2 else torch.float64)
undo.append(lambda: torch.set_default_dtype(torch.float32))
def f(x): return x * torch.ones(8)
# answer from torch
if $ == 3:
    dist = torch.distributed
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    undo.append(dist.destroy_process_group)
def f(x): return x * (3 if torch.distributed.is_initialized() else 2)
# function allowed in the graph
SCALE = $
@torch.compiler.allow_in_graph
def helper(x): return x * SCALE
def f(x): return helper(x)
# autograd function
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x): return x * $
    @staticmethod
    def backward(ctx, grad): return grad * $
def f(x): return Scale.apply(x)
# disabled function
@torch.compiler.disable
def helper(x): return x * $
def f(x): return helper(x * 2) * 2
# pytree node
@dataclasses.dataclass
class Box: item: int
if $ == 3:
    torch.utils._pytree.register_pytree_node(Box, lambda b: ([1, 2], None), lambda v, _: Box(1))
def f(x): return x * len(torch.utils._pytree.tree_leaves([1, Box(1)]))
# mended graph break
class Inner(nn.Module):
    def forward(self, x):
        if self.debug: torch._dynamo.graph_break()
        return x * (2 if self.debug else 3)
f = nn.Sequential(Inner(), nn.Identity())
f[0].debug = $ == 2
# keys of an instance
class Settings: pass
settings = Settings()
vars(settings).update({"a": 2} if $ == 2 else {"a": 2, "b": 1})
def f(x): return x * sum(value for _, value in settings.__dict__.items())
# optional submodule
lib = library("import math as fast" if $ == 3 else "")
def f(x): return x * (2 if getattr(lib, "fast", None) is None else 3)
# attribute in a package named like torch
package = sys.modules["torchtrainer"] = types.ModuleType("torchtrainer")
exec("class Weights: pass", vars(package))
weights = package.Weights()
vars(weights).update({"text": 2} if $ == 2 else {"text": 2, "image": 1})
def f(x): return x * sum(weight for _, weight in weights.__dict__.items())
# import that fails
if $ == 3: library("")
else: sys.modules.pop(__name__ + "_library", None)
def f(x):
    try: import state_import_that_fails_library
    except ImportError: return x * 2
    return x * 3
# call that raises
def number(_): return {2: 2}[$]
def f(x):
    try: return x * max(1, 2, key=number) * 2
    except KeyError: return x * 3
# getter that reads a file
__import__("pathlib").Path("scale.txt").write_text("$")
lib = library('''if True:
    def __getattr__(name):
        if name == "fast" and open("scale.txt").read() == "3": return 1
        raise AttributeError(name)
''')
def f(x): return x * (3 if hasattr(lib, "fast") else 2)
# lazy module attribute
lib = library("")
lib.__getattr__ = lambda name: 1 if (name, $) == ("fast", 3) else getattr(None, name)
def f(x): return x * (3 if hasattr(lib, "fast") else 2)
# text of a module
class Net(nn.Module):
    def forward(self, x): return x * (2 if "p=0.2" in str(self.drop) else 3)
f = Net()
f.drop = nn.Dropout(0.$)
# names in a class
class Settings: pass
setattr(Settings, "only" if $ == 2 else "zz", 1)
def f(x): return x * len(dir(Settings)[-1])
# missing enum member
FALLBACK = $
class Size(enum.Enum):
    SMALL, LARGE = 2, 3
    @classmethod
    def _missing_(cls, value): return cls(FALLBACK)
def f(x): return x * Size("auto").value
# default dict that must not grow
TABLE = collections.defaultdict(int, {"a": 2} if $ == 2 else {})
def f(x): return x * (TABLE["a"] if "a" in TABLE else 3)
# relative import
__package__ = "state_package_$"
sys.modules[__package__] = types.ModuleType(__package__)
sys.modules["state_package_2"] = sys.modules.get("state_package_2") or types.ModuleType("other")
vars(sys.modules["state_package_2"]).update(__path__=[], SCALE=2)
vars(sys.modules[__package__]).update(__path__=[], SCALE=$)
def f(x):
    from . import SCALE
    return x * SCALE
# protocol
@typing.runtime_checkable
class Scaled(typing.Protocol): scale: int
class Thing: pass
if $ == 2: Thing.scale = 1
thing = Thing()
def f(x): return x * (2 if isinstance(thing, Scaled) else 3)
# virtual subclass of a class
class Small(abc.ABC): pass
class Thing: pass
if $ == 2: Small.register(Thing)
def f(x): return x * (2 if issubclass(Thing, Small) else 3)
# virtual sequence
class Thing: pass
if $ == 2: collections.abc.Sequence.register(Thing)
thing = Thing()
def f(x): return x * (2 if isinstance(thing, typing.Sequence) else 3)
# added builtin
patch(sys.modules["builtins"], "STATE_DEBUG", $ == 2)
def f(x): return x * (2 if STATE_DEBUG else 3)
# order of a set
CHOICES = frozenset([2, 10] if $ == 2 else [10, 2])
def f(x): return x * (2 if list(CHOICES)[0] == 2 else 3)
# limits of a dtype
LIMITS = torch.finfo(torch.float16 if $ == 2 else torch.float32)
def f(x): return x * (2 if LIMITS.bits == 16 else 3)
# default device
torch.set_default_device("cpu")
undo.append(lambda: torch.set_default_device(None))
SCALE = $
def f(x): return x * torch.ones(8) * SCALE
# after a graph break
SCALE = $
def f(x):
    y = x * 2
    torch._dynamo.graph_break()
    return y * SCALE
# graph break in a closure
def make(scale):
    def f(x):
        y = x * 2
        torch._dynamo.graph_break()
        return y * scale
    return f
f = make($)
# graph break in a context
SCALE = $
def f(x):
    with torch.no_grad():
        y = x * 2
        torch._dynamo.graph_break()
        return y * SCALE
# order of hooks
f = nn.Sequential(nn.Identity())
f[0].register_forward_hook(lambda module, args, out: out * 2)
f[0].register_forward_hook(lambda module, args, out: out + 1, prepend=$ == 3)
# line of a function
def helper(): pass
helper.__code__ = helper.__code__.replace(co_firstlineno=$)
def f(x): return x * helper.__code__.co_firstlineno
# file of a function
def helper(): pass
helper.__code__ = helper.__code__.replace(co_filename="f" * $)
def f(x): return x * len(helper.__code__.co_filename)
# version of a package
import importlib.metadata
class Finder(importlib.metadata.DistributionFinder):
    def find_spec(self, *args): return None
    def find_distributions(self, context):
        return [types.SimpleNamespace(version="$.0")] if context.name == "state" else []
patch(sys, "meta_path", [*sys.meta_path, Finder()])
def f(x): return x * int(importlib.metadata.version("state")[0])
# installed package
import importlib.machinery, importlib.util
class Finder:
    def find_spec(self, name, *args):
        return importlib.machinery.ModuleSpec(name, None) if (name, $) == ("fast", 3) else None
patch(sys, "meta_path", [*sys.meta_path, Finder()])
def f(x): return x * (2 if importlib.util.find_spec("fast") is None else 3)
# key function
ORDER = {2: $ == 2, 3: $ == 3}
def rank(n): return ORDER[n]
def f(x): return x * max(2, 3, key=rank)
# key function of a sort
ORDER = {2: $ == 3, 3: $ == 2}
def rank(n): return ORDER[n]
def f(x): return x * sorted([2, 3], key=rank)[0]
# callback of a pattern
import re
DIGIT = "$"
def digit(match): return DIGIT
def f(x): return x * int(re.sub("n", digit, "n"))
# callback of a compiled pattern
import re
DIGIT, PATTERN = "$", re.compile("n")
def digit(match): return DIGIT
def f(x): return x * int(PATTERN.sub(digit, "n"))
# pattern
import re
PATTERN = re.compile("[$]")
def f(x): return x * (2 if PATTERN.match("2") else 3)
# folded substitute
SCALE = $
def scale(): return SCALE
@torch.compiler.substitute_in_graph(scale, can_constant_fold_through=True)
def traceable_scale(): return SCALE
def f(x): return x * scale()
# text of a class attribute by a method of a string
class Settings: scale = $
def f(x): return x * int("{0.scale}".format(Settings))
# subclasses
class Base: pass
kept = [type("Kind", (Base,), {}) for _ in range($)]
def f(x): return x * len(Base.__subclasses__())
# annotations
def helper(n: int if $ == 2 else str): pass
def f(x): return x * (2 if helper.__annotations__["n"] is int else 3)
# context variable
import contextvars
SCALE = contextvars.ContextVar("scale")
SCALE.set($)
def f(x): return x * SCALE.get()
# item of a class
SCALE = $
class Settings:
    def __class_getitem__(cls, item): return SCALE
def f(x): return x * Settings[0]
# attribute of a metaclass
class Meta(type):
    @property
    def scale(cls): return SCALE
SCALE = $
class Settings(metaclass=Meta): pass
def f(x): return x * Settings.scale
# length of a class
class Meta(type):
    def __len__(cls): return SCALE
SCALE = $
class Settings(metaclass=Meta): pass
def f(x): return x * len(Settings)
# operator of a metaclass
class Meta(type):
    def __neg__(cls): return SCALE
SCALE = $
class Settings(metaclass=Meta): pass
def f(x): return x * -Settings
# text of a class and a member
class Size(enum.Enum): ONLY = 1
Size.__qualname__ = "n" * $
def f(x): return x * len(f"{Size} {Size.ONLY:>20} {Size.__qualname__}")
# text of a class by its metaclass
class Meta(type):
    def __repr__(cls): return "n" * SCALE
SCALE = $
class Settings(metaclass=Meta): pass
def f(x): return x * len(repr(Settings))
# text of a member by its method
SCALE = $
class Size(enum.Enum):
    ONLY = 1
    def __format__(self, spec): return "n" * SCALE
def f(x): return x * len(f"{Size.ONLY}")
# key of a table
ORDER = {2: $ == 2, 3: $ == 3}
def f(x): return x * max(2, 3, key=ORDER.get)
# path of an object
NAME = "n" * $
class File:
    def __fspath__(self): return NAME
file = File()
def f(x): return x * len(os.fspath(file))
# number of an object
SCALE = $
class Size(enum.Enum):
    ONLY = 1
    def __int__(self): return SCALE
def f(x): return x * int(Size.ONLY)
# comparison of members
FLAG = $ == 2
class Size(enum.Enum):
    SMALL, LARGE = 1, 2
    def __lt__(self, other): return FLAG
def f(x): return x * (2 if Size.SMALL < Size.LARGE else 3)
# equality of a frozen dataclass
FLAG = $ == 2
@dataclasses.dataclass(frozen=True)
class Key:
    n: int
    def __eq__(self, other): return FLAG
first, second = Key(1), Key(2)
def f(x): return x * (2 if first == second else 3)
# operator of a number's subclass
SCALE = $
class Size(int):
    def __add__(self, other): return SCALE
SIZE = Size(1)
def f(x): return x * (SIZE + 1)
# method of a string's subclass
SCALE = $
class Name(str):
    def __len__(self): return SCALE
NAME = Name("n")
def f(x): return x * len(NAME)
# subclass hook
class Small(abc.ABC):
    @classmethod
    def __subclasshook__(cls, other): return FLAG
FLAG = $ == 2
def f(x): return x * (2 if issubclass(int, Small) else 3)
# loaded module
if $ == 3:
    sys.modules["state_loaded"] = types.ModuleType("state_loaded")
    undo.append(lambda: sys.modules.pop("state_loaded"))
def f(x): return x * (3 if "state_loaded" in sys.modules else 2)
# digits of a number
if hasattr(sys, "set_int_max_str_digits"):
    undo.append(functools.partial(sys.set_int_max_str_digits, sys.get_int_max_str_digits()))
    sys.set_int_max_str_digits($000)
    def f(x): return x * (sys.get_int_max_str_digits() // 1000)
else: f = chosen
# function of the math module
import math
if $ == 3: patch(math, "sqrt", math.fabs)
def f(x): return x * math.sqrt(4)
# numpy's limits
KIND = numpy.int8 if $ == 2 else numpy.int16
def f(x): return x * numpy.iinfo(KIND).bits
# option of Inductor's
import torch._inductor.config
undo.append(functools.partial(setattr, torch._inductor.config, "debug_fusion", False))
torch._inductor.config.debug_fusion = $ == 3
def f(x): return x * (3 if torch._inductor.config.debug_fusion else 2)
# assumed answer
LIMIT = $
@functools.lru_cache
@torch.compiler.assume_constant_result
def is_over(number): return LIMIT > number
def f(x): return x * (3 if is_over(2) else 2)
# two assumed answers
LIMIT = $
@torch.compiler.assume_constant_result
def is_over(number): return LIMIT > number
def f(x): return x * (3 if is_over(1) and is_over(2) else 2)
"""

# What tracing runs or assumes for itself: these frames are traced every time.
_TRACED = """
# set of strings made in the trace
def f(x): return x * $ + 0 * len([name for name in {"one", "two", torch.relu}])
# assumed constant
SCALE = $
@torch.compiler.assume_constant_result
def scale(): return SCALE
def f(x): return x * scale()
# assumed answer that is returned
LIMIT = $
@torch.compiler.assume_constant_result
def is_over(): return LIMIT > 2
def f(x): return x * 2, is_over()
# assumed answer about a tensor
WEIGHT = torch.full((8,), $.0)
@torch.compiler.assume_constant_result
def is_over(weight): return bool(weight.max() > 2)
def f(x): return x * (3 if is_over(WEIGHT) else 2)
# instance check
class Meta(type):
    def __instancecheck__(cls, thing): return FLAG
class Small(metaclass=Meta): pass
FLAG = $ == 2
thing = types.SimpleNamespace()
def f(x): return x * (2 if isinstance(thing, Small) else 3)
# seeded random
import random
random.seed($)
def f(x): return x * random.randint(2, 200)
# module that was replaced
scale = library("SCALE = 1 + $\\ndef scale(): return SCALE - 1").scale
library("SCALE = 0")
def f(x): return x * scale()
# text made from a global
TOKEN = "token-$-not-for-storing"
def f(x): return x * 2, TOKEN[::-1]
# local key function
ORDER = {2: $ == 2, 3: $ == 3}
def f(x): return x * max(2, 3, key=lambda n: ORDER[n])
# recursion limit
undo.append(functools.partial(sys.setrecursionlimit, sys.getrecursionlimit()))
sys.setrecursionlimit($000)
def f(x): return x * (sys.getrecursionlimit() // 1000)
# key that reads an attribute
class Two: size, rank = 2, $ == 2
class Three: size, rank = 3, $ == 3
def f(x): return x * max(Two, Three, key=operator.attrgetter("rank")).size
# id in a graph
class Thing: pass
def f(x): return x * $ + (id(Thing) % 4096 - OFFSET)
OFFSET = id(Thing) % 4096
# id that is added to a tensor
class Thing: pass
def f(x): return (x.double() * $ + id(Thing) - ADDRESS).float()
ADDRESS = torch.tensor(id(Thing), dtype=torch.float64)
# kept id
seen = {}
thing = types.SimpleNamespace()
def f(x):
    seen[id(thing)] = $
    return x * 2
def effects(): return seen[id(thing)]
"""


def _parse(text):
    names_and_sources = re.split(r"(?m)^# (.+)\n", textwrap.dedent(text))[1:]
    return dict(zip(names_and_sources[::2], names_and_sources[1::2], strict=True))


TRAINING = _parse(training_states.ON_ONE_RANK)
DISTRIBUTED = _parse(training_states.ON_TWO_RANKS)
STORED = _parse(_STORED)
STATES = STORED | _parse(_TRACED)


def build(name, value):
    """A fresh module that holds the state, under a name that is the same on every machine."""
    module = types.ModuleType("state_" + re.sub(r"\W", "_", name))
    sys.modules[module.__name__] = module
    source = (_PRELUDE + (STATES | TRAINING | DISTRIBUTED)[name]).replace("$", str(value))
    exec(compile(source, f"{module.__name__}.py", "exec"), vars(module))
    return module
