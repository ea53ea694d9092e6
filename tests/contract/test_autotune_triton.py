from tests.triton.programs import TUNED


def test_a_fresh_machine_launches_the_published_winner_without_benchmarking(triton_machine):
    first = triton_machine().run(TUNED, 32)
    assert (first.report["tile"], first.report["benchmarked"]) == (32, [16, 32])
    assert first.outcomes() == {"autotune miss": 1, "triton miss": 2}
    second = triton_machine().run(TUNED, 16)
    assert (second.report["tile"], second.report["benchmarked"]) == (32, [])
    assert second.outcomes() == {"autotune hit": 1, "triton hit": 1}
    assert second.report["launched"] == first.report["launched"]
    # Both found `reset_to_zero` arguments zeroed.
    assert first.correct
    assert second.correct
