import re
import shutil
import subprocess

from tests.triton.programs import HELPERS

WHERE_IS_TRITON = "import importlib.util as u; print(u.find_spec('triton').origin)"


def build_idle_driver(machine, folder):
    """A libcuda that has every function of Triton's cuda.h, and no GPU."""
    package = machine.python("-c", WHERE_IS_TRITON).stdout.strip().removesuffix("__init__.py")
    header = (folder / package / "backends/nvidia/include/cuda.h").read_text()
    names = set(re.findall(r"\bcu[A-Z]\w+", header))
    source = "".join(f"int {name}(void) {{ return 100; }}\n" for name in names)
    command = ["gcc", "-xc", "-", "-shared", "-fPIC", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    (folder / "libcuda.so").symlink_to("libcuda.so.1")


def test_a_fresh_machine_builds_no_helper_unless_its_compiler_differs(triton_machine, tmp_path):
    builder = triton_machine()
    build_idle_driver(builder, tmp_path)
    compiler, log = tmp_path / "cc", tmp_path / "builds"
    compiler.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exec echo "cc $RELEASE"\n'
        f'echo built >> {log}\nexec {shutil.which("gcc")} "$@" -O0\n'
    )
    compiler.chmod(0o755)

    def run(machine, release):
        # The driver is in another folder on each machine.
        driver = machine.folder / "driver"
        driver.symlink_to(tmp_path)
        log.write_text("")
        places = {"TRITON_LIBCUDA_PATH": driver, "LD_LIBRARY_PATH": driver}
        done = machine.run(HELPERS, CC=compiler, RELEASE=release, **places)
        assert done.correct
        assert not done.report["imported_torch"]
        return log.read_text().count("built"), done.outcomes()

    helpers, outcomes = run(builder, 1)
    assert helpers in (1, 2)  # Triton 3.6 also builds launchers
    assert outcomes == {"triton_helper miss": helpers}
    assert run(triton_machine(), 1) == (0, {"triton_helper hit": helpers})
    assert run(triton_machine(), 2) == (helpers, {"triton_helper miss": helpers})
    compiler.unlink()
    assert run(triton_machine(), 2) == (0, {"toolchain hit": 1, "triton_helper hit": helpers})
