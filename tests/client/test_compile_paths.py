"""Ways of compiling that do not hit on both graph layers, or that need more than two runs."""

import pytest

from tests.client.programs import needs_lazy_backward

FROZEN = """
    torch._inductor.config.freezing = True
    torch.manual_seed(int(sys.argv[1]))
    model = torch.nn.Linear(256, 256).eval()
    x = torch.ones(4, 256)
    with torch.no_grad():
        want = model(x)
        got = torch.compile(lambda x: model(x))(x)
    report(torch.allclose(got, want, atol=1e-5))
"""

AOT_INDUCTOR = """
    from torch._inductor import cpp_builder

    commands = []
    run = cpp_builder.run_compile_cmd
    cpp_builder.run_compile_cmd = lambda command, cwd: (commands.append(command), run(command, cwd))

    torch.manual_seed(int(sys.argv[1]))
    model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU()).eval()
    x = torch.ones(4, 512)
    exported = torch.export.export(model, (x,))
    package = torch._inductor.aoti_compile_and_package(exported, package_path="model.pt2")
    got = torch._inductor.aoti_load_package(package)(x)
    sources = [word for command in commands for word in command.split()[1:4]]
    compiled = [source for source in sources if source.endswith((".cpp", ".hpp", ".h"))]
    report(torch.allclose(got, model(x), atol=1e-5), compiled=compiled)
"""

CUDAGRAPHS_BACKEND = """
    def fn(x, count):
        count.add_(1)
        return (x @ x).sin()

    def run(f):
        x, count = torch.arange(4.0).view(2, 2).requires_grad_(), torch.zeros(1)
        out = f(x, count)
        out.backward(torch.ones(2, 2))
        return out, x.grad, count

    report(all(map(torch.allclose, run(torch.compile(fn, backend="cudagraphs")), run(fn))))
"""

# What vLLM's InductorAdaptor does: it moves the cache folders, switches remote caches off, takes
# each graph's key, drops shape guards, and on its next start fetches the graph by that key.
KEEPS_ITS_OWN_ARTIFACTS = """
    import os
    from pathlib import Path
    from unittest.mock import patch

    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path("own-cache").absolute())
    from torch._inductor import codecache, compile_fx, output_code

    class AlwaysHits:
        guards, var_to_hint_override = [], {}
        evaluate_guards_expression = staticmethod(lambda *args, **kwargs: True)
        get_pruned_guards = staticmethod(lambda *args, **kwargs: [])
        produce_guards_expression = staticmethod(lambda *args, **kwargs: "")

    handle = Path("handle")
    make_key = codecache.compiled_fx_graph_hash

    def take_key(*args):
        key, lines = make_key(*args)
        handle.write_text(key)
        return key, lines

    def backend(gm, inputs):
        cache = codecache.FxGraphCache
        with patch.object(cache, "_get_shape_env", AlwaysHits):
            if handle.exists():
                constants = output_code.CompiledFxGraphConstantsWithGm(gm)
                graph, _ = cache._lookup_graph(handle.read_text(), inputs, True, None, constants)
                return lambda *args: graph(list(args))
            with (
                patch.object(codecache, "compiled_fx_graph_hash", take_key),
                torch._functorch.config.patch(enable_autograd_cache=False),
            ):
                options = {"fx_graph_cache": True, "fx_graph_remote_cache": False}
                return compile_fx.compile_fx(gm, inputs, config_patches=options)

    x = torch.arange(8.0)
    report(torch.equal(torch.compile(lambda x: x * 2 + 1, backend=backend)(x), x * 2 + 1))
"""

STANDALONE = """
    import time
    from torch._inductor import CompiledArtifact, standalone_compile

    @torch.compiler.allow_in_graph
    def scale(x):
        return x * (2 if time.time() else 3) + 1

    def backend(gm, inputs):
        standalone_compile(gm, inputs, dynamic_shapes="from_tracing_context").save(path="artifact")
        return CompiledArtifact.load(path="artifact")

    x = torch.arange(8.0)
    report(torch.equal(torch.compile(lambda x: scale(x), backend=backend)(x), x * 2 + 1))
"""


def test_a_new_checkpoint_hits_and_frozen_weights_are_not_uploaded(machine):
    first = machine().run(FROZEN, 1)
    second = machine().run(FROZEN, 2)
    assert first.correct
    assert second.correct
    assert second.graphs == {"aot bypass": 1, "fx hit": 1}
    assert max(event["bytes"] for event in second.events("fx")) < 256 * 256


def test_aot_inductor_compiles_nothing_and_uploads_no_weights(machine):
    first = machine().run(AOT_INDUCTOR, 1)
    second = machine().run(AOT_INDUCTOR, 2)
    assert first.correct
    assert first.report["compiled"]
    assert second.correct
    assert second.report["compiled"] == []
    assert second.outcomes("aoti") == {"aoti hit": 2}
    assert sum(event["bytes"] for event in second.events()) < 512 * 512 * 2


@needs_lazy_backward
@pytest.mark.without_frames
def test_the_cudagraphs_backend_reuses_its_traced_graphs(machine):
    first = machine().run(CUDAGRAPHS_BACKEND)
    second = machine().run(CUDAGRAPHS_BACKEND)
    assert (first.correct, first.outcomes()) == (True, {"aot miss": 1})
    assert (second.correct, second.outcomes()) == (True, {"aot hit": 1})


@pytest.mark.without_frames
def test_a_program_that_keeps_its_own_artifacts_is_served(machine):
    assert machine().run(KEEPS_ITS_OWN_ARTIFACTS).graphs == {"fx miss": 1}
    fresh = machine()
    served = fresh.run(KEEPS_ITS_OWN_ARTIFACTS)
    assert (served.correct, served.outcomes()) == (True, {"fx hit": 1, "cpp hit": 1})
    restarted = fresh.run(KEEPS_ITS_OWN_ARTIFACTS)
    assert (restarted.correct, restarted.graphs) == (True, {})


def test_standalone_compile_can_save_a_graph_that_we_bypass(machine):
    run = machine().run(STANDALONE)
    assert (run.correct, run.graphs) == (True, {"aot bypass": 1, "fx miss": 1})
