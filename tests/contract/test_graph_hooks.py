"""What the graph and C++ hooks assume of PyTorch, checked against the installed release."""

import pytest

from compile_cache.hooks.registry import HOOKS
from tests.client.programs import needs_lazy_backward

INSTALLED = """
    import importlib
    from compile_cache.hooks import registry

    for name in registry.HOOKS[sys.argv[1]].modules:
        importlib.import_module(name)
    report(sys.argv[1] not in registry.broken, error=repr(registry.broken.get(sys.argv[1])))
"""
# Triton's own are checked in files that bring it.
# Triton and vLLM have contract tests of their own.
OURS = [name for name, hook in HOOKS.items() if hook.modules[0].startswith("torch")]

AFTER_A_COMPILE = """
    from compile_cache.core import lookup
    from compile_cache.protocol.parts import differing

    @torch.library.custom_op("contract::copy", mutates_args=())
    def copy(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    copy.register_fake(torch.empty_like)
    copy.register_autograd(lambda ctx, grad: grad)
    missed = []
    lookup.listeners.append(lambda event: missed.append((event.kind, event.parts)))
    call = torch._ops.OpOverload.__call__
    for size in (2, 3):
        torch.compiler.reset()
        x = torch.ones(size, size, requires_grad=True)
        torch.compile(lambda x: copy(x @ x))(x).backward(torch.ones(size, size))
    first, second = (parts for kind, parts in missed if kind == "aot")
    restored = torch._ops.OpOverload.__call__ is call
    report(restored, parts=list(first), changed=differing(first, second))
"""

SWITCHES = """
    import torch._inductor.config_comms
    from compile_cache.hooks.graph_key import compiler_tables
    from compile_cache.hooks.graph_key import switches

    import torch.distributed.tensor, torch.utils.flop_counter

    unread = [path for path in switches._SWITCHES if switches._read(path) is None]
    report(unread=unread, tables=[table.noun for table, _ in compiler_tables.tables()])
"""

KERNELS = """
    from compile_cache.hooks.graph_key import operator_registry
    from compile_cache.hooks.graph_key import operators

    library = torch.library.Library("aten", "IMPL")
    kernel = lambda x: x
    library.impl("acosh", kernel, "CPU")
    torch.library.define("quantized::mine", "(Tensor x) -> Tensor")
    assert operator_registry.kernels_of("aten::acosh", only_users=True) == {"CPU": kernel}
    assert {"CPU", "Meta", "debug"} <= operators.registrations("aten::acosh").keys()
    library._destroy()
    assert operator_registry.kernels_of("aten::acosh", only_users=True) == {}
    names = ["aten::acosh", "prims::add", "quantized::mine", "flex_lib::zeros_and_scatter"]
    report(custom=[name for name in names if operators.is_custom(name)])
"""

PLAN = """
    from torch._inductor.codecache import CppPythonBindingsCodeCache as Cache
    from compile_cache.hooks.cpp import command
    from compile_cache.hooks.cpp import precompiled_header

    with precompiled_header.postponed() as headers:
        plan = command.plan_of(Cache.load_async.__wrapped__(Cache, "int unbuilt;"))
    [words] = command.portable_commands(plan)
    report(not plan.binary.exists(), headers=list(headers), words=words, binary=plan.binary.name)
"""


@pytest.mark.parametrize(
    "hook",
    [pytest.param(hook, marks=[needs_lazy_backward] * ("lazy_backward" in hook)) for hook in OURS],
)
def test_the_seam_has_the_shape_that_its_hook_expects(machine, hook):
    run = machine().run(INSTALLED, hook)
    assert run.correct, run.report["error"]


def test_nothing_of_pytorchs_own_is_taken_for_the_users(machine):
    machine()  # the first has set up already what this test must see being set up
    run = machine().run(AFTER_A_COMPILE)
    assert run.correct
    assert run.report["changed"] == ["the shape of input 0"]
    assert "the backward of contract::copy" in run.report["parts"]
    assert not [
        part for part in run.report["parts"] if part.startswith(("the patch", "the pattern"))
    ]


def test_the_switches_and_tables_are_where_we_read_them(machine):
    found = machine().run(SWITCHES).report
    assert not [
        path for path in found["unread"] if path.startswith(("backends.mkldnn", "get_", "is_"))
    ]
    assert not [path for path in found["unread"] if path.endswith("_sdp_enabled")]
    assert {"the decomposition", "the lowering", "the sharding strategy"} <= set(found["tables"])


def test_registrations_are_seen_and_attributed(machine):
    assert machine().run(KERNELS).report["custom"] == ["quantized::mine"]


def test_a_kernel_can_be_planned_without_building_and_without_this_machines_paths(machine):
    run = machine().run(PLAN)
    assert run.correct
    assert run.report["headers"] == ["torch/csrc/inductor/cpp_prefix.h"]
    assert run.report["binary"].endswith(".so")
    assert not [word for word in run.report["words"] if word.lstrip("-IL").startswith("/")]


def test_dynamo_reads_function_names_only_to_log_them(machine):
    run = machine().run("""
        from torch._dynamo import funcname_cache

        def named(x):
            return x + 1

        torch.compile(named, backend="eager")(torch.ones(2))
        read_unasked = list(funcname_cache.cache)
        torch._logging.set_logs(trace_source=True)
        torch.compiler.reset()
        torch.compile(named, backend="eager")(torch.ones(2))
        report(read_unasked == [])
    """)
    assert run.correct
    assert "in named (named)" in run.stderr


def test_dynamo_does_not_trace_the_client(machine):
    run = machine().run("""
        import compile_cache.core.lookup

        report(torch._dynamo.trace_rules.check_file(compile_cache.core.lookup.__file__).skipped)
    """)
    assert run.correct
