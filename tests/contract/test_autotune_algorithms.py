from tests.triton.programs import MATMUL


def test_ranks_pick_the_template_that_was_timed_first(triton_machine):
    first = triton_machine(forked=True).run(MATMUL, 0, "last")
    assert (first.report["benchmarked"], first.outcomes("autotune")) == (2, {"autotune miss": 1})
    second = triton_machine(forked=True).run(MATMUL, 1, "first")
    assert (second.report["benchmarked"], second.outcomes("autotune")) == (0, {"autotune hit": 1})
    assert second.graphs == {"aot miss": 1, "fx miss": 1}
    assert second.correct
    assert second.report["blocks"] == first.report["blocks"]


def test_a_benchmark_of_collectives_can_be_told_by_its_closure(machine):
    run = machine().run(
        """
        from torch._inductor.select_algorithm import AlgorithmSelectorCache

        inner = AlgorithmSelectorCache.do_autotuning.__code__.co_consts
        closures = {code.co_name: code.co_freevars for code in inner if hasattr(code, "co_name")}
        report("is_collective" in closures["track_has_autotuned"])
        """
    )
    assert run.correct
