"""What a user is told about a miss or a bypass, from real compiles."""

import json
import re

import pytest

from tests.client.programs import COLD, PRODUCT
from tests.support.machines import ROOT

CASES = ROOT / "tests/cases"

TYPED = """
    def square(x):
        return x @ x

    torch.compile(square)(torch.ones(2, 2, dtype=getattr(torch, sys.argv[1])))
    report()
"""

SECRETS = """
    import os

    @torch.compiler.allow_in_graph
    def scaled(x):
        return x @ x if os.environ["API_KEY"] else x

    torch.compiler.config.cache_key_tag = os.environ["API_KEY"]
    torch._inductor.config.aot_inductor.output_path = os.environ["API_KEY"] + "/1"
    weights = torch.full((2, 2), 12345.0)
    torch.compile(lambda x: scaled(x) @ torch.tensor([[12345.0, 0], [0, 1]]) @ x)(weights)
    report()
"""


def explain(server, job):
    done = server.cachectl("explain", "--job", job)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.without_frames
def test_a_first_miss_a_changed_input_and_a_purge(machine, own_server):
    machine().run(TYPED, "float32", COMPILE_CACHE_JOB="first")
    assert explain(own_server, "first").count("first seen") == 1

    changed = machine().run(TYPED, "bfloat16", COMPILE_CACHE_JOB="second")
    [key] = [event["key"] for event in changed.events("aot")]
    found = json.loads(own_server.cachectl("explain", key, "--json").stdout)
    assert "input 0 is bfloat16, was float32" in json.dumps(found)
    assert "aot square: miss" in explain(own_server, "second")

    own_server.cachectl("purge", "--job", "first", "--yes")
    machine().run(TYPED, "float32", COMPILE_CACHE_JOB="third")
    assert len(re.findall(r"purged (just now|\d+ seconds? ago)", explain(own_server, "third"))) == 1


def test_an_edited_operator_is_named(machine, own_server):
    for case in ("stale_custom_op_backward.py", "stale_operator_found_by_name.py"):
        for side in "ab":
            machine().run(CASES / case, side, COMPILE_CACHE_JOB=side)
    text = explain(own_server, "b")
    assert "the backward of case::double changed" in text
    assert "the CompositeImplicitAutograd kernel of case::inner changed" in text


def test_a_bypass_says_what_to_change(machine, own_server):
    for case in ("stale_post_grad_pass.py", "stale_file_read.py"):
        run = machine().run(CASES / case, "a")
        assert re.search(r"; 0 of 1 function served; \S+ was compiled \(bypass: \w", run.stderr)
    text = " ".join(explain(own_server, machine.job).split())
    assert "CustomGraphPass with a uuid()" in text
    assert "the code or state of scale depends on pathlib.Path, whose result can change" in text


def test_parts_hold_no_secrets_and_no_tensor_values(machine, own_server):
    run = machine().run(SECRETS, API_KEY="hunter-two")
    assert run.graphs == COLD
    files = [path for path in own_server.data_dir.rglob("*") if path.is_file()]
    described = b"".join(path.read_bytes() for path in files if "sha256-" not in path.name)
    assert b"the shape of input 0" in described
    assert b"hunter-two" not in described
    assert b"12345.0" not in described


@pytest.mark.without_frames
def test_outcomes_are_in_pytorchs_trace_and_metrics(machine):
    def traced():
        host = machine(forked=False)
        assert host.run(PRODUCT, TORCH_TRACE=host.folder / "trace").correct
        return "".join(path.read_text() for path in host.folder.glob("trace/*"))

    cold, fresh = traced(), traced()
    assert '"name": "compile_cache_aot_miss"' in cold
    assert '"compile_cache_fx_miss": true' in cold
    assert '"inductor_fx_remote_cache_miss_count": 1' in cold
    assert '"name": "compile_cache_aot_hit"' in fresh
    assert '"compile_cache_fx_hit": true' in fresh
