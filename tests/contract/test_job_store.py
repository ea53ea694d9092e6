import pytest

RANKS = """
    import multiprocessing
    import torch.distributed as dist
    from compile_cache.hooks.profiles.job_store import agree

    def rank_main(rank):
        dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
        if rank == 0:
            dist.barrier()
        answers.put(agree("key", {"from": b"%d" % rank}, timeout=60)["from"].decode())
        if rank == 1:
            dist.barrier()
        dist.barrier()

    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    ranks = [context.Process(target=rank_main, args=[rank]) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
        assert process.exitcode == 0
    alone = agree("key", {"from": b"me"}, timeout=60)
    report(alone == {"from": b"me"}, read=answers.get() + answers.get())
"""


def test_a_process_groups_store_gives_every_rank_the_first_offer(machine):
    run = machine().run(RANKS)
    assert (run.correct, run.report["read"]) == (True, "11")


@pytest.mark.without_frames
def test_a_silent_store_does_not_hold_the_job_up(machine):
    program = """
        import os, socket
        silent = socket.create_server(("127.0.0.1", 0))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(silent.getsockname()[1]))
        torch.compiler.config.job_id = "train"
        report(torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1)) == 2)
    """
    torchrun = {"TORCHELASTIC_USE_AGENT_STORE": True, "RANK": 0, "WORLD_SIZE": 2}
    run = machine().run(program, COMPILE_CACHE_TIMEOUT=1, **torchrun)
    assert run.correct
    assert [event["outcome"] in ("error", "timeout") for event in run.events()] == [True]
    assert any("the job's own store" in warning for warning in run.warnings)
