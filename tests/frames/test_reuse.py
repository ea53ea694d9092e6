"""Programs whose second run differs in a way that must not make Dynamo trace."""

import pytest

# Each sets `run`, which takes `torch.compile` or a function that compiles nothing.
PROGRAMS = {
    "training and evaluating in another order": """
        weight = torch.ones(3, 3, requires_grad=True)
        def run(compile):
            product = compile(lambda x: x @ weight)
            def train(): return torch.autograd.grad(product(X).sum(), weight)[0]
            def evaluate():
                with torch.no_grad(): return product(X)
            return [step() for step in ([train, evaluate] if IS_FIRST else [evaluate, train])]
    """,
    "other sizes, all dynamic": """
        def run(compile):
            product = compile(lambda rows: rows @ X, dynamic=True)
            return [product(torch.ones(n, 3)) for n in ((1, 2, 5) if IS_FIRST else (6, 1, 4))]
    """,
    "a size that is marked dynamic": """
        def run(compile):
            torch._dynamo.mark_dynamic(rows := torch.ones(4 if IS_FIRST else 7, 3), 0)
            return compile(lambda rows: rows @ X)(rows)
    """,
    "a graph that computes nothing": """
        def run(compile):
            with torch.inference_mode(): return compile(lambda x: x.data)(X + 1)
    """,
    "a backward that computes nothing": """
        def run(compile):
            x = X.clone().requires_grad_()
            return torch.autograd.grad(compile(lambda x: x + 1)(x), x, X)
    """,
    "a compiled create_block_mask": """
        from torch.nn.attention.flex_attention import create_block_mask
        def causal(batch, head, query, key): return query >= key
        def run(compile):
            return compile(create_block_mask)(causal, None, None, 16, 16, device="cpu").to_dense()
    """,
    "a set of classes at other addresses": """
        made = {name: type(name, (), {}) for name in ("ABCDEFGH" if IS_FIRST else "HGFEDCBA")}
        class Table: is_on, kinds = True, frozenset(made.values())
        def run(compile): return compile(lambda x: x @ x if Table.is_on else Table.kinds)(X)
    """,
    "a plug-in in another folder": """
        name = f"/opt/{IS_FIRST}/extras"
        extras = sys.modules[name] = type(sys)(name)
        exec("TWICE = True", vars(extras))
        exec("def power(x): return x @ x if TWICE else x", vars(extras))
        power = extras.power
        def run(compile): return compile(lambda x: power(x))(X)
    """,
    "a break under a decorator": """
        def guarded(function, is_switched_off=False):
            def call(x):
                torch._dynamo.graph_break()
                return x if is_switched_off else function(x)
            return call
        square = guarded(lambda x: x @ x)
        def run(compile): return compile(lambda x: square(x @ X))(X)
    """,
    "a resume function that another frame calls": """
        def inner(x):
            x = x @ x
            with torch.no_grad():
                torch._dynamo.graph_break()
                x = x @ X
            return x @ X
        def outer(x):
            for _ in range(2): x = inner(x)
            return x
        def run(compile): return compile(outer)(X), compile(lambda x: inner(x) @ x)(X)
    """,
    "a local function": """
        def f(x):
            def square(y): return y @ y
            x = square(x)
            torch._dynamo.graph_break()
            return square(x)
        def run(compile): return compile(f)(X)
    """,
    "a graph that makes a tensor": """
        def run(compile): return compile(lambda x: x @ torch.tensor([[1.0], [2.0], [3.0]]))(X)
    """,
    "a name that PyTorch asks of a __getattr__": """
        class Wrapper(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = torch.nn.Identity()
            def __getattr__(self, name):
                try: return super().__getattr__(name)
                except AttributeError: return getattr(self.inner, name)
            def forward(self, x): return self.inner(x) @ x
        def run(compile): return compile(Wrapper())(X)
    """,
}
AROUND = """
        IS_FIRST, X = sys.argv[1] == "first", torch.arange(9.0).view(3, 3)
{}
        torch.testing.assert_close(run(torch.compile), run(lambda function, **options: function))
        report()
"""

COMMENTED = """
    import traceback
    def f(x):
        x = x @ x{gap}
        torch._dynamo.graph_break(){gap}
        return x @ x, fail(){gap}
    @torch.compiler.disable
    def fail(): raise LookupError
    try: torch.compile(f)(torch.ones(2, 2))
    except LookupError as error:
        steps = traceback.extract_tb(error.__traceback__)
        report(lines=[[it.name, it.line] for it in steps if it.filename == __file__][1:-1])
"""

STEPS = """
    import gc, weakref
    def train(compile):
        torch.manual_seed(0)
        weight = torch.nn.Parameter(torch.ones(8))
        optimizer = torch.optim.AdamW([weight], lr=torch.tensor(0.1))
        if sys.argv[1] == "resumed":
            weight.grad = torch.randn(8)
            optimizer.step()
        step = compile(optimizer.step)
        for _ in range(3):
            weight.grad = torch.randn(8)
            step()
        return weight.detach().clone(), weakref.ref(optimizer.state[weight]["exp_avg"])
    ours, state = train(torch.compile)
    gc.collect(), gc.collect()
    report(torch.allclose(ours, train(lambda step: step)[0], atol=1e-4), is_freed=state() is None)
"""


@pytest.mark.parametrize("name", PROGRAMS)
def test_nothing_is_traced(machine, name):
    first, second = (machine().run(AROUND.format(PROGRAMS[name]), it) for it in ("first", "second"))
    assert (first.warnings, second.warnings) == ([], [])
    assert second.outcomes("frame").keys() == {"frame hit"}, second.reasons("frame")


def test_a_comment_moves_the_lines_of_a_hit(machine):
    comment = "\n        # a comment\n"
    first, second = (machine().run(COMMENTED.format(gap=gap)) for gap in ("", comment))
    assert second.outcomes("frame").keys() == {"frame hit"}, second.reasons("frame")
    stock = machine().run(COMMENTED.format(gap=comment), COMPILE_CACHE_MODE="off")
    assert second.report["lines"] == stock.report["lines"] != first.report["lines"]


def test_a_changed_setting_is_named(machine):
    program = """
        class Config:
            def __init__(self): self.width, self.dropout = 2, float(sys.argv[1])
        config = Config()
        report(torch.compile(lambda x: x @ x if config.width else x)(torch.ones(2, 2)).any())
    """
    machine().run(program, 0.1)
    assert machine().run(program, 0.2).reasons("frame") == ["config.dropout changed"]


def test_a_step_hits_from_scratch_and_from_a_checkpoint(machine):
    first = machine().run(STEPS, "new")
    for start in ("new", "resumed"):
        run = machine().run(STEPS, start)
        assert (run.correct, run.report["is_freed"]) == (True, first.report["is_freed"])
        assert run.outcomes("frame") == {"frame hit": 3}, run.reasons("frame")
