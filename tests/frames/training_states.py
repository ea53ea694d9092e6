"""States of what large-scale training compiles, in the form that states.py describes."""

_OPTIMIZER = """
weight = nn.Parameter(torch.arange(8.0))
other = nn.Parameter(torch.ones(8))
weight.grad, other.grad = torch.arange(8.0) - 3, torch.ones(8)
def f(x):
    optimizer.step()
    return x + weight.detach() + other.detach()
"""
_SUBCLASS = """
class Scaled(torch.Tensor):
    def __new__(cls, inner, scale):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=torch.float32)
    def __init__(self, inner, scale): self.inner, self.scale = inner, scale
    def __repr__(self): return "Scaled"
    def __tensor_flatten__(self): return ["inner"], {"scale": self.scale}
    @staticmethod
    def __tensor_unflatten__(inner, metadata, *_): return Scaled(inner["inner"], metadata["scale"])
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return func(*[a.inner * a.scale * FACTOR if type(a) is Scaled else a for a in args])
FACTOR = 1
def f(x): return x * held
"""
_FLEX = """
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
queries, keys, values = (torch.linspace(0, 1, 16 * 16).view(1, 1, 16, 16) for _ in range(3))
def blocks(rule): return create_block_mask(rule, None, None, 16, 16, device="cpu")
mask = score = None
def f(x):
    with torch.no_grad():
        return flex_attention(queries, keys, values, score, mask)
"""

ON_ONE_RANK = f"""
# learning rate{_OPTIMIZER}optimizer = torch.optim.SGD([weight], lr=$.0)
# option of an optimizer{_OPTIMIZER}optimizer = torch.optim.SGD([weight], lr=2.0, maximize=$ == 3)
# parameter without a gradient{_OPTIMIZER}optimizer = torch.optim.SGD([weight, other], lr=2.0)
(other if $ == 2 else weight).grad = None
# state of an optimizer{_OPTIMIZER}optimizer = torch.optim.SGD([weight], lr=2.0, momentum=0.5)
if $ == 3: optimizer.state[weight]["momentum_buffer"] = torch.ones(8)
# order of an optimizer's state{_OPTIMIZER}
groups = [dict(params=[weight]), dict(params=[other])]
optimizer = torch.optim.Adagrad(groups, lr=2.0)
states = list(optimizer.state.values())
states[0]["sum"] += 5
optimizer.state.clear()
optimizer.state.update(zip([weight, other] if $ == 2 else [other, weight], states))
# state that the first step makes{_OPTIMIZER}
groups = [dict(params=[weight]), dict(params=[other])]
optimizer = torch.optim.Adam(groups, lr=0.0$)
def effects(): return [int(state["step"]) for state in optimizer.state.values()]
# metadata of a subclass{_SUBCLASS}held = Scaled(torch.ones(8), $)
# dispatch of a subclass{_SUBCLASS}held, FACTOR = Scaled(torch.ones(8), 1), $
# inner tensor of a subclass{_SUBCLASS}
held = Scaled(torch.ones(8) if $ == 2 else torch.arange(16.0)[::2], 2)
# function of a subclass
class Loud(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return super().__torch_function__(func, types, args, kwargs or {{}})
    def louder(self): return self * $
held = torch.ones(8).as_subclass(Loud)
def f(x): return x * 2, type(held.louder()).__name__, held.louder().sum().item()
# closure of a mask{_FLEX}def within(width): return lambda b, h, q, k: (q - k).abs() < width
mask = blocks(within($))
# closure of a score{_FLEX}
def sloped(slope): return lambda score, b, h, q, k: score + slope * (k - q)
score = sloped($)
# helper without a module
scope = dict(SCALE=$)
exec("def scaled(x): return x * SCALE", scope)
scaled = scope["scaled"]
def f(x): return scaled(x)
# helpers that share their globals
first = dict(SCALE=2)
second = first if $ == 2 else dict(SCALE=3)
exec("def one(): return SCALE", first)
exec("def two(): return SCALE", second)
one, two = first["one"], second["two"]
def f(x): return x * (0 * one() + two())
# offset of an input that shares storage
whole = torch.arange(16.0)
written, read = whole[:8], whole[$ : 8 + $]
def f(x):
    written.mul_(2)
    return x + read
# input that is passed on
def f(x): return (x if $ == 2 else ones).data
ones = torch.ones(8)
"""

_RANKS = """
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from torch.distributed.tensor import *
from torch.distributed.tensor.parallel import *
from tests.frames.ranks import MESHES, GROUPS
mesh, rank = MESHES["line"], dist.get_rank()
own = torch.arange(8.0) + 10 * rank
"""

# Each rank is offered what the other stored, so all of these try the rank as well.
ON_TWO_RANKS = f"""
# placement of an input{_RANKS}
held = DTensor.from_local(own, mesh, [Partial() if $ == 2 else Shard(0)])
def f(x): return held.full_tensor()
# reduction of a placement{_RANKS}
held = DTensor.from_local(own, mesh, [Partial("sum" if $ == 2 else "max")])
def f(x): return held.full_tensor()
# placement in a global{_RANKS}WANTED = [Shard($ - 2)]
def f(x):
    whole = DTensor.from_local(x.view(2, 4), mesh, [Replicate()], run_check=False)
    return whole.redistribute(mesh, WANTED).to_local().clone()
# dimension of a mesh{_RANKS}part = MESHES["grid"]["rows" if $ == 2 else "columns"]
def f(x): return DTensor.from_local(own, part, [Partial()], run_check=False).full_tensor()
# order of a mesh{_RANKS}mesh = MESHES["line" if $ == 2 else "reversed"]
def f(x): return x * (2 + mesh.get_coordinate()[0])
# reduction of a collective{_RANKS}REDUCTION = dist.ReduceOp.SUM if $ == 2 else dist.ReduceOp.MAX
def f(x):
    total = own.clone()
    dist.all_reduce(total, REDUCTION)
    return total
# group of a collective{_RANKS}group = GROUPS["all" if $ == 2 else "alone"]
def f(x): return collectives.wait_tensor(collectives.all_reduce(own, "sum", group))
# rank in a group{_RANKS}group = GROUPS["all"]
def f(x): return x * ($ + group.rank())
# size of a group{_RANKS}group = GROUPS["alone" if $ == 2 else "all"]
def f(x): return x * (1 + dist.get_world_size(group))
# parallel style{_RANKS}torch.manual_seed(0)
layer = nn.Linear(8, 8, bias=False).requires_grad_(False)
style = ColwiseParallel(output_layouts=Shard(-1) if $ == 2 else Replicate())
parallelize_module(layer, mesh, style)
def f(x): return layer(x.view(1, 8)).clone()
"""
