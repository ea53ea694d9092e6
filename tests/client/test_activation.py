"""How the client is turned on and off, and which processes it reaches."""

import textwrap

import pytest

from tests.client.programs import COLD, FRESH, ONE_KERNEL, PRODUCT, WARM
from tests.support.machines import NO_SERVER

LOADED = "import sys; print([name for name in sys.modules if name.startswith('compile_cache')])"

IN_A_CHILD = """
    import multiprocessing

    def work():
        x = torch.arange(4.0).view(2, 2)
        assert torch.equal(torch.compile(lambda x: x @ x @ x)(x), x @ x @ x)

    if __name__ == "__main__":
        torch.compile(lambda x: x @ x)(torch.ones(2, 2))
        child = multiprocessing.get_context(sys.argv[1]).Process(target=work)
        child.start()
        child.join()
        report(child.exitcode == 0)
"""


def test_without_the_variable_nothing_is_imported(machine):
    run = machine(forked=False).python("-c", f"import torch; {LOADED}", COMPILE_CACHE_URL=None)
    assert (run.stdout, run.stderr) == ("[]\n", "")


def test_with_the_variable_a_program_that_compiles_nothing_is_left_alone(machine):
    run = machine(forked=False).python("-c", "import sys; print('torch' in sys.modules)")
    assert (run.stdout, run.stderr) == ("False\n", "")


@pytest.mark.parametrize(
    "start",
    [
        "import os; os.environ['COMPILE_CACHE_URL'] = sys.argv[1]; import torch",
        "import torch._inductor.compile_fx, compile_cache; compile_cache.enable(sys.argv[1] + '/')",
    ],
    ids=["variable set by the script", "enable after the imports"],
)
def test_a_script_can_turn_the_cache_on(machine, shared_server, start):
    assert machine().run(PRODUCT).graphs == COLD
    imports = "import torch; from tests.support.report import report"
    script = f"import sys\n{start}\n{imports}\n{textwrap.dedent(PRODUCT)}"
    run = machine(forked=False).python("-c", script, shared_server.url, COMPILE_CACHE_URL=None)
    assert (run.correct, run.graphs) == (True, FRESH)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_what_a_child_compiles_is_uploaded_as_it_exits(machine, own_server, method):
    run = machine().run(IN_A_CHILD, method)
    assert (run.correct, run.graphs) == (True, COLD)
    assert run.stderr.count("compile-cache: 0 hits, 0 local hits, 3 misses") == 2
    stats = own_server.stats()
    assert (stats["entries"], stats["misses"]) == (6, 6)


def test_torchrun_children_hit_and_report_their_ranks(machine):
    machine().run(PRODUCT, OMP_NUM_THREADS=None)
    ranks = machine(forked=False)
    threads = "torch.set_num_threads(int(sys.argv[1]))"
    script = ranks.script(f"\n    {threads}{PRODUCT}")
    launch = ["--nproc-per-node", "2", "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    count = machine().run("report(threads=torch.get_num_threads())").report["threads"]
    run = ranks.python(
        "-m", "torch.distributed.run", *launch, "--local-addr", "127.0.0.1", script, str(count)
    )
    assert run.status == 0, run.stderr
    summaries = sorted(line for line in run.stderr.splitlines() if line.startswith("compile-cache"))
    assert [line.partition(":")[0] for line in summaries] == [
        "compile-cache (rank 1)",
        "compile-cache",
    ]
    assert all("0 misses, 0 bypasses, 0 errors" in line for line in summaries)


def test_a_warm_machine_hits_on_its_own_copies(machine, own_server):
    warm = machine()
    assert warm.run(PRODUCT).graphs == COLD
    assert warm.run(PRODUCT).graphs == WARM
    stats = own_server.stats()
    assert (stats["hits"], stats["local_hits"], stats["misses"], stats["entries"]) == (0, 3, 3, 3)


def test_a_read_only_job_reads_and_never_writes(machine, own_server):
    reader = machine()
    assert reader.run(PRODUCT, COMPILE_CACHE_MODE="Read_Only ").graphs == COLD
    assert reader.run(PRODUCT).graphs == WARM
    assert own_server.stats()["entries"] == 0
    machine().run(PRODUCT)
    assert machine().run(PRODUCT, COMPILE_CACHE_MODE="read-only").graphs == FRESH


def test_namespaces_share_nothing_even_on_one_machine(machine):
    both = machine()
    assert both.run(PRODUCT, COMPILE_CACHE_NAMESPACE="Team-A").graphs == COLD
    assert both.run(PRODUCT, COMPILE_CACHE_NAMESPACE="team-b").graphs == COLD
    assert machine().run(PRODUCT, COMPILE_CACHE_NAMESPACE="team-a\n").graphs == FRESH


def test_mode_off_does_nothing(machine):
    run = machine().run(PRODUCT, COMPILE_CACHE_MODE="OFF")
    assert (run.correct, run.events(), run.stderr) == (True, [], "")
    script = "import torch; print(hasattr(torch._dynamo.eval_frame.get_compiler_fn, '__wrapped__'))"
    for mode, is_wrapped in (("OFF", False), ("read-only", True)):
        run = machine(forked=False).python("-c", script, COMPILE_CACHE_MODE=mode)
        assert run.stdout == f"{is_wrapped}\n"


def test_a_token_file_given_in_code_wins_over_an_inherited_token(machine, tmp_path):
    (file := tmp_path / "token").write_text("from-the-file\n")
    script = (
        "import sys, compile_cache.core.session\n"
        "compile_cache.enable(sys.argv[1], token_file=sys.argv[2])\n"
        "print(compile_cache.core.session.current().settings.token)"
    )
    run = machine(forked=False).python("-c", script, NO_SERVER, file, COMPILE_CACHE_TOKEN="older")
    assert run.stdout == "from-the-file\n"


@pytest.mark.parametrize(
    ("switch", "expected"),
    [
        ("compiler.config.force_disable_caches = True", {"fx bypass": 1, "cpp bypass": 1}),
        (
            "_inductor.config.fx_graph_cache = False",
            {"aot bypass": 1, "fx bypass": 1, "cpp hit": 1},
        ),
        ("_functorch.config.enable_autograd_cache = False", {"fx hit": 1, "cpp hit": 1}),
    ],
)
def test_pytorchs_switches_are_obeyed(machine, switch, expected):
    machine().run(ONE_KERNEL)
    run = machine().run(f"\n    torch.{switch}{ONE_KERNEL}")
    assert (run.correct, run.outcomes()) == (True, {"frame bypass": 1} | expected)
