import pytest

from tests.triton.programs import INDUCTOR


@pytest.mark.without_frames
def test_what_a_worker_compiles_is_counted_and_uploaded_by_the_job(triton_machine):
    first = triton_machine(forked=True).run(INDUCTOR, "--workers")
    assert first.report["compiled"] == 0  # in the job's own process
    assert first.outcomes("triton") == {"triton miss": 2}
    [summary] = [line for line in first.stderr.splitlines() if line.startswith("compile-cache")]
    assert "5 misses" in summary
    assert "5 stored" in summary

    # Another GPU's graph is another graph, with the same kernels and the same winner.
    second = triton_machine(forked=True).run(INDUCTOR, "--gpu", 1, "--fastest", 256)
    assert second.outcomes() == {"aot miss": 1, "fx miss": 1, "triton hit": 2, "autotune hit": 1}
    assert (second.report["compiled"], second.report["benchmarked"]) == (0, [])
    assert second.report["launched"] == first.report["launched"]
