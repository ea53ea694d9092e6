"""The start-up shortcuts give what PyTorch and Python would have."""

from importlib.metadata import distributions

import pytest
from packaging.version import Version

from compile_cache.hooks.triton import build_id

PATHS = """
    from torch._inductor import cpp_builder
    ours = cpp_builder._get_torch_related_args(True, False)
    is_light = "torch.utils.cpp_extension" not in sys.modules
    theirs = cpp_builder._get_torch_related_args.__wrapped__(True, False)
    import setuptools
    is_real = issubclass(torch.utils.cpp_extension.BuildExtension, setuptools.Command)
    report(ours == theirs and is_light and is_real)
"""

SOURCES = """
    import gc, torch._dynamo
    def where(): return torch._library.utils.get_source(2)
    report(source=where().rpartition("/")[2], threshold=gc.get_threshold())
"""

# Dynamo imports Triton, which is bound with nanobind from 3.9 on.
HAS_NANOBIND = any(Version(it.version) >= Version("3.9") for it in distributions(name="triton"))
AT_EXIT = """
    import atexit, gc
    atexit.register(lambda: print("frozen" if gc.get_freeze_count() > 10_000 else "collected"))
    import torch._dynamo
    class Cycle:
        def __init__(self, held): self.own, self.held = self, held
    class Noisy:
        def __del__(self): print("finalized")
    def pending():
        try: yield
        finally: print("finalized")
    if sys.argv[1] == "file":
        (cycle := Cycle(open("kept", "w"))).held.write("text")
    elif sys.argv[1] == "generator":
        next((cycle := Cycle(pending())).held)
    else:
        cycle = Cycle(Noisy() if sys.argv[1] == "object" else None)
"""


def test_the_paths_for_cpp_are_pytorchs(machine):
    assert machine(forked=False).run(PATHS).correct


def test_sources_and_the_collector_are_as_without_shortcuts(machine):
    host = machine(forked=False)
    ours, stock = (host.run(SOURCES, COMPILE_CACHE_SHORTCUTS=it).report for it in ("on", "off"))
    assert (ours["source"], ours["threshold"]) == (stock["source"], stock["threshold"])


def test_a_child_that_a_finalizer_stops_does_not_hang_the_exit(machine):
    run = machine(forked=False).run("""
        import multiprocessing, time, weakref
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))
        child.start()
        state = lambda: "alive" if child.is_alive() else "joined"
        weakref.finalize(torch, lambda: print(state(), child.kill()))
    """)
    assert run.stdout == "alive None\n"


def test_collections_are_rare_only_while_a_frame_compiles(machine):
    run = machine().run("""
        import gc, torch._inductor.config
        seen = [gc.get_threshold()]
        def note(graph):
            seen.append(gc.get_threshold())
        with torch._inductor.config.patch(post_grad_custom_post_pass=note):
            torch.compile(lambda x: x @ x)(torch.eye(2))
        report(thresholds=[*seen, gc.get_threshold()])
    """)
    before, during, after = run.report["thresholds"]
    # From torch 2.15 on, Dynamo raises the third threshold itself.
    assert (during[:2], after) == ([50_000, before[1]], before)


@pytest.mark.parametrize(
    ("held", "printed"),
    [
        ("nothing", ["collected" if HAS_NANOBIND else "frozen"]),
        ("file", ["collected"]),
        ("object", ["collected", "finalized"]),
        ("generator", ["collected", "finalized"]),
    ],
)
def test_the_last_collection_is_kept_for_whatever_needs_it(machine, held, printed):
    assert machine(forked=False).run(AT_EXIT, held).stdout.split() == printed


def test_tritons_identity_follows_its_sources_and_its_library(tmp_path):
    note = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0"
    (tmp_path / "_C").mkdir()
    identities = []
    for source, library in [
        ("a", note + bytes(20)),
        ("b", note + bytes(20)),
        ("a", note + b"1" * 20),
        ("a", bytes(5000) + b"no note"),
        ("a", bytes(5000) + b"no NOTE"),
    ]:
        (tmp_path / "core.py").write_text(source)
        (tmp_path / "_C/libtriton.so").write_bytes(library)
        identities.append(build_id.of_package(tmp_path))
    assert len(set(identities)) == 5
