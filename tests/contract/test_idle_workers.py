"""Compile workers are ended at once only if they never got ready."""

import pytest

JOB = """
    from torch._inductor import async_compile
    from compile_cache.core import session

    session.current()
    pool = async_compile.AsyncCompile.process_pool()
    async_compile.AsyncCompile.use_process_pool()
    if sys.argv[1] == "ready":
        async_compile.AsyncCompile.wait_pool_ready()
    async_compile.shutdown_compile_workers()
    report(status=pool.process.returncode)
"""


@pytest.mark.parametrize(("state", "status"), [("starting", -9), ("ready", 0)])
def test_how_the_workers_end(machine, state, status):
    run = machine(forked=False).run(JOB, state, TORCHINDUCTOR_COMPILE_THREADS=2)
    assert (run.report["status"], run.warnings, "unclean" in run.stderr) == (status, [], False)
