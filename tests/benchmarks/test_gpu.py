import collections

from benchmarks.compiler import CountingCompiler
from benchmarks.measure import Run
from benchmarks.options import parse_options
from benchmarks.peers import Peer
from benchmarks.report import markdown
from benchmarks.results import Results
from tests.triton.programs import PLAIN


def test_gpu_workloads_run_only_when_named():
    assert not any(w.on_gpu for w in parse_options(["--peers", "cold"]).workloads)
    [named] = parse_options(["--peers", "cold", "--workloads", "llama-gpu"]).workloads
    assert named.on_gpu


def test_ptxas_counts_as_a_build(triton_machine, with_triton, tmp_path, monkeypatch):
    for folder in with_triton.get("PYTHONPATH", "").split(":"):
        monkeypatch.syspath_prepend(folder)
    compiler = CountingCompiler(tmp_path, on_gpu=True)
    for _ in range(2):  # the second machine adds none
        assert triton_machine().run(PLAIN, 16, 32, **compiler.variables).correct
        assert compiler.builds() == 2


def test_on_a_gpu_a_fresh_machine_is_held_to_the_cold_run():
    def runs(loss, kernels_timed=0):
        client = collections.Counter(key_seconds=0)
        return [Run(1, 1, 1, [loss], 0, 0, 0, client, kernels_timed=kernels_timed)]

    results = Results("llama-gpu", {Peer.COLD: runs(2.0), Peer.FRESH: runs(2.0, 3)}, [1.0], True)
    assert [results.losses_identical(peer) for peer in results.runs] == [None, True]
    [row] = [line for line in markdown(results).splitlines() if "kernels benchmarked" in line]
    assert "not met" in row
    results.runs[Peer.FRESH] = runs(1.0)
    assert results.losses_identical(Peer.FRESH) is False
