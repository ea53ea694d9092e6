"""The headline: an unchanged script, one variable, and machines with nothing in common."""

import json
import os
import shutil

from tests.support.machines import ROOT, Machine, base_environment

WORKLOAD = ROOT / "benchmarks/workloads/first_step.py"
LOGGING_COMPILER = '#!/bin/sh\necho "$*" >> "$HOME/compiler.log"\nexec {} "$@"\n'


def train(folder, server, compiler, **variables):
    (folder / "tmp").mkdir(parents=True)
    environment = base_environment(folder / "tmp") | {"COMPILE_CACHE_URL": server.url}
    run = Machine(folder, environment).run(WORKLOAD, "mlp", CXX=compiler, **variables)
    assert run.status == 0, run.stderr
    shutil.rmtree(folder / "tmp")  # the header is large
    commands = (folder / "home/compiler.log").read_text().splitlines()
    builds = [command for command in commands if " -o " in command]
    return json.loads(run.stdout), builds, run.stderr.splitlines()[-1]


def test_a_fresh_machine_compiles_nothing(tmp_path, own_server):
    compiler = tmp_path / "g++"
    compiler.write_text(LOGGING_COMPILER.format(os.environ.get("CXX", "g++")))
    compiler.chmod(0o755)

    # Caches are often warmed in CI, where one of PyTorch's options has another default.
    cold, cold_builds, cold_summary = train(tmp_path / "a", own_server, compiler, CI="true")
    lookups = own_server.stats()["misses"]
    assert any("c++-header" in command for command in cold_builds)
    assert cold_summary == (
        f"compile-cache: 0 hits, 0 local hits, {lookups} misses, 0 bypasses, 0 errors, "
        f"0 timeouts; {lookups} stored; saved 0.0 s; 0 of 1 function served; "
        "Mlp.forward was compiled (miss: it is new or has changed; see `cachectl jobs`)"
    )
    own_server.stop()
    own_server.start()

    fresh, builds, summary = train(tmp_path / "b", own_server, compiler, CI=None)
    assert builds == []
    assert fresh["losses"] == cold["losses"]
    assert (cold["graphs"], fresh["graphs"]) == (1, 0)
    assert summary.startswith(f"compile-cache: {lookups} hits, 0 local hits, 0 misses, 0 bypasses")
    assert summary.endswith("; 1 of 1 function served")
    stats = own_server.stats()
    assert (stats["hits"], stats["misses"], stats["errors"]) == (lookups, lookups, 0)
