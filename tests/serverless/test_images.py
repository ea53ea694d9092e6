"""Real compiles: a file baked for an image, and readers that have no compiler."""

import shutil
import subprocess
import sys

from tests.serverless.conftest import ask
from tests.support.servers import CACHECTL

JOB = """
def scale(x):
    return x.sin() * int(sys.argv[1])

x = torch.arange(8.0)
report(torch.allclose(torch.compile(scale)(x), scale(x)))
"""
NO_COMPILER = {"CXX": "/nonexistent/g++"}


def bake(machine, file, *command):
    return machine.python(*CACHECTL[1:], "bake", str(file), "--", sys.executable, *command)


def test_a_baked_file_serves_a_machine_with_no_compiler(machine, tmp_path):
    builder, file = machine(forked=False), tmp_path / "model.cache"
    baked = bake(builder, file, builder.script(JOB), "2")
    assert baked.stdout.splitlines()[-1].startswith("Saved 5 variants"), baked

    reader = machine(forked=False)
    served = reader.run(JOB, 2, COMPILE_CACHE_URL=file, **NO_COMPILER)
    assert served.correct
    kinds = ("toolchain", "frame", "aot", "fx", "cpp")
    assert served.outcomes() == {f"{kind} hit": 1 for kind in kinds}
    assert served.warnings == []

    lacking = reader.run(JOB, 3, COMPILE_CACHE_URL=file, **NO_COMPILER)
    assert lacking.status == 1
    assert "no C++ compiler, and the compile cache lacks this kernel" in lacking.stderr


def test_a_reader_with_no_compiler_names_a_probe_that_is_missing(machine, tmp_path):
    folder = tmp_path / "store"
    probing = {"COMPILE_CACHE_URL": folder, "TORCHINDUCTOR_VEC_ISA_OK": None}
    assert machine(forked=False).run(JOB, 2, **probing).correct
    assert ask(folder, "purge", "--kind", "isa", "--yes")["entries"] == 1
    reader = machine(forked=False).run(JOB, 2, **probing, **NO_COMPILER)
    assert (reader.status, "lacks the probe of avx2" in reader.warnings[0]) == (1, True)


def test_a_job_that_fails_or_compiles_nothing_bakes_nothing(machine, tmp_path):
    for program, cause in [("exit(3)", "status 3"), ("pass", "stored nothing")]:
        done = bake(machine(forked=False), tmp_path / "model.cache", "-c", program)
        assert (done.status, cause in done.stderr) == (1, True)
    assert not list(tmp_path.glob("*cache*"))


def test_a_binary_is_not_used_where_a_library_that_it_needs_is_missing(machine, tmp_path):
    library, compiler = tmp_path / "libextra.so", tmp_path / "g++"
    subprocess.run(["g++", "-xc++", "-", "-shared", "-o", library], input=b"int extra;", check=True)
    link = f"-Wl,--no-as-needed {library}"
    compiler.write_text(
        f'#!/bin/sh\ncase "$*" in *.so*) set -- "$@" {link};; esac\n'
        f'exec {shutil.which("g++")} "$@"\n'
    )
    compiler.chmod(0o755)
    folder = tmp_path / "store"
    assert machine(forked=False).run(JOB, 2, COMPILE_CACHE_URL=folder, CXX=compiler).correct
    library.unlink()
    reader = machine(forked=False).run(JOB, 2, COMPILE_CACHE_URL=folder, **NO_COMPILER)
    assert reader.status == 1
    assert "libextra.so" in reader.warnings[0]
