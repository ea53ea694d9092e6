"""What a sound bundle does is in test_autotune_kernels."""

GUARDS = """
from types import SimpleNamespace
from torch._inductor import triton_bundler as bundler
from compile_cache.hooks import compiling
from compile_cache.hooks.triton import bundle as triton_bundle

def refusal(function, *args):
    try:
        function(*args)
    except Exception as error:
        return type(error).__name__

def bundle(folder, file):
    files = [bundler.TritonKernelArtifact(file, b"")]
    return bundler.TritonBundle([bundler.TritonKernelArtifacts(folder, 0, files)], [])

lookup = SimpleNamespace(kind="fx")
names = [("A", "kernel.cubin"), ("../B", "kernel.cubin"), ("C", "../../kernel.cubin")]
with compiling.working_on(compiling.Compile(lookup, offered=(None, None))):
    bundles = [refusal(bundler.TritonBundler.read_and_emit, bundle(*pair)) for pair in names]
wrappers = ["# kernel path: /tmp/cache/ab/cab.py", 'loadKernel("/tmp/cache/ab/cab.cubin", name)']
graphs = [SimpleNamespace(source_code=code) for code in wrappers]
report(bundles=bundles, graphs=[refusal(triton_bundle.check_storable, graph) for graph in graphs])
"""


def test_a_graph_names_no_file_outside_the_readers_cache(machine):
    reader = machine()
    run = reader.run(GUARDS)
    assert run.report["bundles"] == [None, "DamagedEntry", "DamagedEntry"]
    assert list(reader.folder.rglob("*.cubin")) == [reader.folder / "triton/A/kernel.cubin"]
    assert run.report["graphs"] == [None, "Bypass"]


def test_a_kernel_that_ran_while_compiling_pushes_no_other_out_of_the_bundle(machine):
    run = machine().run(
        """
        import os, pathlib
        from torch._inductor.triton_bundler import TritonBundler
        from compile_cache.hooks import compiling

        with compiling.working_on(compiling.Compile(None)):
            TritonBundler.begin_compile()
            for name in ("ran", "waits"):
                folder = pathlib.Path(os.environ["TRITON_CACHE_DIR"], name)
                folder.mkdir(parents=True)
                (folder / "kernel.cubin").touch()
                TritonBundler.put(name, 0)
            if hasattr(TritonBundler, "put_winner"):
                TritonBundler.put_winner("ran")
            bundle, _ = TritonBundler.collect()
        report(bundled=[kernel.kernel_hash for kernel in bundle.kernel_artifacts])
        """
    )
    assert run.report["bundled"] == ["ran", "waits"]
