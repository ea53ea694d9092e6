"""Triton with no torch: what misses, what is obeyed, and what a fault costs."""

import subprocess
import sys

import pytest

from tests.support.machines import NO_SERVER
from tests.triton.programs import PLAIN, TUNED

OWN_MANAGER = """
import os
from triton.runtime.cache import FileCacheManager

class Elsewhere(FileCacheManager):
    def __init__(self, key):
        self.cache_dir = self.lock_path = os.path.abspath(f"elsewhere/{key}")
        os.makedirs(self.cache_dir, exist_ok=True)
"""
PUBLISH_ESCAPING_NAME = """
import sys
from compile_cache.core import session
from compile_cache.core.lookup import Lookup

lookup = Lookup(session.current(), "triton", "scale")
lookup.key = sys.argv[1]
lookup.store({"scale.json": b"{}", "../../../escaped": b""}, 1.0)
"""


def result(run):
    return run.report["compiled"], run.outcomes()


def test_a_value_that_tritons_own_key_overlooks_misses_even_on_one_machine(triton_machine):
    machine = triton_machine()
    doubles, triples = machine.run(PLAIN, 16), machine.run(PLAIN, 16, SCALE=3)
    assert result(triples) == (1, {"triton miss": 1})
    assert triples.report["cubins"] != doubles.report["cubins"]


def test_a_kernel_is_keyed_by_the_assembler_that_builds_it(triton_machine, tmp_path):
    machine = triton_machine()
    find = "from triton.backends.nvidia.compiler import get_ptxas; print(get_ptxas(90).path)"
    real = machine.python("-c", find).stdout.strip()
    other = tmp_path / "ptxas"
    other.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo patched\nexec {real} "$@"\n')
    other.chmod(0o755)
    machine.run(PLAIN, 16, 32)
    switched = triton_machine().run(PLAIN, 16, 32, LATER_PTXAS=other)
    assert [event["outcome"] for event in switched.events()] == ["hit", "miss"]


def test_a_machine_keeps_its_kernels_without_the_server_until_they_are_purged(
    triton_machine, shared_server
):
    machine = triton_machine()
    assert result(machine.run(PLAIN, 16, COMPILE_CACHE_URL=NO_SERVER)) == (1, {"triton error": 1})
    assert result(machine.run(PLAIN, 16)) == (0, {"triton local hit": 1})
    assert result(triton_machine().run(PLAIN, 16)) == (0, {"triton hit": 1})
    assert result(machine.run(PLAIN, 32)) == (1, {"triton miss": 1})
    where = "--url", shared_server.url, "--namespace", triton_machine.namespace
    purge = "from compile_cache.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", purge, "purge", "--yes", *where], check=True)
    assert result(machine.run(PLAIN, 16)) == (1, {"triton miss": 1})
    assert result(machine.run(PLAIN, 32, COMPILE_CACHE_URL=NO_SERVER)) == (1, {"triton error": 1})


def test_the_jobs_own_cache_manager_receives_the_files(triton_machine):
    triton_machine().run(PLAIN, 16)
    machine = triton_machine()
    (machine.folder / "own_manager.py").write_text(OWN_MANAGER)
    path = f"{machine.environment['PYTHONPATH']}:{machine.folder}"
    run = machine.run(PLAIN, 16, TRITON_CACHE_MANAGER="own_manager:Elsewhere", PYTHONPATH=path)
    assert result(run) == (0, {"triton hit": 1})
    assert [file.parts[-3] for file in machine.folder.rglob("*.cubin")] == ["elsewhere"]


@pytest.mark.parametrize("variable", ["TRITON_ALWAYS_COMPILE", "TRITON_KERNEL_OVERRIDE"])
def test_a_switch_that_asks_for_a_compile_gets_one(variable, triton_machine):
    run = triton_machine().run(PLAIN, 16, **{variable: 1})
    assert result(run) == (1, {"triton bypass": 1})
    assert run.events()[0]["remedy"] == f"Unset {variable}."


def test_an_entry_that_names_a_file_outside_its_folder_is_refused(triton_machine, tmp_path):
    [miss] = triton_machine().run(PLAIN, 16, COMPILE_CACHE_MODE="read-only").events()
    assert triton_machine().python("-c", PUBLISH_ESCAPING_NAME, miss["key"]).status == 0
    run = triton_machine().run(PLAIN, 16)
    assert result(run) == (1, {"triton error": 1})
    assert "outside its folder" in run.reasons("triton")[0]
    assert list(tmp_path.rglob("escaped")) == []
    assert result(triton_machine().run(PLAIN, 16)) == (0, {"triton hit": 1})


def test_a_winner_holds_for_one_gpu_model_and_one_set_of_constants(triton_machine):
    triton_machine().run(TUNED, 32)
    for change in ({"GPU_MODEL": "H200"}, {"VALUE": 2}):
        run = triton_machine().run(TUNED, 16, **change)
        assert (run.report["tile"], run.outcomes("autotune")) == (16, {"autotune miss": 1})


def test_a_job_that_publishes_second_takes_the_first_winner(triton_machine, tmp_path):
    run = triton_machine().run(TUNED, 32, RIVAL=tmp_path / "rival")
    assert (run.report["tile"], run.report["benchmarked"]) == (16, [16, 32])
    assert run.outcomes("autotune") == {"autotune miss": 1}


@pytest.mark.parametrize(
    ("variables", "outcome"),
    [({"TRITON_CACHE_AUTOTUNING": 0}, "bypass"), ({"COMPILE_CACHE_URL": NO_SERVER}, "error")],
)
def test_without_the_cache_a_job_tunes_for_itself(variables, outcome, triton_machine):
    run = triton_machine().run(TUNED, 32, **variables)
    assert (run.report["tile"], run.outcomes("autotune")) == (32, {f"autotune {outcome}": 1})
