"""What a job sees of the frame layer."""

import sys

import pytest
import zstandard

from tests.client.programs import ONE_KERNEL, PRODUCT, needs_lazy_backward
from tests.support.machines import NO_SERVER, WITHOUT_FRAMES

SCALED = """
    SCALE = int(sys.argv[1])
    def scaled(x): return x * SCALE
    x = torch.arange(8.0)
    report(torch.equal(torch.compile(scaled)(x), scaled(x)))
"""


def twice(machine, program, *args):
    runs = [machine().run(program, *args) for _ in range(2)]
    assert [(run.correct, run.warnings) for run in runs] == [(True, [])] * 2
    return runs


def test_a_hit_counts_its_saving_once(machine):
    first, second = twice(machine, ONE_KERNEL)
    assert first.outcomes("frame", "aot") == {"frame miss": 1, "aot miss": 1}
    assert second.outcomes("frame", "aot", "fx") == {"frame hit": 1, "aot hit": 1, "fx hit": 1}
    outermost = [
        event["kind"] for event in second.events("frame", "aot", "fx", "cpp") if not event["nested"]
    ]
    assert outermost == ["frame"]


def test_the_switch_turns_off_frames_alone(machine):
    machine().run(ONE_KERNEL)
    run = machine().run(ONE_KERNEL, COMPILE_CACHE_FRAMES=" Off\n")
    assert run.outcomes("frame", "aot") == {"aot hit": 1}


def test_a_miss_names_what_changed(machine, own_server):
    machine().run(SCALED, 2)
    changed = machine().run(SCALED, 3, COMPILE_CACHE_JOB="changed")
    assert changed.reasons("frame") == ["SCALE changed"]
    explained = own_server.cachectl("explain", "--job", "changed").stdout
    assert "SCALE changed" in explained


def test_a_miss_is_compared_with_the_nearest_variant(machine):
    program = """
        import os
        FIRST = int(sys.argv[1])
        def f(x): return x * FIRST * int(os.environ["SECOND"])
        report(torch.compile(f)(torch.arange(8.0))[1] == FIRST * int(sys.argv[2]))
    """
    runs = [
        machine().run(program, first, second, SECOND=second)
        for first, second in [(2, 1), (3, 1), (2, 2)]
    ]
    assert [run.reasons("frame") for run in runs] == [[], ["FIRST changed"], ["$SECOND changed"]]


def test_the_nearest_variant_has_the_most_options_in_common(machine):
    program = """
        import argparse
        options = argparse.Namespace(width=int(sys.argv[1]), scale=int(sys.argv[2]))
        def f(x): return x @ x if options.width and options.scale else x
        report(torch.compile(f)(torch.ones(2, 2))[0, 0] == 2)
    """
    reasons = [machine().run(program, *given).reasons("frame") for given in ("11", "21", "12")]
    assert reasons == [[], ["options.width changed"], ["options.scale changed"]]


def test_guards_of_a_hit_still_recompile(machine):
    program = """
        def double(x): return x * 2
        def triple(x): return x * 3
        helper, calls = double, []
        def f(x):
            calls.append(len(x))
            return helper(x)
        compiled, x = torch.compile(f), torch.arange(8.0)
        results = [compiled(x), compiled(x)]
        if sys.argv[1] == "more":
            helper = triple
            results += [compiled(x), compiled(x.double())]
        report(scales=[int(result[1]) for result in results], calls=calls)
    """
    machine().run(program, "once")
    run = machine().run(program, "more")
    assert (run.report["scales"], run.report["calls"]) == ([2, 2, 3, 3], [8] * 4)
    # The second call is a frame of its own, as the list's length is guarded.
    assert run.outcomes("frame") == {"frame hit": 2, "frame miss": 2}


def test_shapes_become_dynamic_as_they_would_by_tracing(machine):
    program = """
        def f(x): return x * 2 if len(x) < 100 else x * 3
        compiled = torch.compile(f)
        inputs = [torch.arange(float(size)) for size in sys.argv[1:]]
        report(all(torch.equal(compiled(x), f(x)) for x in inputs))
    """
    machine().run(program, 8, 9)
    run = machine().run(program, 8, 20, 30, 200)
    assert run.correct
    assert [event["outcome"] for event in run.events("frame")] == ["hit", "hit", "miss"]
    assert run.reasons("frame") == ["it is stored for other sizes or numbers"]


def test_a_traced_frame_can_follow_one_that_hit(machine):
    program = """
        SCALE = int(sys.argv[1])
        def f(x):
            with torch.no_grad():
                y = x * 2
                print("between")
                y = y * SCALE
                print("again")
            return y * 2
        x = torch.arange(8.0)
        report(torch.equal(torch.compile(f)(x), x * 4 * SCALE))
    """
    machine().run(program, 2)
    run = machine().run(program, 3)
    assert run.correct
    assert run.stdout.splitlines()[:2] == ["between", "again"]
    assert [event["outcome"] for event in run.events("frame")] == ["hit", "miss", "hit"]


def test_a_frame_that_dynamo_gives_up_on_is_remembered(machine):
    program = """
        def f(x):
            for _ in range(2):
                x = x * 2
                torch._dynamo.graph_break()
            return x
        x = torch.arange(8.0)
        report(torch.equal(torch.compile(f)(x), x * 4))
    """
    assert twice(machine, program)[1].outcomes() == {"frame hit": 1}


def test_a_traceback_points_into_the_readers_file(machine):
    program = """
        import traceback
        exec(compile("\\n" * int(sys.argv[1]) + '''if True:
            def f(x):
                y = x * 2
                print(end="")
                raise ValueError(y)
        ''', f"moved-{sys.argv[1]}.py", "exec"))
        try:
            torch.compile(f)(torch.arange(8.0))
        except ValueError as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            report(place=[last.filename, last.lineno])
    """
    machine().run(program, 0)
    run = machine().run(program, 10)
    assert run.events("frame")[0]["outcome"] == "hit"
    assert run.report["place"] == ["moved-10.py", 15]


@needs_lazy_backward
def test_a_hit_can_still_compile_its_own_backward(machine):
    program = """
        x = torch.ones(2, 2, requires_grad=True)
        y = torch.compile(lambda x: x @ x)(x)
        if sys.argv[1] == "backward":
            y.backward(torch.ones(2, 2))
        report(x.grad is None or x.grad.tolist() == [[4, 4], [4, 4]])
    """
    machine().run(program, "forward")
    run = machine(forked=False).run(program, "backward")
    assert run.correct
    assert run.outcomes("frame", "fx") == {"frame hit": 1, "fx hit": 1, "fx miss": 1}


def test_watching_a_trace_adds_no_guard(machine):
    program = """
        import re
        TABLE, SIZES = {"read": 2, "unread": 3}, [[1, 2], [3]]
        class Settings: table = TABLE
        def f(x):
            sizes = tuple(SIZES)
            return x * Settings.table["read"] * len(sizes) * max(sizes, key=len)[0]
        torch.compile(f)(torch.ones(2))
        [entry] = torch._dynamo.eval_frame._debug_get_cache_entry_list(f)
        report(guarded=sorted(re.findall(r"source=([^,]+)", str(entry.guard_manager))))
    """
    stock, watched = (machine().run(program, **v).report["guarded"] for v in (WITHOUT_FRAMES, {}))
    assert any("'read'" in source for source in stock)
    assert watched == stock


def test_secrets_are_not_stored(machine, own_server, tmp_path):
    program = """
        import os
        KEY = os.environ["API_KEY"] + "-global"
        TABLE = {KEY: 2}
        def f(x):
            scale = TABLE[KEY] if os.environ["API_KEY"].startswith("s") else 3
            return x * scale, KEY, os.environ["API_KEY"]
        x = torch.arange(8.0)
        ours, eager = torch.compile(f)(x), f(x)
        report(torch.equal(ours[0], eager[0]) and ours[1:] == eager[1:])
    """
    secrets = ["sk-hunter2hunter2", "sk-hunter2hunter2", "sk-hunter3hunter3"]
    runs = [machine().run(program, API_KEY=secret) for secret in secrets]
    assert all(run.correct for run in runs)
    assert [run.events("frame")[0]["outcome"] for run in runs] == ["miss", "hit", "miss"]
    own_server.stop()
    stored = [path.read_bytes() for path in (tmp_path / "server").rglob("*") if path.is_file()]
    blobs = [
        zstandard.decompress(data) for data in stored if data.startswith(zstandard.FRAME_HEADER)
    ]
    assert sum(b"frame.msgpack" in blob for blob in blobs) == 2
    assert not any(b"hunter" in data for data in (*stored, *blobs))


def test_verify_mode_ignores_the_numbers_in_dynamos_names(machine):
    program = """
        def f(x):
            with torch.no_grad():
                torch._dynamo.graph_break()
                return x @ x
        for _ in range(int(sys.argv[1])): torch._dynamo.bytecode_transformation.unique_id("other")
        report(torch.compile(f)(torch.ones(2, 2))[0, 0] == 2)
    """
    machine().run(program, 0)
    run = machine().run(program, 5, COMPILE_CACHE_MODE="verify")
    assert run.outcomes("frame") == {"frame hit": 2}


def test_verify_mode_traces_and_compares(machine):
    program = """
        from compile_cache.hooks.frames.record import saving
        from compile_cache.hooks.frames.check import bound_entry, matching
        if sys.argv[2:]:  # as if the checks had a blind spot
            bound_entry.digest = matching.digest = saving.digest = lambda description: b""
        SCALE = int(sys.argv[1])
        def scaled(x): return x * SCALE
        x = torch.arange(8.0)
        report(torch.equal(torch.compile(scaled)(x), scaled(x)))
    """
    machine().run(program, 2, "blind")
    runs = [machine().run(program, scale, "blind", COMPILE_CACHE_MODE="verify") for scale in (2, 3)]
    assert all(run.correct for run in runs)
    assert [run.outcomes("frame") for run in runs] == [
        {"frame hit": 1},
        {"frame hit": 1, "frame mismatch": 1},
    ]


@pytest.mark.parametrize(
    ("spoil", "difference"),
    [
        ('entry.rewritten.fields["co_code"] = swapped(entry.rewritten.fields["co_code"])', "code"),
        (
            "for it in sum((s.guards or [] for s in entry.sources), []): it.is_installed = False",
            "guards",
        ),
    ],
    ids=["bytecode", "guards"],
)
def test_verify_mode_compares_bytecode_and_guards(machine, spoil, difference):
    program = f"""
        import dis
        from compile_cache.hooks.frames import flow

        def swapped(code):
            ours, other = dis.opmap["BUILD_TUPLE"], dis.opmap["BUILD_LIST"]
            return bytes(other if (n % 2, b) == (0, ours) else b for n, b in enumerate(code))

        def store(lookup, entry, *rest, real=flow._store):
            {spoil}
            real(lookup, entry, *rest)

        flow._store = store
        torch.compile(lambda x: (x @ x, 1))(torch.ones(2, 2))
        report()
    """
    machine().run(program)
    run = machine().run(program, COMPILE_CACHE_MODE="verify")
    assert run.reasons("frame") == [f"tracing it again gave other {difference} than is stored"]


def test_frames_are_off_on_a_release_that_is_not_audited(machine):
    program = '\n    torch.__version__ = "2.99.0.dev1"' + PRODUCT
    unasked, asked = (machine().run(program, COMPILE_CACHE_FRAMES=on) for on in (None, "on"))
    assert unasked.reasons("frame") == [
        "the client's checks have not been audited on torch 2.99.0.dev1"
    ]
    assert asked.outcomes("frame", "aot") == {"frame miss": 1, "aot hit": 1}


@pytest.mark.parametrize(
    ("allow_list", "name", "reason"),
    [
        ("VARIABLES", "Tensor", "it uses what Dynamo traces as a TensorVariable, which has not"),
        ("TORCH_HANDLERS", "numel", "it calls numel, which Dynamo answers in a way"),
        ("BUILTINS", "len", "it calls len, which Dynamo answers in a way"),
        # Dynamo traces into the user's own methods for these.
        ("BUILTINS", "abs", "it calls abs, which Dynamo answers in a way"),
        ("TORCH_HANDLERS", "radians", "it calls radians, which Dynamo answers in a way"),
    ],
)
def test_what_is_on_no_list_is_traced(machine, allow_list, name, reason):
    program = f"""
        from compile_cache.hooks.frames import audited
        audited.{allow_list} -= {{"{name}"}}
        import math
        class Distance:
            def __abs__(self): return 1
        def f(x, distance):
            return x @ x, torch.numel(x), len(x), abs(distance), math.radians(x.shape[0])
        torch.compile(f, dynamic=True)(torch.ones(2, 2), Distance())
        report()
    """
    [event] = machine().run(program).events("frame")
    assert (event["outcome"], event["reason"][: len(reason)]) == ("bypass", reason)


def test_a_lazy_module_is_bypassed_however_the_frame_reaches_it(machine):
    run = machine().run("""
        as_global, as_argument = (torch.nn.LazyLinear(2, bias=False) for _ in range(2))
        with torch.no_grad():
            torch.compile(lambda x: as_global(x))(torch.ones(2, 2))
            torch.compile(lambda module, x: module(x))(as_argument, torch.ones(2, 2))
        report()
    """)
    assert run.outcomes("frame") == {"frame bypass": 2}
    assert set(run.reasons("frame")) == {"tracing initialises a lazy module"}


def test_state_that_no_read_was_seen_of_is_compared(machine):
    program = """
        class Settings: pass
        settings = Settings()
        settings.scale, settings.unread, settings.output_dir = 2, *sys.argv[1:]
        torch.compile(lambda x: (x @ x, settings.scale))(torch.ones(2, 2))
        report()
    """
    runs = [machine().run(program, *values) for values in ("aa", "ab", "ba")]
    assert runs[1].outcomes("frame") == {"frame hit": 1}
    assert runs[2].reasons("frame") == ["settings.unread changed"]


@pytest.mark.parametrize(
    "condition",
    [
        "WANTED",
        'os.environ.get("WANTED")',
        "wanted()",
        'hasattr(math, "wanted")',
        "isinstance(THING, Kind)",
        "torch.backends.mha.get_fastpath_enabled()",
    ],
)
def test_a_lookup_imports_only_what_tracing_would(machine, condition):
    program = f"""
        import abc, math, os, pathlib
        pathlib.Path("extension.py").write_text("")
        class Kind(abc.ABC): pass
        class Thing: pass
        THING, WANTED = Thing(), bool(os.environ.get("WANTED"))
        exec(f"def wanted(): return {{WANTED}}")
        torch.backends.mha.set_fastpath_enabled(WANTED or "mha" not in {condition!r})
        if WANTED:
            math.wanted = Kind.register(Thing)

        def f(x):
            if {condition}:
                import extension
            return x @ x

        torch.compile(f)(torch.ones(2, 2))
        report(imported="extension" in sys.modules)
    """
    runs = [machine().run(program, WANTED=wanted) for wanted in ("1", "1", None)]
    assert [(run.report["imported"], run.outcomes("frame")) for run in runs] == [
        (True, {"frame miss": 1}),
        (True, {"frame hit": 1}),
        (False, {"frame miss": 1}),
    ]


def test_a_frame_whose_graph_is_gone_is_traced_and_mended(machine, own_server):
    machine().run(ONE_KERNEL)
    assert own_server.cachectl("purge", "--kind", "aot", "--yes").returncode == 0
    second, third = twice(machine, ONE_KERNEL)
    assert second.reasons("frame") == ["it is stored, but a graph that it needs is not"]
    assert third.outcomes("frame") == {"frame hit": 1}


def test_a_failure_while_installing_leaves_the_job_to_trace(machine):
    program = """
        from compile_cache.hooks.frames.load import loading
        loading.check_function = lambda *args: 1 / 0
        x = torch.arange(8.0)
        right = torch.equal(torch.compile(lambda x: x * 2 + 1)(x), x * 2 + 1)
        ours = [name for name in globals() if name.startswith("__cached_")]
        report(right, left=[name for name in ours if name != "__cached__"])
    """
    machine().run(program)
    run = machine().run(program)
    assert (run.correct, run.report["left"], len(run.warnings)) == (True, [], 1)
    assert run.outcomes("frame") == {"frame error": 1}


def test_a_machine_hits_its_own_frames_without_the_server(machine):
    host = machine()
    runs = [host.run(ONE_KERNEL, COMPILE_CACHE_URL=NO_SERVER) for _ in range(2)]
    assert [run.outcomes("frame") for run in runs] == [{"frame error": 1}, {"frame local hit": 1}]
    assert all(run.correct for run in runs)


def test_no_input_outlives_its_call(machine):
    program = """
        import gc, weakref
        gc.disable()
        x = torch.arange(8.0)
        storage = torch.multiprocessing.reductions.StorageWeakRef(x.untyped_storage())
        torch.compile(lambda x: x * 2 + 1)(x)
        del x
        report(freed=storage.expired())
    """
    stock = machine().run(program, COMPILE_CACHE_MODE="off").report["freed"]
    assert [run.report["freed"] >= stock for run in twice(machine, program)] == [True, True]


def test_a_miss_is_explained_in_the_users_words(machine):
    program = """
        class Net(torch.nn.Module):
            def act(self, x): return x @ x
            def forward(self, x):
                torch._dynamo.graph_break()
                return self.act(x)
        if sys.argv[1] == "patched": Net.act = lambda self, x: x @ x @ x
        torch.compile(Net())(torch.ones(2, 2, requires_grad=True)).sum().backward()
        report()
    """
    _, patched = (machine().run(program, state) for state in ("plain", "patched"))
    assert "the function <lambda> (job.py:10) changed" in patched.reasons("frame")
    [resumed] = {event["function"].removesuffix(" (backward)") for event in patched.events("fx")}
    name = "Net.forward" if sys.version_info >= (3, 11) else "forward"
    assert resumed == patched.events("frame")[-1]["function"] == f"{name} (resumed at line +1)"
