"""Also the contract of triton_bundle: the kernel that is tuned arrives in its graph's bundle."""

import pytest

from tests.triton.programs import INDUCTOR


@pytest.mark.without_frames
def test_one_round_trip_brings_a_graph_its_kernels_and_their_winners(triton_machine):
    writer, reader = triton_machine(forked=True), triton_machine(forked=True)
    first = writer.run(INDUCTOR, "--descend", "--fastest", 512)
    assert first.report["block"] == 512  # not among the listed configurations
    assert first.outcomes("autotune") == {"autotune miss": 2}

    second = reader.run(INDUCTOR, "--descend", "--fastest", 128, "--unwritten", writer.folder)
    assert second.outcomes() == {"aot hit": 1, "fx hit": 1, "autotune hit": 2, "triton hit": 1}
    assert (second.report["compiled"], second.report["benchmarked"]) == (0, [])
    assert second.report["launched"] == first.report["launched"]
    assert second.report["lookup_requests"] == 1
    assert second.report["touched"] == []
    assert second.report["filename"].startswith(str(reader.folder))
    assert first.warnings == second.warnings == []
