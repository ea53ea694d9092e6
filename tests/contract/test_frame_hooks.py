"""What the frame hooks assume of PyTorch, checked against the installed release."""

MODEL = """
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(2, 2)

        def forward(self, x):
            x = self.linear(x)
            torch._dynamo.graph_break()
            return x @ x

    net, x = Net(), torch.ones(2, 2)
    with torch.no_grad():
        right = torch.allclose(torch.compile(net)(x), net(x))
    heavy = [m for m in ("lowering", "compile_fx") if f"torch._inductor.{m}" in sys.modules]
    traced = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    report(right and torch._inductor.lowering.lowerings, heavy=heavy, traced=traced)
"""

STAND_INS = """
    import importlib
    import torch._inductor.kernel.bmm, torch._inductor.kernel.conv, torch._inductor.kernel.mm
    from torch._inductor import debug, graph, select_algorithm
    from compile_cache.hooks.startup import stand_ins

    for name in stand_ins.EXTERN_KERNELS:
        assert getattr(select_algorithm.extern_kernels, name) is getattr(torch, name), name
    for module, offered in stand_ins.by_module().items():
        absent = {name for name in offered if not hasattr(importlib.import_module(module), name)}
        assert absent <= {"user_defined_triton_kernel_specialization"}, absent
    report(graph.GraphLowering.save_output_code is None and debug.RECORD_GRAPH_EXECUTION is False)
"""

WATCHED = """
    import math, re
    from torch._guards import Guard
    from compile_cache.hooks.frames.record import recording
    from compile_cache.hooks.frames.record import saving
    traces, make_entry = [], saving.make_entry
    saving.make_entry = lambda *args: traces.append(args[1]) or make_entry(*args)
    TABLE, layer = {"present": 2}, torch.nn.ReLU()
    PATTERN = re.compile("n")

    NAMES, SEARCHED = {"a", "b"}, {"a", "b", "c"}
    lazy = type(sys)("lazy")
    def __getattr__(name): raise AttributeError(name)
    lazy.__getattr__ = __getattr__

    def one(_):
        return "1"

    @torch.compile
    def watched(x):
        from os import sep

        x = x * TABLE.get("absent", 3) * TABLE["present"] + len(str(layer))
        x = x + hasattr(math, "nothing") + torch.cuda.is_available()
        x = x + len(sys.intern("n")) + max(1, 2, key=one) + len(PATTERN.sub(one, "n"))
        x = x + len([name for name in NAMES]) + ("a" in SEARCHED) + hasattr(lazy, "absent")
        torch._dynamo.graph_break()
        return x
    watched(torch.ones(2))
    trace = traces[0]
    asked = [getattr(it.create_fn, "keywords", {}).get("key") for it in trace.events(Guard)]
    questions, ran = trace.events(recording.FoldedCall), trace.events(recording.ExecutedCall)
    report(
        True,
        reads={
            "a value": "G['TABLE']['present']" in {source.name for source in trace.reads},
            "an absent key": "absent" in asked,
            "an absent attribute": (hasattr, (math, "nothing")) in [it[:2] for it in questions],
            "an import": ("os", ("sep",)) in [it[:2] for it in trace.events(recording.Import)],
            "a walked set": {len(it.items) for it in trace.events(recording.WalkedSet)} == {2},
            "code that ran": (lazy, "absent") in [it.attribute for it in ran],
        },
        release=list(map(int, torch.__version__.split(".")[:2])),
        calls=sorted({function.__name__ for function, *_ in questions} - {"hasattr"}),
        output={
            "graphs": len(trace.graphs),
            "resumes": len(trace.resumes),
            "globals": sum(map(callable, trace.added_globals.values())),
            "sizes": "L['x']" in trace.dynamism,
            "guards": "TENSOR_MATCH" in {guard.create_fn_name() for guard in trace.final_guards},
        },
    )
"""

SOURCE_HASH = """
    import hashlib
    from torch._inductor import codecache

    def digest():
        codecache.build_code_hash(torch.__path__, "", hasher := hashlib.sha256())
        return hasher.hexdigest()

    ours = digest()
    codecache.build_code_hash = codecache.build_code_hash.__wrapped__
    report(ours == digest())
"""


def test_a_hit_neither_traces_nor_imports_the_compiler(machine):
    first = machine().run(MODEL)
    second = machine(forked=False).run(MODEL)
    assert (first.correct, first.report["traced"]) == (True, 2)
    assert second.outcomes("frame") == {"frame hit": 2}, second.reasons("frame")
    assert (second.correct, second.report["traced"], second.report["heavy"]) == (True, 0, [])


def test_a_trace_is_watched(machine):
    seen = machine().run(WATCHED).report
    assert [read for read, was_seen in seen["reads"].items() if not was_seen] == []
    # Later releases trace into the builtins, and so read through guards.
    traced_into = set() if seen["release"] <= [2, 13] else {"max", "repr", "str"}
    assert {*seen["calls"], *traced_into} == {"intern", "is_available", "max", "repr", "str", "sub"}
    assert seen["output"] == {
        "graphs": 1,
        "resumes": 1,
        "globals": 2,
        "sizes": True,
        "guards": True,
    }


def test_stand_ins_equal_what_they_stand_for(machine):
    assert machine().run(STAND_INS).correct


def test_the_quick_source_hash_is_pytorchs(machine):
    assert machine().run(SOURCE_HASH).correct
